package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func (c *Case) differsOnlyIn(part string) bool {
	v := c.Verdict()
	return v.State == verdict.Diverged && len(v.Keys) == 0 && slices.Equal(v.Parts, []string{part})
}

var clusterRules = []Rule{{
	ID: "cluster-id-mismatch", Live: true,
	Doc: "The data dirs given belong to different clusters, as after restores with different tokens or a start with " +
		"`--initial-cluster-state=new`.",
	Logs: []string{"cluster ID mismatch", "ID mismatch"},
	Fix:  "Replace the odd member, or restore all from one source. Writes made only to the discarded side are lost.",
	Run: func(c *Case) *Problem {
		other := c.yieldsTo()
		if other == nil {
			return nil
		}
		f := &Problem{
			Severity: Error,
			Summary:  "This member belongs to another cluster than " + other.Name + ", so the two will not talk.",
			Evidence: []string{fmt.Sprintf("cluster %s here, %s there", c.WAL.Cluster, other.WAL.Cluster)},
			Risk:     "Writes made only to the side that you discard are lost.",
			WayOut: advice.Do("Decide which side holds the data that you want, and restore every member from it.",
				shell.Rescue("inspect", c.Name), shell.Rescue("inspect", other.Name)),
		}
		// Two clusters that have nothing to do with each other, such as kOps' main and events, share no peer URL.
		_, hasSeat := replace.Cluster{Membership: other.membership()}.At(replace.Claimed(c.Source).PeerURLs)
		if other.yieldsTo() == nil && other.TopRevision() >= c.TopRevision() && (hasSeat || other.WAL.Restored) {
			f.WayOut = c.replacement()
		}
		return f
	},
}, {
	ID: "lost-log-rejoin",
	Doc: "The member's log holds only its bootstrap entries, though its peers have seen it run: its dir was wiped. " +
		"A dir that was rolled back looks like one that is merely behind, until etcd's log shows it to die of that.",
	Logs: []string{"tocommit(", "has already been bootstrapped"},
	Fix:  "Run `replace`. Moving the dir aside is not enough, since the leader remembers what the member had.",
	Run: func(c *Case) *Problem {
		evidence := c.lostItsLog()
		if evidence == "" {
			return nil
		}
		return &Problem{
			Severity:     Error,
			Summary:      "This member has lost the log that its peers know it to have had.",
			Evidence:     []string{evidence},
			Consequences: []string{"a leader that remembers it makes it panic with: tocommit is out of range"},
			Risk:         "Nothing is lost while the other members have a quorum.",
			WayOut:       c.replacement(),
		}
	},
}, {
	ID: "other-history", Live: true, Explains: []string{"member-divergence", "member-removed"},
	Doc: "The data dir has the cluster's ID and another history. Either it is from before a restore or `--force-new-cluster`, " +
		"or it was emptied and has founded the cluster anew under its old flags. It is found when several sources are given.",
	Fix: "Do not start it beside the others. Replace it, or `restore` every member from the source with the data.",
	Run: otherHistory,
}, {
	ID: "member-removed", Kills: []forecast.Check{forecast.Removed}, Live: true,
	Doc: "The member has been removed from its cluster. If it was stopped at the time, only its peers' files say so.",
	Logs: []string{"permanently removed from the cluster", "data-dir used by this member must be removed", "because it was removed",
		"not adding self to cluster"},
	Fix: "`replace` has it join as a new member. If it is the last copy, `restore` makes a cluster of it.",
	Run: func(c *Case) *Problem {
		f := &Problem{
			Severity: Error,
			Summary:  "This member has been removed from the cluster, and must rejoin as a new one.",
			Risk:     "Nothing is lost while the other members have a quorum. Keep this dir until it has rejoined.",
		}
		at := slices.IndexFunc(c.cluster(), func(other *Case) bool { return slices.Contains(other.Membership.Removed, c.ID()) })
		live := c.runningCluster()
		switch _, listed := live.Membership.Find(c.ID()); {
		case at >= 0:
			f.Evidence = []string{fmt.Sprintf("%s lists %s among the removed members", c.cluster()[at].Name, c.ID())}
		case live.ID != 0 && c.ID() != 0 && !listed:
			f.Evidence = []string{fmt.Sprintf("the running cluster does not list %s", c.ID())}
		default:
			return nil
		}
		if c.Live.Serves() {
			f.Consequences = []string{"it runs as a cluster of its own, and its clients read and write that one"}
		} else if c.Boot.Starts() {
			f.Consequences = []string{
				"etcd starts, and exits when a peer tells it: the member has been permanently removed from the cluster",
			}
		}
		f.WayOut = c.replacement()
		if successor, retired := replace.Successor(c.Source, c.membership()); retired {
			f.Severity, f.Risk = Warning, "Nothing is lost."
			f.Summary = "This member has been removed, and " + successor.Name + " is now at " + strings.Join(successor.PeerURLs, ",") + "."
			f.WayOut = advice.Do("Keep etcd stopped on " + c.Name + ", and leave it out from now on.")
		}
		return f
	},
}, {
	ID:   "auth-divergence",
	Doc:  "This member's users, roles or auth revision differ from the cluster's, so it refuses writes that the others apply.",
	Logs: []string{"auth: revision in header is old"},
	Fix:  "`repair` rebuilds them from the log or a peer.",
	Run: func(c *Case) *Problem {
		if !c.differsOnlyIn(mvcc.PartAuth) {
			return nil
		}
		return c.mend(Problem{
			Severity: Error,
			Summary:  "This member's auth data differs from the cluster's.",
			Evidence: []string{"shown by " + string(c.Verdict().Grounds)},
		})
	},
}, {
	ID: "zombie-members", Explains: []string{"member-list-stale"},
	Doc: "The db lists members that raft does not know. etcd 3.6 and later believe the db: they list them, " +
		"and count them when they check a change of membership.",
	Logs: []string{"Detected member only in v3store but missing in v2store"},
	Fix:  "Run etcd 3.5.26 or later before upgrading, or `restore`. No key is lost.",
	Run:  zombieMembers,
}, {
	ID: "learner-flag-stale", Kills: []forecast.Check{forecast.Learners},
	Doc: "The db marks voters as learners, since 3.5.1 to 3.5.19 did not store promotions. " +
		"etcd 3.6 corrects those that its raft snapshot knows as voters; two others stop it, as any two stop 3.7.",
	Logs: []string{"too many learner members in cluster"},
	Fix:  "Run etcd 3.5.24 or later before upgrading, or `restore`. No key is lost.",
	Run:  staleLearnerFlags,
}, {
	ID: "member-list-stale",
	Doc: "The db lacks a member that raft knows, or has its old peer URL, since 3.5.1 to 3.5.19 did not store a new one. " +
		"Up to 3.5 that does no harm. etcd 3.6 and later believe the db, and do not find that member.",
	Fix: "Run `restore`, which lists the members as raft knows them. No key is lost.",
	Run: staleMemberList,
}, {
	ID: "member-divergence", Kinds: etcdKinds, Live: true,
	Doc: "The db is not what the log, or the other members, give at its index: it skipped or repeated entries, " +
		"or its consistent index was changed. It is found with `--deep`, or when several sources are given. " +
		"Members that are running are compared by their hashes.",
	Logs: []string{"found data inconsistency with peers", "required revision is a future revision", "corrupt cluster"},
	Fix:  "`repair` rebuilds the db where the log or a peer allows; otherwise replace the member.",
	Run:  divergence,
}, {
	ID: "quorum-lost", Live: true,
	Doc: "The cluster can elect no leader: a running member says so, or its log does, or too many voters have never started. " +
		"A member that is merely down leaves no trace in the others' files.",
	Logs: []string{"etcdserver: no leader", "starting a new election"},
	Fix:  "Start the missing members. If they are gone for good, `restore` onto those that are left, and grow again with `replace`.",
	Run:  quorumLost,
}, {
	ID: "revision-regressed",
	Doc: "The member was restored without a revision bump, and an older dir of the cluster shows a higher revision. " +
		"Watchers that outlived the restore miss events.",
	Logs: []string{"Too large resource version"},
	Fix:  "`restore` again, which bumps the revision, or restart every client.",
	Run: func(c *Case) *Problem {
		if c.WAL == nil || !c.WAL.Restored || !c.DB.RevisionKnown() {
			return nil
		}
		olds := slices.Clone(c.Siblings)
		for _, other := range c.Cases {
			if other.WAL != nil && other.WAL.Cluster != c.WAL.Cluster && other.DB.RevisionKnown() {
				olds = append(olds, facts.Sibling{Path: other.Name, Revision: other.DB.Revision})
			}
		}
		for _, old := range olds {
			if old.Revision > c.DB.Revision {
				return &Problem{
					Severity: Warning,
					Summary:  "This cluster was restored to a lower revision than its clients may have seen.",
					Evidence: []string{fmt.Sprintf("revision %d here, %d in %s", c.DB.Revision, old.Revision, old.Path)},
					Risk:     "Watchers that ran before the restore keep a stale view.",
					WayOut:   advice.Do("Restart every client, or restore again, which bumps the revision.", c.restoreWith()),
				}
			}
		}
		return nil
	},
}}

