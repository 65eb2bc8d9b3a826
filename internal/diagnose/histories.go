package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// jointVerdict is the engine's on this source's db from all the sources, even if they are in conflict.
func (c *Case) jointVerdict() (v verdict.Verdict) {
	if joint := c.Survey.Joint; joint != nil {
		v, _ = joint.Verdict(c.Name, source.DBName)
	}
	return v
}

// era says how the source's history stands to that of the others, where it is shown to be another.
func (c *Case) era() verdict.Era { return c.jointVerdict().Era }

// inDispute reports whether the source is a party to a difference that nothing decides.
func (c *Case) inDispute() bool {
	joint := c.Survey.Joint
	if joint == nil || joint.Conflict == nil {
		return false
	}
	// kine's copies have a rule of their own too.
	if !c.Store().HasRaft() || !c.Usable() || c.hasOwnRule() {
		return false
	}
	isParty := func(v verdict.Verdict) bool { return v.State == verdict.Disputed || v.State == verdict.Foreign }
	if slices.ContainsFunc(joint.Verdicts, isParty) {
		return isParty(c.jointVerdict())
	}
	// The engine has named no party, so every source is one unless it is shown to be wrong.
	return !c.jointVerdict().State.Wrong()
}

// hasOwnRule reports whether another rule says what the conflict between the sources is.
func (c *Case) hasOwnRule() bool {
	return slices.ContainsFunc(c.Cases, func(other *Case) bool {
		otherCluster := other.WAL != nil && len(other.cluster()) < len(c.dataDirs())
		return otherCluster || other.era() == verdict.StartedEmpty
	})
}

func divergence(c *Case) *Problem {
	if c.Holder != nil {
		return liveDivergence(c)
	}
	v := c.Verdict()
	if joint := c.Survey.Joint; joint != nil && joint.Conflict != nil && !v.State.Wrong() {
		return c.dispute(joint)
	}
	if c.differsOnlyIn(mvcc.PartMembership) {
		return nil
	}
	if c.FailedCheck && v.State == "" {
		return &Problem{
			Severity: Error,
			Summary:  "The db and the log do not bear each other out, and the tool cannot tell which is wrong.",
			Evidence: []string{c.Unbuildable},
			Risk:     "It may serve wrong data. Keep the files as they are.",
			WayOut: c.replacementOr(advice.Do("Give a peer's data dir or a backup as a second source, or send a bundle to support.",
				shell.Rescue("bundle", c.Name, "--to", "bundle.tar.gz"))),
		}
	}
	if c.Kind == source.Backup && v.State == verdict.Corrupt {
		return &Problem{
			Severity: Error,
			Summary:  "This backup holds other bytes than the log wrote.",
			Risk:     "Do not restore from it alone.",
			Evidence: describeCorruption(v),
		}
	}
	diverged := v.State == verdict.Diverged || v.State == verdict.Misindexed
	if !diverged || c.differsOnlyIn(mvcc.PartLeases) || c.differsOnlyIn(mvcc.PartAuth) {
		return nil
	}
	f := Problem{
		Severity: Error,
		Summary:  "This member's data has diverged: at its raft index it should hold something else.",
		Evidence: []string{"shown by " + string(v.Grounds)},
	}
	if v.State == verdict.Misindexed {
		f.Summary = "The db's consistent index is wrong, so etcd would skip writes or apply them twice."
	}
	if v.Expected != 0 && v.Expected != v.Revision {
		f.Evidence = append(f.Evidence, fmt.Sprintf("at index %d it is at revision %d, and should be at %d",
			v.Index, v.Revision, v.Expected))
	}
	if v.FirstIndex != 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("the first difference that still shows is at index %d, revision %d: %s",
			v.FirstIndex, v.FirstRevision, v.Entry))
	}
	f.Evidence = append(f.Evidence, describeKeys(v)...)
	if len(v.Parts) > 0 {
		f.Evidence = append(f.Evidence, "it differs in "+prose.List(v.Parts, 5))
	}
	if c.Kind == source.Backup {
		f.Summary, f.Risk = "This backup was taken from a member that had diverged.", "Do not restore from it."
		return &f
	}
	f.Consequences = []string{"etcd starts, and serves the wrong data to any client that reaches this member"}
	return c.mend(f)
}

// dispute reports, once, that the sources differ and that nothing decides between them.
func (c *Case) dispute(joint *recovery.Proof) *Problem {
	parties := slices.DeleteFunc(slices.Clone(c.Cases), func(other *Case) bool { return !other.inDispute() })
	if len(parties) == 0 || c != parties[len(parties)-1] {
		return nil
	}
	read := slices.DeleteFunc(slices.Clone(c.Cases), func(other *Case) bool { return other.Unread != nil })
	return &Problem{
		Severity: Error,
		Summary:  "The sources disagree, and nothing proves which is right.",
		Evidence: append([]string{joint.Conflict.String()}, describeKeys(c.jointVerdict())...),
		Risk:     "Whichever is wrong serves wrong data.",
		WayOut:   advice.Comparison{Sources: Names(read)},
	}
}

