package diagnose

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/node/service"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// mend completes a finding with the way out for this member: repair where that is safe, else replacement or restore.
// It asks the planner that repair itself uses, so that it does not advise a repair that the planner would forbid.
func (c *Case) mend(f Problem) *Problem {
	r, proof, with := c.remedy()
	f.Risk = cmp.Or(f.Risk, riskOf(proof, r.Losses))
	switch {
	case c.Unbuildable != "" && with == nil:
		f.Risk = "The data cannot be rebuilt from these files: " + c.Unbuildable + "."
		f.WayOut = advice.Do("Restore from a backup.", shell.Rescue("restore", c.Name, "--from", c.backup()))
		if !c.SingleMember() && len(c.Membership.Members) > 1 {
			f.WayOut = c.replacement()
		}
	case c.Dir == "":
		f.WayOut = advice.Do("This is not a data dir that etcd could start on, so it cannot be repaired in place. "+
			"Write its best state as a snapshot.", shell.Rescue("export", c.Name, "--to", "rescued.db"))
	case proof != nil && proof.Conflict != "":
		f.WayOut = advice.Do("repair refuses these files as they are. Restore from the one source that you trust.",
			c.restoreWith("--from", c.backup()))
	case !r.Lone && (c.needsNewCluster() || r.Forbidden != "" && !c.quorumCanServe()):
		f.Risk, f.WayOut = c.newCluster()
	case r.Forbidden != "":
		f.Risk = "This member cannot be mended alone: " + r.Forbidden + ". Its peers hold the cluster's data."
		f.WayOut = c.replacement()
	case !r.Needed():
		f.WayOut = advice.Do("Start etcd; it deals with this by itself.", advice.Spell(f.WayOut).Commands...)
	case len(r.Losses) > 0:
		if with == nil && c.backup() != anyBackup {
			with = []string{c.backup()}
		}
		f.WayOut = advice.Repair{Source: c.Name, With: with, Flags: c.flags(), Review: advice.ReviewLoss}
	default:
		f.WayOut = advice.Repair{Source: c.Name, With: with, Flags: c.flags(), Stop: c.stop()}
	}
	return &f
}

// remedy returns what repair would decide, the proof that this rests on, and the other sources that repair must be given
// to reach that proof. A member's own files are preferred wherever they are enough.
func (c *Case) remedy() (r member.Remedy, proof *recovery.Proof, with []string) {
	alone, joint := member.For(c.Source, c.Proof, c.Boot), c.Survey.Joint
	if joint == nil || joint.Conflict != "" || c.ownFilesSuffice(alone) {
		return alone, c.Proof, nil
	}
	return member.For(c.Source, joint, c.Boot), joint, c.otherSources()
}

// ownFilesSuffice reports whether a repair from this member's files alone loses nothing, and mends all that the other
// sources show to be wrong.
func (c *Case) ownFilesSuffice(alone member.Remedy) bool {
	proven := c.Proof != nil && c.Proof.Conflict == ""
	if !proven || len(alone.Losses) > 0 || alone.Forbidden != "" {
		return false
	}
	joint := c.Verdict()
	if !joint.State.Wrong() {
		return true
	}
	own, _ := c.Proof.Verdict(c.Name, source.DBName)
	return own.State.Wrong() && joint.Grounds == verdict.ByReplay
}

// otherSources names the other sources that the joint proof is of.
func (c *Case) otherSources() (names []string) {
	for _, other := range c.Cases {
		if other != c && other.Usable() && other.Store() == c.Store() {
			names = append(names, other.Name)
		}
	}
	return names
}

// needsNewCluster reports whether mending members one by one would still leave a cluster that takes no writes.
func (c *Case) needsNewCluster() bool {
	if !etcd.HasAlarm(c.Alarms, etcd.NoSpace) {
		return false
	}
	return !c.quorumCanServe() || len(c.cluster()) == 1 && !c.Boot.Serves()
}

// quorumCanServe reports whether the voters that are not known to be broken make a quorum. This member counts among them
// if it can still serve, and so does any voter whose data dir was not given.
func (c *Case) quorumCanServe() bool {
	voters := c.membership().ConfState().Voters
	able := len(voters)
	for _, other := range c.cluster() {
		self, _ := other.Self()
		broken := other.Holder == nil && !other.Boot.Serves()
		if broken && slices.Contains(voters, self.ID) {
			able--
		}
	}
	return able >= etcd.Quorum(len(voters))
}

func (c *Case) replacement() advice.Replacement {
	return advice.Replacement{Member: c.Source, Cluster: c.membership()}
}

// newCluster is the restore of this member's whole cluster, with what it puts at risk.
func (c *Case) newCluster() (risk string, way advice.NewCluster) {
	members, proof := c.clusterSources(), c.Survey.ProofFor(c.Source)
	var losses []recovery.Loss
	if proof != nil {
		losses = slices.Concat(proof.Losses, proof.ClusterLosses)
	}
	if places, whole := advice.Places(members, c.membership()); whole && len(places) > len(members) {
		// The command reads the other members' logs too.
		losses = slices.DeleteFunc(losses, func(l recovery.Loss) bool { return l.Kind == verdict.QuorumLoss })
	}
	return riskOf(proof, losses), advice.NewCluster{
		Sources: members, Cluster: c.membership(),
		Lossy:          proof == nil || len(losses) > 0,
		ManageServices: service.Manageable(c.Node) && c.stop() != nil,
	}
}

// riskOf says what is at stake in a use of a result that has these losses.
func riskOf(p *recovery.Proof, losses []recovery.Loss) string {
	switch {
	case len(losses) > 0:
		return "Data may be lost: " + losses[0].Text + "."
	case p == nil:
		return "Nothing is lost."
	case p.Conflict != "":
		return "Data may be lost: " + p.Conflict + "."
	}
	return "Nothing is lost: the data is " + p.Claim(nil) + "."
}
