package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// liveRules say who is alive. They come last, since some hold only where no other rule has found a cause.
var liveRules = []Rule{{
	ID: "db-locked", Live: true, Kinds: everyKind,
	Doc: "A process holds etcd's or SQLite's locks: the member, or kine, is running. That is no fault. " +
		"Its files change as they are read, so it is judged by its answers, and its files are not checked.",
	Logs: []string{"db file is flocked by another process", "file already locked"},
	Fix:  "None. If a second etcd logs those lines, it has been started on the same data dir.",
	Run: func(c *Case) *Problem {
		if c.Holder == nil {
			return nil
		}
		return &Problem{
			Severity: Info,
			Summary:  c.Store().Program() + " is running, so its files are not checked.",
			Evidence: append([]string{c.Holder.String()}, c.describeAnswer()...),
		}
	},
}, {
	ID: "source-unreadable", Live: true, Kinds: []source.Kind{source.Unread},
	Doc: "One of several sources is on a host that cannot be reached, is not there, or cannot be read. The others are still judged.",
	Fix: "Check the name, the host and the disk. A member that is gone for good is replaced, on the same host or a new one.",
	Run: func(c *Case) *Problem {
		f := &Problem{Severity: Error, Summary: "This source could not be read.", Evidence: []string{c.Unread.Why}}
		f.WayOut = advice.Do("Check the name, the host and the disk of " + c.Name + ". If a member is gone for good and the others serve, " +
			"`etcd-rescue replace` puts a new one on any host.")
		if scheme.IsBucket(c.Name) {
			f.WayOut = advice.Do("Check the address, the endpoint and the keys. That a bucket is out of reach says nothing about its backups.")
		} else if member, seated := c.seatIn(c.membership()); seated && c.Unread.Vacant {
			f.Summary, f.WayOut = "The data dir of member "+member.Label()+" is gone. Check that its disk is mounted.", c.replacement()
			f.Risk = "Nothing is lost while the other members have a quorum."
		} else if places := c.emptiedPlaces(); slices.Contains(places, c.Name) && c.givenBackup() != nil {
			f.Summary, f.Risk = "The data dir is gone. Check that its disk is mounted.", "Whatever was written after the backup is lost."
			f.WayOut = advice.Do("If no member has its data any more, read the plan that restores the backup.",
				shell.Rescue("restore").With(places...).With("--from", c.backup()))
		}
		return f
	},
}, {
	ID: "member-silent", Live: true,
	Doc: "etcd is running and could not be asked how it is, so nothing is known of its health. `--offline` does not try.",
	Fix: "Run diagnose as root on the member's own host. With client certificates on, one of etcd's own must be good for a client too.",
	Run: func(c *Case) *Problem {
		if c.Live == nil || c.Live.Serves() || c.Live.Stuck() {
			return nil
		}
		return &Problem{
			Severity: Warning,
			Summary:  "etcd is running, and could not be asked how it is.",
			Evidence: []string{c.Live.Problem()},
			WayOut:   advice.Do("Leave it running, since it may well serve. Ask it with etcdctl endpoint health, and a client's certificate."),
		}
	},
}, {
	ID: "member-not-serving", Live: true, Fallback: true,
	Doc:  "etcd is running and serves no client, though its cluster has a quorum or it is the only member.",
	Logs: []string{"failed to publish local member"},
	Fix:  "Stop it, so that its files can be judged. It is safe to stop only while the others have a quorum without it.",
	Run: func(c *Case) *Problem {
		if !c.Live.Stuck() || len(c.runningCluster().Serving) == 0 && !c.SingleMember() {
			return nil
		}
		f := &Problem{Severity: Error, Summary: "etcd is running, and serves no client.", Evidence: []string{c.Live.Problem()}}
		if !c.SingleMember() {
			f.Risk = "Nothing is lost while the other members have a quorum."
		}
		return f
	},
}, {
	ID: "member-stopped", Fallback: true,
	Doc: "Nothing is wrong with the member's files, and etcd is not running on them. It is `info` if no member runs and nothing " +
		"is trying to start this one, and is not reported then unless it is known how to start it.",
	// These are Milvus's, whose own log is where its operators look first.
	Logs: []string{"failed to create etcd client", "init with etcd failed", "failed to init embedded Etcd server"},
	Fix:  "Start it. If it keeps dying, give diagnose its log with `--log`.",
	Run: func(c *Case) *Problem {
		f := &Problem{Severity: Warning, Summary: "etcd is not running on this member.", WayOut: advice.Start{}}
		switch {
		case c.Dir == "" || c.Kind == source.DataDir && !c.isPlace():
			return nil
		case c.Supervised():
			f.Summary, f.Evidence = "etcd is set to run on this member, and is not running.", []string{c.Supervisor.String()}
		case slices.ContainsFunc(c.cluster(), func(other *Case) bool { return other.Holder != nil && other.ID() == c.ID() }):
			return nil // it is a copy
		case slices.ContainsFunc(c.cluster(), func(other *Case) bool { return other.Holder != nil }):
			f.Summary = "etcd is not running on this member, though it is on others."
		case (advice.Start{Members: sourceList(c)}).ByHand():
			return nil
		default:
			f.Severity = Info
		}
		return f
	},
}}