func otherHistory(c *Case) *Problem {
	current := slices.DeleteFunc(slices.Clone(c.Cases), func(other *Case) bool { return other.era() != "" || !other.Usable() })
	names := Names(current)
	switch c.era() {
	case verdict.StartedEmpty:
		var from []string
		for _, other := range current {
			from = append(from, "--from", other.Argument())
		}
		return &Problem{
			Severity: Error,
			Summary:  "This member was started on an empty data dir, and has founded the cluster anew under its old flags.",
			Evidence: []string{"its log starts at entry 1, and is later than all of the log of " + prose.List(names, 5)},
			Consequences: []string{
				"it serves none of the cluster's data, and a leader from its side can overwrite that data on " + prose.List(names, 5),
			},
			Risk: "The cluster's data is on " + prose.List(names, 5) + ". A restore from there gives up what was written since " +
				"the empty start.",
			WayOut: advice.Do("Keep every member stopped. Read the plan for a restore of all of them from the data, "+
				"then repeat it with the flags that it names.", c.restoreWith(from...)),
		}
	case verdict.BeforeRestore:
		f := &Problem{
			Severity: Error,
			Summary:  "This data dir is from before the cluster was restored, or reset with --force-new-cluster.",
			Evidence: []string{
				"the log of " + prose.List(names, 5) + " has the same cluster ID, and began again after this one was written",
			},
			Consequences: []string{"started beside the others, it may win an election and replace their history with its own"},
			Risk:         "The old data dir may hold writes that the cluster no longer has. Keep it if you may want them.",
			WayOut:       advice.Do("Do not start it. If it is only a copy that was set aside, leave it out of the sources."),
		}
		superseded := slices.ContainsFunc(current, func(other *Case) bool { return other.ID() == c.ID() })
		if !superseded && c.Dir != "" {
			f.Risk, f.WayOut = "Do not start it. "+f.Risk, c.replacement()
		}
		return f
	}
	return c.apartFromRunningCluster()
}

// apartFromRunningCluster finds a member that has the IDs of a cluster that serves, and not its history. The engine cannot
// tell, since it reads no running member.
func (c *Case) apartFromRunningCluster() *Problem {
	live := c.runningCluster()
	if _, listed := live.Membership.Find(c.ID()); listed && c.Live.Serves() && !live.Serves(c.ID()) {
		return &Problem{
			Severity: Error,
			Summary:  "This member has founded a cluster of its own under its old flags, and serves that.",
			Evidence: []string{"its peers list it as a member, and it lists none of them"},
			Risk:     "A client that reaches it sees none of the cluster's data, and what it writes there goes no further.",
			WayOut:   c.replacement(),
		}
	}
	if live.ID == 0 || c.Holder != nil {
		return nil
	}
	f := &Problem{
		Severity: Error,
		Risk:     "It may hold the only copy of some of the cluster's data. Do not start it, and do not remove it.",
		WayOut: advice.Do("Look at what it holds. If that is the data that you want, restore every member from it. If not, replace it.",
			c.command("inspect"), c.restoreWith("--from", "SOURCE")),
	}
	serving := slices.DeleteFunc(c.clusterSources(), func(m *facts.Source) bool { return !m.Live.Serves() })
	switch peer := replace.WrittenPastRemoval(c.Source, serving); {
	case live.IsBehind(c.WAL):
		f.Summary = "This member's log is later than that of the cluster that is serving, which may have been founded anew or rolled back."
		f.Evidence = []string{fmt.Sprintf("its log ends at entry %d of term %d, and the running cluster is at entry %d of term %d",
			c.WAL.End.Index, c.WAL.End.Term, live.Commit, live.Term)}
	case peer != nil:
		f.Summary = "This member's log has writes that the cluster that is serving lacks, as after --force-new-cluster on a member that lagged."
		f.Evidence = []string{fmt.Sprintf("its last write is entry %d, and in the log of %s it had been removed by then", c.WAL.LastWrite, peer.Name)}
	case c.WAL != nil && c.WAL.Contradicted:
		f.Summary = "This member holds another history than the cluster that is serving. One of the two was founded anew under the old IDs."
		f.Evidence = []string{fmt.Sprintf("it has committed a write at entry %d, where a running member has committed another entry", c.WAL.Settled.Index)}
		f.Consequences = []string{"started beside the others, it passes for a member that lags, and its data is overwritten"}
		if c.SingleMember() && len(live.Membership.Members) > 1 { // so it is the one that was emptied
			f.Risk, f.WayOut = "What clients wrote to it alone goes no further. Do not start it.", c.replacement()
		}
	default:
		return nil
	}
	return f
}
