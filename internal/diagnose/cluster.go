package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"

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
	ID: "member-removed", Kills: []forecast.Check{forecast.Removed}, Live: true,
	Doc:  "The member has been removed from its cluster. If it was stopped at the time, only its peers' files say so.",
	Logs: []string{"permanently removed from the cluster", "data-dir used by this member must be removed", "because it was removed"},
	Fix:  "Move the dir aside and join as a new member.",
	Run: func(c *Case) *Problem {
		at := slices.IndexFunc(c.cluster(), func(other *Case) bool { return slices.Contains(other.Membership.Removed, c.ID()) })
		if at < 0 {
			return nil
		}
		f := &Problem{
			Severity: Error,
			Summary:  "This member has been removed from the cluster, and must rejoin as a new one.",
			Evidence: []string{fmt.Sprintf("%s lists %s among the removed members", c.cluster()[at].Name, c.ID())},
			Risk:     "Nothing is lost while the other members have a quorum. Keep this dir until it has rejoined.",
		}
		if c.Boot.Starts() {
			f.Consequences = []string{
				"etcd starts, and exits when a peer tells it: the member has been permanently removed from the cluster",
			}
		}
		f.WayOut = c.replacement()
		return f
	},
}, {
	ID: "cluster-id-mismatch", Live: true,
	Doc: "The data dirs given belong to different clusters, as after restores with different tokens or a start with " +
		"`--initial-cluster-state=new`.",
	Logs: []string{"cluster ID mismatch", "ID mismatch"},
	Fix:  "Replace the odd member, or restore all from one source. Writes made only to the discarded side are lost.",
	Run: func(c *Case) *Problem {
		// The smaller side is the odd one out. In a tie, both are.
		at := slices.IndexFunc(c.Cases, func(other *Case) bool {
			differ := c.clusterID() != 0 && other.clusterID() != 0 && c.clusterID() != other.clusterID()
			return differ && len(other.cluster()) >= len(c.cluster())
		})
		if at < 0 {
			return nil
		}
		other := c.Cases[at]
		return &Problem{
			Severity: Error,
			Summary:  "This member belongs to another cluster than " + other.Name + ", so the two will not talk.",
			Evidence: []string{fmt.Sprintf("cluster %s here, %s there", c.WAL.Cluster, other.WAL.Cluster)},
			Risk:     "Writes made only to the side that you discard are lost.",
			WayOut: advice.Do("Decide which side holds the data that you want, and restore every member from it.",
				shell.Rescue("inspect", c.Name), shell.Rescue("inspect", other.Name)),
		}
	},
}, {
	ID: "lost-log-rejoin",
	Doc: "The member's log holds only its bootstrap entries, though its peers have seen it run: its dir was wiped. " +
		"A dir that was rolled back looks like one that is merely behind, and cannot be told from one.",
	Logs: []string{"tocommit(", "has already been bootstrapped"},
	Fix:  "Remove the member and add it again.",
	Run: func(c *Case) *Problem {
		known, _ := c.membership().Find(c.ID())
		onlyBootstrapped := c.WAL.HasRecords() && !c.sawElection()
		seenRunning := len(known.ClientURLs) > 0 && slices.ContainsFunc(c.cluster(), (*Case).sawElection)
		if !onlyBootstrapped || !seenRunning {
			return nil
		}
		f := &Problem{
			Severity: Error,
			Summary:  "This member has lost the log that its peers know it to have had.",
			Evidence: []string{
				fmt.Sprintf("its log ends at entry %d of term %d, yet its peers have its client URL, which it publishes through the log",
					c.WAL.End.Index, c.WAL.End.Term),
			},
			Consequences: []string{"a leader that remembers it makes it panic with: tocommit is out of range"},
			Risk:         "Nothing is lost while the other members have a quorum.",
		}
		f.WayOut = c.replacement()
		return f
	},
}, {
	ID: "other-history", Explains: []string{"member-divergence", "member-removed"},
	Doc: "The data dir has the cluster's ID and another history. Either it is from before a restore or `--force-new-cluster`, " +
		"or it was emptied and has founded the cluster anew under its old flags. It is found when several sources are given.",
	Fix: "Do not start it beside the others. Replace it, or `restore` every member from the source with the data.",
	Run: otherHistory,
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
	ID: "member-divergence", Kinds: etcdKinds,
	Doc: "The db is not what the log, or the other members, give at its index: it skipped or repeated entries, " +
		"or its consistent index was changed. It is found with `--deep`, or when several sources are given.",
	Logs: []string{"found data inconsistency with peers", "required revision is a future revision", "corrupt cluster"},
	Fix:  "`repair` rebuilds the db where the log or a peer allows; otherwise replace the member.",
	Run:  divergence,
}, {
	ID: "quorum-lost",
	Doc: "Too many voters have never started, or cannot start, for the cluster to elect a leader. " +
		"A member that is merely down leaves no trace in the others' files.",
	Logs: []string{"etcdserver: no leader", "starting a new election"},
	Fix:  "Start the missing members, or `restore`.",
	Run: func(c *Case) *Problem {
		if c != c.cluster()[0] || !c.sawElection() || !c.KnowsNames() {
			return nil
		}
		voters := c.membership().ConfState().Voters
		var absent []string
		for _, m := range c.membership().Members {
			if !m.Learner && m.Name == "" && len(m.PeerURLs) > 0 { // without a URL, only its ID is known
				absent = append(absent, fmt.Sprintf("%s (%s) was added and never started", m.ID, strings.Join(m.PeerURLs, ",")))
			}
		}
		if absent == nil || len(voters)-len(absent) >= etcd.Quorum(len(voters)) {
			return nil
		}
		f := &Problem{
			Severity: Error,
			Summary:  "The cluster has no quorum: it counts voters that never started.",
			Evidence: absent,
			Risk:     "Nothing is lost.",
		}
		if c.Boot.Starts() {
			f.Consequences = []string{"etcd starts, but elects no leader and takes no write"}
		}
		started := slices.DeleteFunc(slices.Clone(c.membership().Members), func(m etcd.Member) bool { return m.Name == "" })
		f.WayOut = advice.Do("Start the missing members, or restore without them.",
			c.restoreWith("--initial-cluster", cluster.InitialCluster(started)))
		return f
	},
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