// emptiedPlaces names the sources that etcd is set to run on and that hold nothing, if no source is a data dir.
func (c *Case) emptiedPlaces() []string {
	if len(c.dataDirs()) > 0 {
		return nil
	}
	return Names(slices.DeleteFunc(slices.Clone(c.Cases), func(p *Case) bool { return p.Unread == nil || !p.Unread.Vacant || p.Node == nil }))
}

// answer is what the running member has said. Where auth has kept something back, its files stand in.
func (c *Case) answer() health.Status {
	s := *c.Live
	if s.Member == 0 && c.WAL != nil {
		s.Member, s.Cluster, s.Version = c.ID(), c.clusterID(), c.Version
		s.Term, s.Commit, s.Revision = c.WAL.State.Term, c.WAL.End.Index, plan.Ceiling(sourceList(c))
	}
	if s.Members == nil && !s.Learner {
		s.Members = c.Membership.Members
	}
	return s
}

// alarms are those that the running member reports, or else those in its files. Before 3.4 it reports none.
func (c *Case) alarms() []etcd.Alarm {
	if c.Live.Answered() && c.Live.Version.AtLeast(4, 0) {
		return c.Live.Alarms
	}
	return c.Alarms
}

// runningCluster is this member's cluster as those that serve report it. If they have split, it is the side that lists the
// most members.
func (c *Case) runningCluster() replace.Cluster {
	var answers []health.Status
	for _, other := range c.cluster() {
		if other.Live.Serves() {
			answers = append(answers, other.answer())
		}
	}
	slices.SortStableFunc(answers, func(a, b health.Status) int { return cmp.Compare(len(b.Members), len(a.Members)) })
	return replace.ClusterOf(answers)
}

func (c *Case) describeAnswer() (lines []string) {
	if !c.Live.Serves() {
		return nil
	}
	s := c.answer()
	members := xslices.Map(s.Members, etcd.Member.Label)
	slices.Sort(members)
	line := "it serves"
	if leader, known := (etcd.Membership{Members: s.Members}).Find(s.Leader); known {
		line += ", under the leader " + leader.Label()
	}
	if len(members) > 1 {
		line += ", in a cluster of " + prose.List(members, 7)
	}
	switch lines = []string{line}; {
	case s.Hash != nil:
		lines = append(lines, fmt.Sprintf("its hash at revision %d is %d", s.Hash.Revision, s.Hash.Value))
	case s.NeedsAuth:
		lines = append(lines, "auth keeps its hash from us, so it is not compared with its peers; export ETCDCTL_USER=root:PASSWORD")
	}
	return lines
}

// hashedAlike reports whether two members have given hashes of the same revisions, which can be compared.
func (c *Case) hashedAlike(other *Case) bool { return c.Live.Hash.Comparable(other.Live.Hash) }

// differsLive reports whether two members that serve are shown to hold different data.
func (c *Case) differsLive(other *Case) bool {
	return c.Live.Hash.Contradicts(other.Live.Hash) || c.differsInRevision(other)
}