// sawElection reports whether the log goes past term 1, which holds only the bootstrap entries.
func (c *Case) sawElection() bool { return c.WAL != nil && c.WAL.End.Term > 1 }

// yieldsTo returns a member of another cluster beside which this one's is the odd side, or nil. A side that serves and is
// not behind comes first, and then the larger. In a tie, both are odd.
func (c *Case) yieldsTo() *Case {
	leads := func(a, b *Case) bool {
		live := a.runningCluster()
		return live.ID != 0 && live.Revision >= b.TopRevision()
	}
	for _, other := range c.Cases {
		if c.clusterID() == 0 || other.clusterID() == 0 || c.clusterID() == other.clusterID() {
			continue
		}
		ours, theirs := leads(c, other), leads(other, c)
		if theirs && !ours || ours == theirs && len(other.cluster()) >= len(c.cluster()) {
			return other
		}
	}
	return nil
}

// lostItsLog says what shows that a member was wiped or rolled back behind its peers' backs, or returns "".
func (c *Case) lostItsLog() string {
	known, _ := c.seatIn(c.membership())
	seenRunning := len(known.ClientURLs) > 0 && slices.ContainsFunc(c.cluster(), (*Case).sawElection)
	const published = "its peers have its client URL, which it publishes through the log"
	switch {
	case c.Log.DiedOf("tocommit(", "has already been bootstrapped"):
		return "etcd has died of that, as " + c.Log.File + " shows"
	case !seenRunning || c.sawElection():
		return ""
	case c.WAL.HasRecords():
		return fmt.Sprintf("its log ends at entry %d of term %d, yet %s", c.WAL.End.Index, c.WAL.End.Term, published)
	case c.DB.Blank() && len(c.Snaps) == 0:
		return "it has no log and no data, yet " + published
	}
	return ""
}

