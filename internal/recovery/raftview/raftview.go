// Package raftview says who the members were at each index of one source, as raft saw it.
//
// The db's members bucket is often wrong, so the view starts from anchors, which are raft snapshots and the empty
// cluster before entry 1, and follows the conf changes in the log from there.
package raftview

import (
	"cmp"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Of returns the eras that a source proves, through uncommitted entries to the end of its log. Names and client URLs
// are the latest known. A member that only a ConfState mentions has an ID and no peer URL.
// It fails only when reading the log does.
func Of(c *source.Contents) (etcd.Eras, error) {
	v, err := read(c)
	if err != nil {
		return nil, err
	}
	return v.eras(), nil
}

// Latest returns the eras, and the members at the source's end. Those are the last era's if it reaches the end. If not,
// they are a best guess, which is fit to show and to count but not to write into a raft snapshot.
func Latest(c *source.Contents) (etcd.Eras, etcd.Membership, error) {
	v, err := read(c)
	if err != nil {
		return nil, etcd.Membership{}, err
	}
	eras := v.eras()
	return eras, v.latest(eras), nil
}

// Start is a raft snapshot: its index, its ConfState and the members in its v2 store. The zero value is the empty
// cluster before entry 1.
type Start struct {
	Index     etcd.Index
	ConfState etcd.ConfState
	Listed    etcd.Membership
}

// Follow returns the eras of an unbroken log from start to last, for a source of which only a summary is at hand.
func Follow(start Start, changes []wal.ConfChange, last etcd.Index, bucket etcd.Membership) etcd.Eras {
	v := &view{log: &wal.Log{}, db: stored{bucket: bucket}, logged: logged{changes: changes, admitted: map[etcd.ID]bool{}}}
	v.admit(slices.Concat(bucket.ConfState().IDs(), bucket.Removed)...)
	first := v.describe(anchor{index: start.Index, conf: start.ConfState, listed: start.Listed}, etcd.Membership{}, nil)
	eras := etcd.Eras{{Span: etcd.Span{First: start.Index}, Membership: first}}
	return v.extend(eras, start.Index, max(start.Index, last))
}

// view is all that a source says about the members.
type view struct {
	logged
	log   *wal.Log
	snaps []snap.Snapshot
	db    stored
	// spares are the members buckets of dbs that the leader sent.
	spares []etcd.Membership
}

func read(c *source.Contents) (*view, error) {
	v := &view{log: cmp.Or(c.Log, &wal.Log{})}
	for _, file := range c.Snaps {
		v.snaps = append(v.snaps, file.Snapshot)
	}
	if db := c.DB; db != nil && c.Store().HasRaft() {
		v.db = stored{db.Index(), db.Term(), db.ClusterVersion(), db.Membership(), db.ConfState(), db.MembersWhole()}
	}
	for _, spare := range c.SpareDBs {
		v.spares = append(v.spares, spare.Membership())
	}
	var err error
	v.logged, err = readLog(v.log)
	return v, err
}

func (v *view) eras() etcd.Eras {
	anchors := v.raftAnchors()
	v.admit(v.db.bucket.ConfState().IDs()...)
	v.admit(v.db.bucket.Removed...)
	for _, a := range anchors {
		v.admit(a.conf.IDs()...)
		v.admit(a.listed.Removed...)
	}
	eras := v.follow(anchors)
	if _, covered := eras.At(v.db.index); !covered {
		if a, ok := v.dbAnchor(anchors); ok {
			anchors = append(anchors, a)
			sortAnchors(anchors)
			eras = v.follow(anchors)
		}
	}
	v.learnNames(anchors)
	for i := range eras {
		eras[i].Membership = v.named(eras[i].Membership)
	}
	return eras
}

// follow walks the log from each anchor to the next.
func (v *view) follow(anchors []anchor) etcd.Eras {
	var eras etcd.Eras
	for i, a := range anchors {
		var previous etcd.Era
		if i > 0 {
			previous = eras[len(eras)-1]
		}
		members := v.describe(a, previous.Membership, anchors[i:])
		reached := i > 0 && previous.Last == a.index
		reach := v.reach(a)
		if reached && previous.Membership.ConfState().Equal(a.conf) {
			eras[len(eras)-1].Membership = members
		} else {
			if reached { // etcd decided some change otherwise than we did
				eras = cutAfter(eras, v.lastUndisputed(anchors[i-1].index, previous.Membership.ConfState(), a))
			}
			eras = append(eras, etcd.Era{Span: etcd.Span{First: v.unchangedSince(eras, reach.First, a.index)}, Membership: members})
		}
		if i+1 < len(anchors) {
			reach.Last = min(reach.Last, anchors[i+1].index)
		}
		eras = v.extend(eras, a.index, reach.Last)
	}
	return slices.DeleteFunc(eras, func(era etcd.Era) bool { return len(era.Membership.Members) == 0 })
}

// reach is the indices that unbroken log ties to an anchor. It includes the one before the first of those entries.
func (v *view) reach(a anchor) etcd.Span {
	if e, ok := v.log.At(a.index); !ok || a.term == 0 || e.Term == a.term {
		for _, run := range v.log.Runs() {
			if run.First-1 <= a.index && a.index <= run.Last {
				return etcd.Span{First: run.First - 1, Last: run.Last}
			}
		}
	}
	return etcd.Span{First: a.index, Last: a.index}
}

// unchangedSince finds how far back the members at an index hold: to the last conf change, but neither below floor nor
// into an earlier era.
func (v *view) unchangedSince(earlier etcd.Eras, floor, index etcd.Index) etcd.Index {
	if n := len(earlier); n > 0 {
		floor = max(floor, earlier[n-1].Last+1)
	}
	if changes := v.between(floor, index); len(changes) > 0 {
		return changes[len(changes)-1].Index
	}
	return floor
}

// lastUndisputed is for a log that leads from one anchor to other members than the next has. It returns the index
// before the first change to a member that they differ on, or else the earlier anchor's.
func (v *view) lastUndisputed(earlier etcd.Index, followed etcd.ConfState, next anchor) etcd.Index {
	for _, cc := range v.between(earlier, next.index) {
		differ := func(a, b []etcd.ID) bool { return slices.Contains(a, cc.Member.ID) != slices.Contains(b, cc.Member.ID) }
		if differ(followed.Voters, next.conf.Voters) || differ(followed.Learners, next.conf.Learners) {
			return cc.Index - 1
		}
	}
	return earlier
}

func cutAfter(eras etcd.Eras, index etcd.Index) etcd.Eras {
	eras = slices.DeleteFunc(eras, func(era etcd.Era) bool { return era.First > index })
	eras[len(eras)-1].Last = index
	return eras
}

// extend carries the last era over the entries in (after, through], and starts one at each change that takes effect.
func (v *view) extend(eras etcd.Eras, after, through etcd.Index) etcd.Eras {
	for _, cc := range v.between(after, through) {
		current := &eras[len(eras)-1]
		if members, ok := v.apply(current.Membership, cc); ok {
			current.Last = cc.Index - 1
			eras = append(eras, etcd.Era{Span: etcd.Span{First: cc.Index}, Membership: members})
		}
	}
	eras[len(eras)-1].Last = through
	return eras
}

// apply is Apply, for an etcd that from 3.6 checks a change against the db, where a zombie can hold the peer URL.
func (v *view) apply(before etcd.Membership, cc wal.ConfChange) (etcd.Membership, bool) {
	admitted := v.admitted[cc.Member.ID]
	heldByZombie := slices.ContainsFunc(v.db.bucket.Members, func(m etcd.Member) bool {
		return m.Clashes(cc.Member) && !slices.Contains(before.Removed, m.ID) && !v.addsAfter(0, m.ID)
	})
	bucketDecides := v.db.version.AtLeast(6, 0) && v.db.whole && v.dbKnowsSelf()
	if cc.Change == wal.AddMember && !admitted && heldByZombie && bucketDecides {
		return before, false
	}
	after, err := Apply(before, cc, admitted)
	return after, err == nil
}

// latest carries the last era over whatever gap follows it, with the db's word for what changed there.
func (v *view) latest(eras etcd.Eras) etcd.Membership {
	var last etcd.Era
	if len(eras) > 0 {
		last = eras[len(eras)-1]
	}
	members, known := last.Membership, last.Last
	switch {
	case len(eras) == 0:
		members = v.db.bucket
		if v.db.whole {
			known = v.db.index
		}
	case v.db.index > known && v.db.whole && v.dbKnowsSelf():
		members = v.caughtUp(members)
	}
	for _, cc := range v.between(known, math.MaxUint64) {
		members, _ = v.apply(members, cc)
	}
	return v.named(members)
}

// caughtUp brings members up to the db's index. It takes a stranger in the bucket for a new member, not a zombie, if
// that is possible at all: a cluster that seems too small makes one member seem free to act alone.
func (v *view) caughtUp(old etcd.Membership) etcd.Membership {
	bucket, members := v.db.bucket, old.Clone()
	members.Members = slices.DeleteFunc(members.Members, func(m etcd.Member) bool { return slices.Contains(bucket.Removed, m.ID) })
	members.Removed = append(members.Removed, bucket.Removed...)
	members.Sort()
	members.Removed = slices.Compact(members.Removed)
	for _, m := range bucket.Members {
		members, _ = Apply(members, wal.ConfChange{Change: wal.AddMember, Member: m}, true)
		if !m.Learner || slices.Contains(v.db.conf.Voters, m.ID) {
			members, _ = Apply(members, wal.ConfChange{Change: wal.PromoteMember, Member: m}, true)
		}
	}
	return members
}