// differsInRevision needs no hash, which 3.2 does not give, and nor does a member that has compacted past a laggard.
// After a read through the quorum, a sound member has reached every revision that any member had before it.
func (c *Case) differsInRevision(other *Case) bool {
	trails := func(a, b *health.Status) bool { return a.Quorum && a.Earlier != 0 && a.Revision < b.Earlier }
	a, b := c.Live, other.Live
	atOneIndex := a.Idle && b.Idle && a.Applied == b.Applied
	return atOneIndex && a.Revision != b.Revision || trails(a, b) || trails(b, a)
}

// liveDivergence holds a member that serves against its peers' answers. Only a quorum of voters that agree decides.
func liveDivergence(c *Case) *Problem {
	cluster := c.runningCluster()
	if !c.Live.Serves() || !cluster.Serves(c.ID()) {
		return nil
	}
	peers := slices.DeleteFunc(c.cluster(), func(p *Case) bool { return !p.Live.Serves() || p.Live.Learner || !cluster.Serves(p.ID()) })
	differing := slices.DeleteFunc(slices.Clone(peers), func(p *Case) bool { return !c.differsLive(p) })
	byRevision := slices.ContainsFunc(differing, c.differsInRevision)
	hasQuorum := func(one *Case) bool {
		agreeing := map[etcd.ID]bool{} // one member may have been given under two names
		for _, p := range peers {
			// A member whose replacement is unchecked has only copied the leader.
			if (byRevision || one.hashedAlike(p)) && !one.differsLive(p) && !p.LastJob().Joining {
				agreeing[p.ID()] = true
			}
		}
		return len(agreeing) >= cluster.Membership.Quorum()
	}
	if len(differing) == 0 || hasQuorum(c) {
		return nil
	}
	f := &Problem{Severity: Error, Evidence: xslices.Map(append([]*Case{c}, differing...), (*Case).describeState)}
	if slices.ContainsFunc(differing, hasQuorum) {
		f.Summary = "This member's data has diverged: it serves something else than a quorum of its peers."
		f.Risk, f.WayOut = "Its peers hold the cluster's data. A client that reaches this member reads wrong data.", c.replacement()
		return f
	}
	f.WayOut = advice.Dispute{
		Repairs: xslices.Map(peers, func(p *Case) shell.Command { return p.command("repair") }), Restore: c.restoreWith(),
	}
	f.Summary, f.Risk = "The running members serve different data, and no quorum agrees.", "Whichever is wrong serves wrong data."
	return f
}

// skipsEntries finds a running member whose db claims entries that its cluster has yet to commit. It answers reads, and
// passes over every write up to that index. The db was read before the member was asked, so a sound one is never ahead.
func skipsEntries(c *Case) *Problem {
	if !c.Live.Serves() || c.Live.Learner || c.Live.Commit == 0 || !c.DB.IndexKnown() || c.DB.Index <= c.Live.Commit {
		return nil
	}
	stop := advice.Stop{Members: sourceList(c), Why: "It takes no write, so stop it, and its files can then be judged."}
	lone := advice.Sequence{stop}
	if !stop.ByHand() {
		lone = append(lone, advice.Check{Sources: []string{c.Name}, Flags: c.flags()})
	}
	return &Problem{
		Severity:     Error,
		Summary:      "The db is ahead of the log that etcd is running on.",
		Evidence:     []string{fmt.Sprintf("the db's consistent index is %d, and etcd has committed up to entry %d", c.DB.Index, c.Live.Commit)},
		Consequences: []string{"etcd answers reads, and skips every write until its log reaches that index"},
		WayOut:       c.replacementOr(lone),
	}
}

func (c *Case) describeState() string {
	parts := []string{fmt.Sprintf("%s is at revision %d", c.Name, c.Live.Revision)}
	if hash := c.Live.Hash; hash != nil {
		parts = append(parts, fmt.Sprintf("and has hash %d at revision %d", hash.Value, hash.Revision))
	}
	return strings.Join(parts, ", ")
}