// quorumLost leaves the way out to the chooser, since that depends on which other members can be had.
func quorumLost(c *Case) *Problem {
	if c.runningCluster().ID != 0 || c.SingleMember() {
		return nil
	}
	f := &Problem{Severity: Error, Summary: "The cluster has no quorum: this member reaches too few of its peers."}
	switch absent := c.absentVoters(); {
	case absent != nil && c == c.cluster()[0]:
		f.Summary, f.Evidence = "The cluster has no quorum: it counts voters that never started.", absent
	case c.Live.Stuck():
		f.Evidence = []string{c.Live.Problem()}
	case c.Log.Shows(EndlessElections):
		f.Evidence = c.Log.Quote(EndlessElections)
	default:
		return nil
	}
	if c.Holder == nil && c.Boot.Starts() {
		f.Consequences = []string{"etcd starts, but elects no leader and takes no write"}
	}
	return f
}

// absentVoters describes the voters that never started, if the rest are too few for a quorum.
func (c *Case) absentVoters() (absent []string) {
	members := c.membership()
	for _, m := range members.Members {
		if !m.Learner && c.neverStarted(m) {
			absent = append(absent, fmt.Sprintf("%s (%s) was added and never started", m.ID, strings.Join(m.PeerURLs, ",")))
		}
	}
	if voters := len(members.ConfState().Voters); voters-len(absent) >= etcd.Quorum(voters) {
		return nil
	}
	return absent
}
