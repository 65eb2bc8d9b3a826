package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/raftview"
)

// This file checks the db's members bucket against raft's view. The bucket is no evidence about the keys.

const noKeyAtStake = "No key is at stake."

// raftViews lists the memberships that the db's bucket may rightly show, or none if they are not known. The first is the
// one at the consistent index. Before 3.5 a conf change does not move that index, so the bucket can be ahead of it.
func (c *Case) raftViews() []etcd.Membership {
	soundLog := c.WAL != nil && len(c.WAL.Damage) == 0
	currentDB := !c.DB.Blank() && c.DB.Whole() && c.DB.Index >= c.Boot.Snapshot
	if !soundLog || !currentDB {
		return nil
	}
	eras := c.Eras
	if len(eras) == 0 {
		eras = c.erasOfOldBundle()
	}
	if _, known := eras.At(c.DB.Index); !known {
		return nil
	}
	var views []etcd.Membership
	for _, era := range eras {
		if era.Last >= c.DB.Index && (era.First <= c.DB.Index || c.DB.Term == 0) {
			views = append(views, era.Membership)
		}
	}
	return views
}

// erasOfOldBundle serves facts that were gathered before they had eras.
func (c *Case) erasOfOldBundle() etcd.Eras {
	at := slices.IndexFunc(c.Snaps, func(s facts.Snap) bool { return s.Index == c.Boot.Snapshot && s.Damage == "" })
	var start raftview.Start
	if at >= 0 {
		start = raftview.Start{Index: c.Snaps[at].Index, ConfState: c.Snaps[at].ConfState, Listed: c.Snaps[at].Membership}
	} else if c.Boot.Snapshot > 0 || c.WAL.First != 1 {
		return nil
	}
	if len(wal.Missing(c.WAL.Runs, etcd.Span{First: start.Index + 1, Last: c.WAL.End.Index})) > 0 {
		return nil
	}
	return raftview.Follow(start, c.WAL.ConfChanges, c.WAL.End.Index, c.DB.Membership)
}

// dbIsOfAnotherCluster reports whether the db's list shows it to be of another cluster than the WAL.
func (c *Case) dbIsOfAnotherCluster() bool {
	logNamesMember := c.WAL.HasRecords() && c.ID() != 0
	dbListsMembers := c.DB.Readable() && c.DB.Whole() && len(c.DB.Membership.Members) > 0
	if !logNamesMember || !dbListsMembers {
		return false
	}
	bucket := c.DB.Membership
	_, listed := bucket.Find(c.ID())
	addedLater := slices.ContainsFunc(c.WAL.ConfChanges, func(cc wal.ConfChange) bool {
		return cc.Member.ID == c.ID() && cc.Index > c.DB.Index
	})
	if listed || addedLater || slices.Contains(bucket.Removed, c.ID()) {
		return false
	}
	// A db that knows this member's peers, and has kept up with its log, merely lacks a row.
	knowsPeers := slices.ContainsFunc(bucket.Members, func(m etcd.Member) bool { _, ok := c.Membership.Find(m.ID); return ok })
	justRestored := c.DB.Index <= etcd.Index(len(bucket.Members))
	if knowsPeers && !justRestored && c.Boot.Snapshot <= c.DB.Index && c.DB.Index <= c.WAL.End.Index {
		return false
	}
	_, isMember := c.Membership.Find(c.ID())
	return isMember && c.Boot.Snapshot <= c.DB.Index || c.WAL.LastWrite > 0 && c.Boot.Snapshot > 0
}

// believesDB reports whether the etcd that is to run takes its members from the db.
func (c *Case) believesDB() bool { return c.Boot.Version.AtLeast(6, 0) }

// bucketFinding is a warning about the bucket. curedBy is the release of 3.5 that puts it right.
func (c *Case) bucketFinding(summary string, evidence []string, curedBy string) *Problem {
	var text string
	switch {
	case c.Version.AtLeast(6, 0):
		text = "Restore makes a new cluster of the members that raft knows."
	case curedBy == "":
		text = "Restore before you upgrade to 3.6."
	default:
		text = "Start etcd " + curedBy + " or later once before you upgrade, or restore."
	}
	return &Problem{Severity: Warning, Summary: summary, Evidence: evidence, Risk: noKeyAtStake, WayOut: advice.Do(text, c.restoreWith())}
}

// disabledBy makes an error of a bucketFinding. A cluster that serves is not restored for the sake of one member.
func (c *Case) disabledBy(f *Problem, consequence string) {
	f.Severity, f.Consequences = Error, []string{consequence}
	if len(c.runningCluster().Serving) > 0 {
		f.WayOut = c.replacement()
	}
}

func withURLs(m etcd.Member) string {
	return fmt.Sprintf("%s (%s)", m.Label(), strings.Join(m.PeerURLs, ","))
}

func zombieMembers(c *Case) *Problem {
	views := c.raftViews()
	if len(views) == 0 {
		return nil
	}
	var evidence []string
	for _, m := range c.DB.Membership.Members {
		if !slices.ContainsFunc(views, func(view etcd.Membership) bool { _, ok := view.Find(m.ID); return ok }) {
			evidence = append(evidence, withURLs(m))
		}
	}
	if evidence == nil {
		return nil
	}
	f := c.bucketFinding("The db lists members that raft does not know.", evidence, "3.5.26")
	if c.believesDB() {
		f.Consequences = []string{"etcd lists them, and counts them as members that are down when it checks a change of membership"}
	}
	return f
}

func staleLearnerFlags(c *Case) *Problem {
	var evidence []string
	ownFlag := false
	if views := c.raftViews(); len(views) > 0 {
		for _, m := range views[0].Members {
			if inDB, _ := c.DB.Membership.Find(m.ID); inDB.Learner && !m.Learner {
				evidence = append(evidence, m.Label()+" votes, and is marked as a learner")
				ownFlag = ownFlag || m.ID == c.ID()
			}
		}
	}
	if evidence == nil && c.Boot.Fails == forecast.Learners {
		return &Problem{
			Severity: Error,
			Summary:  "The cluster has more learners than etcd allows by default.",
			WayOut:   advice.Do("Start etcd with a higher --max-learners."),
		}
	}
	if evidence == nil {
		return nil
	}
	f := c.bucketFinding("The db marks voting members as learners.", evidence, "3.5.24")
	if ownFlag && c.Boot.Version.AtLeast(7, 0) && c.Boot.Starts() {
		c.disabledBy(f, "etcd takes itself for a learner, and refuses its clients")
	}
	return f
}

func staleMemberList(c *Case) *Problem {
	views := c.raftViews()
	if len(views) == 0 {
		return nil
	}
	var evidence []string
	for _, m := range views[0].Members {
		inDB, listed := c.DB.Membership.Find(m.ID)
		agrees := slices.ContainsFunc(views, func(view etcd.Membership) bool {
			inRaft, exists := view.Find(m.ID)
			return exists == listed && (len(inRaft.PeerURLs) == 0 || slices.Equal(inRaft.PeerURLs, inDB.PeerURLs))
		})
		switch {
		case agrees:
		case listed:
			evidence = append(evidence, withURLs(m)+" is listed at "+strings.Join(inDB.PeerURLs, ","))
		default:
			evidence = append(evidence, withURLs(m)+" is not listed")
		}
	}
	if evidence == nil {
		return nil
	}
	f := c.bucketFinding("The db lacks a member that raft knows, or has its old peer URL.", evidence, "")
	if c.believesDB() {
		c.disabledBy(f, "etcd takes its peers from the db, and so does not find that member")
	}
	return f
}
