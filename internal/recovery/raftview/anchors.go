package raftview

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// anchor is an index at which a file states the members outright.
type anchor struct {
	index etcd.Index
	// term is that of the entry at index, or 0 if it is not known.
	term uint64
	// conf decides who the members are and who votes.
	conf etcd.ConfState
	// listed describes them, if the file does. From 3.6 a raft snapshot's v2 store is a copy of the db's members bucket,
	// zombies included (GetMembershipInfoInV2Format in server/etcdserver), so it never decides.
	listed etcd.Membership
}

func sortAnchors(anchors []anchor) {
	slices.SortStableFunc(anchors, func(a, b anchor) int { return cmp.Compare(a.index, b.index) })
}

// raftAnchors lists the anchors that raft itself wrote, in index order.
func (v *view) raftAnchors() []anchor {
	var anchors []anchor
	if v.log.First() == 1 {
		anchors = append(anchors, anchor{}) // a restore too starts its log with one conf change for each member
	}
	for _, s := range v.ownSnaps() {
		store, _ := s.Store.Contents() // if it does not decode, the ConfState still gives the IDs
		anchors = append(anchors, anchor{s.Index, s.Term, s.ConfState, store.Membership})
	}
	taken := map[etcd.Index]bool{}
	for _, a := range anchors {
		taken[a.index] = true
	}
	for _, marker := range v.log.SnapshotRecords {
		if !taken[marker.Index] && len(marker.ConfState.Voters) > 0 { // markers have a ConfState from 3.5
			taken[marker.Index] = true
			anchors = append(anchors, anchor{index: marker.Index, term: marker.Term, conf: marker.ConfState})
		}
	}
	sortAnchors(anchors)
	return anchors
}

// ownSnaps picks the raft snapshot files that belong to this history. A restore by hand can leave those of the old one.
func (v *view) ownSnaps() []snap.Snapshot {
	var recorded, plausible []snap.Snapshot
	for _, s := range v.snaps {
		switch {
		case s.Damage != "" || len(s.ConfState.Voters) == 0:
		case slices.ContainsFunc(v.log.SnapshotRecords, func(marker wal.SnapshotRecord) bool { return records(marker, s) }):
			recorded = append(recorded, s)
		case v.markerMayBeLost(s):
			plausible = append(plausible, s)
		}
	}
	anchored := slices.ContainsFunc(v.log.SnapshotRecords, func(marker wal.SnapshotRecord) bool { return len(marker.ConfState.Voters) > 0 })
	if anchored || len(recorded) > 0 || len(plausible) == 0 {
		return recorded
	}
	return plausible[len(plausible)-1:]
}

func records(marker wal.SnapshotRecord, s snap.Snapshot) bool {
	sameMembers := len(marker.ConfState.Voters) == 0 || marker.ConfState.Equal(s.ConfState)
	return marker.Index == s.Index && marker.Term == s.Term && sameMembers
}

// markerMayBeLost reports whether a snapshot fits this member, and its marker would lie in a part of the WAL that is
// missing, damaged or was not read.
func (v *view) markerMayBeLost(s snap.Snapshot) bool {
	ids := s.ConfState.IDs()
	if len(v.log.Entries) == 0 && v.log.Member == 0 {
		inBucket := func(m etcd.Member) bool { return slices.Contains(ids, m.ID) }
		return len(v.db.bucket.Members) == 0 || slices.ContainsFunc(v.db.bucket.Members, inBucket)
	}
	if v.log.First() == 1 || v.log.Member != 0 && !slices.Contains(ids, v.log.Member) {
		return false
	}
	if e, ok := v.log.At(s.Index); ok {
		return e.Term == s.Term && len(v.log.Damage) > 0
	}
	if len(v.log.Entries) == 0 {
		return true
	}
	if s.Index < v.log.First() {
		return s.Term <= v.log.Entries[0].Term
	}
	return len(v.log.Damage) > 0 && s.Index < v.log.Last().Index
}

// stored is what a db says about the members.
type stored struct {
	index   etcd.Index
	term    uint64
	version etcd.Version
	bucket  etcd.Membership
	// conf is the meta bucket's confState key, which etcd keeps from 3.5.
	conf etcd.ConfState
	// whole is set when all of the above could be read.
	whole bool
}

// dbAnchor returns the db as an anchor, if it can be believed.
//
// Neither of its two witnesses is enough alone. The members bucket keeps zombies after an old restore or
// --force-new-cluster, and 3.5.1 to 3.5.19 store no promotion in it. The confState key is written only when a conf change
// is applied (applyConfChange in server/etcdserver/server.go), so after a restore it still describes the old cluster.
func (v *view) dbAnchor(raft []anchor) (anchor, bool) {
	db := v.db
	plausibleBucket := len(db.bucket.Members) > 0 && !db.bucket.HasClash()
	if !db.whole || db.index == 0 || !plausibleBucket || !v.dbKnowsSelf() {
		return anchor{}, false
	}
	a := anchor{db.index, db.term, db.conf, db.bucket}
	inBucket := db.bucket.ConfState()
	if slices.Equal(db.conf.IDs(), inBucket.IDs()) {
		return a, db.version.AtLeast(5, 0) && len(db.conf.Voters) > 0
	}
	// The bucket's other members may be zombies, or the cluster was restored to a larger one with the same token.
	mayHaveZombies := len(db.bucket.Beyond(db.conf)) > 0
	nearest, found := nearestAnchor(raft, db.index)
	contradicted := found && !nearest.conf.Equal(inBucket)
	a.conf = inBucket
	return a, db.version.AtLeast(6, 0) && len(inBucket.Voters) > 0 && !mayHaveZombies && !contradicted
}

// dbKnowsSelf is false for a db that was copied in from another cluster.
func (v *view) dbKnowsSelf() bool {
	self := v.log.Member
	_, listed := v.db.bucket.Find(self)
	return self == 0 || listed || slices.Contains(v.db.bucket.Removed, self) || v.addsAfter(v.db.index, self)
}

// nearestAnchor returns the last raft snapshot up to an index, or else the first after it.
func nearestAnchor(anchors []anchor, index etcd.Index) (nearest anchor, found bool) {
	for _, a := range anchors {
		if a.index > 0 && (!found || a.index <= index) {
			nearest, found = a, true
		}
	}
	return nearest, found
}
