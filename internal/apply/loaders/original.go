package loaders

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// original is what the files of the member that is being replaced say of its cluster. The planner works the same out
// with code of its own, so that a slip there is not repeated here.
type original struct {
	log     *wal.Log
	changes []wal.ConfChange
	// snapshots are the points at which raft's view is on record, oldest first.
	snapshots []view
	// db is the db's list of members, if it could be read.
	db *view
	// dbIsAuthority is set from 3.6. Before that the db's list can be stale, and etcd does not go by it.
	dbIsAuthority bool
}

// view is the members at one index.
type view struct {
	index   etcd.Index
	members map[etcd.ID]peer
	removed []etcd.ID
}

type peer struct {
	// urls is nil where only a ConfState names the member.
	urls    []string
	learner bool
	// unsure marks a member that was logged, and that etcd may have turned away: for a peer URL that is not on record,
	// or as one learner too many, since that limit is a flag.
	unsure bool
}

func newView(index etcd.Index, state etcd.ConfState, details etcd.Membership) view {
	v := view{index: index, members: map[etcd.ID]peer{}, removed: details.Removed}
	for _, id := range slices.Concat(state.Voters, state.Learners) {
		member, _ := details.Find(id)
		v.members[id] = peer{urls: member.PeerURLs, learner: slices.Contains(state.Learners, id)}
	}
	return v
}

func readOriginal(files *source.Contents) (*original, error) {
	o := &original{log: cmp.Or(files.Log, &wal.Log{})}
	reader := o.log.Reader()
	for _, e := range o.log.Entries {
		if e.Op != wal.OpConfChange {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return nil, err
		}
		o.changes = append(o.changes, wal.DecodeConfChange(e.Index, payload))
	}
	if o.log.First() == 1 {
		o.snapshots = append(o.snapshots, view{})
	}
	for _, record := range o.log.SnapshotRecords {
		if record.Index <= o.log.State.Commit && len(record.ConfState.Voters) > 0 { // it has none before 3.5
			o.snapshots = append(o.snapshots, newView(record.Index, record.ConfState, etcd.Membership{}))
		}
	}
	for _, file := range files.Snaps {
		if file.Damage == "" && len(file.ConfState.Voters) > 0 && o.owns(file) {
			store, _ := file.Store.Contents() // the ConfState stands without it
			o.snapshots = append(o.snapshots, newView(file.Index, file.ConfState, store.Membership))
		}
	}
	// At one index the .snap file, which knows the URLs, comes after the WAL's record and so is preferred.
	slices.SortStableFunc(o.snapshots, func(a, b view) int { return cmp.Compare(a.index, b.index) })
	if db := files.DB; db != nil && db.DB != nil && len(db.Lost) == 0 && len(db.Membership().Members) > 0 {
		members := db.Membership()
		o.db, o.dbIsAuthority = new(newView(db.Index(), members.ConfState(), members)), db.ClusterVersion().AtLeast(6, 0)
	}
	return o, nil
}

// owns tells the member's own .snap files from any that an earlier cluster left behind.
func (o *original) owns(file source.SnapFile) bool {
	if e, ok := o.log.At(file.Index); ok && e.Term == file.Term {
		return true
	}
	recorded := slices.ContainsFunc(o.log.SnapshotRecords, func(k wal.SnapshotRecord) bool {
		return k.Index == file.Index && k.Term == file.Term
	})
	recordMayBeLost := len(o.log.Damage) > 0 || len(o.log.Entries) == 0
	return recorded || recordMayBeLost
}

// newestSnapshot returns the last snapshot at or below an index.
func (o *original) newestSnapshot(limit etcd.Index) (view, bool) {
	for _, v := range slices.Backward(o.snapshots) {
		if v.index <= limit {
			return v, true
		}
	}
	return view{}, false
}

func (o *original) holdsAll(after, through etcd.Index) bool {
	return through <= after || len(o.log.Between(after, through)) == int(through-after)
}

// membersAt is raft's view at an index. It is known only if the log is unbroken from a snapshot to there.
func (o *original) membersAt(index etcd.Index) (_ view, known bool) {
	base, ok := o.newestSnapshot(index)
	if !ok || !o.holdsAll(base.index, index) {
		return view{}, false
	}
	return o.advance(base, index), true
}

// peersOf is the other members at the last point that self knew to be committed.
func (o *original) peersOf(self etcd.ID) view {
	committed := o.log.State.Commit
	if o.db != nil {
		committed = max(committed, o.db.index) // the commit index on disk lags
	}
	base, ok := o.newestSnapshot(math.MaxUint64)
	dbSawMore := o.db != nil && !o.holdsAll(base.index, o.db.index)
	if o.db != nil && (!ok || dbSawMore && o.dbIsAuthority) {
		base = *o.db
	}
	peers := o.advance(base, committed)
	maps.DeleteFunc(peers.members, func(id etcd.ID, p peer) bool {
		removedInGap := dbSawMore && slices.Contains(o.db.removed, id)
		return id == self || p.unsure || removedInGap
	})
	return peers
}

// advance applies the log's conf changes through an index.
func (o *original) advance(from view, through etcd.Index) view {
	v := view{index: through, members: map[etcd.ID]peer{}, removed: slices.Clone(from.removed)}
	maps.Copy(v.members, from.members)
	for _, cc := range o.changes {
		if cc.Index > from.index && cc.Index <= through {
			v.apply(cc, o.dbHas(cc.Member.ID))
		}
	}
	return v
}

func (o *original) dbHas(id etcd.ID) bool {
	if o.db == nil {
		return false
	}
	_, found := o.db.members[id]
	return found
}

// apply leaves out a change that etcd logs and then turns away (ValidateConfigurationChange in
// server/etcdserver/api/membership/cluster.go). admitted says that other evidence shows it to have been let in.
func (v *view) apply(cc wal.ConfChange, admitted bool) {
	id := cc.Member.ID
	member, exists := v.members[id]
	taken, mayBeTaken := v.usesURL(cc.Member)
	switch {
	case cc.Change == wal.AddMember && !exists && !taken && !slices.Contains(v.removed, id):
		mayBeRefused := mayBeTaken || cc.Member.Learner && v.hasLearner()
		v.members[id] = peer{urls: cc.Member.PeerURLs, learner: cc.Member.Learner, unsure: mayBeRefused && !admitted}
	case cc.Change == wal.RemoveMember && exists:
		delete(v.members, id)
		v.removed = append(v.removed, id)
	case cc.Change == wal.PromoteMember && exists:
		// The leader proposes this only for a learner that has caught up.
		v.members[id] = peer{urls: member.urls}
	case cc.Change == wal.UpdateMember && exists && !taken:
		member.urls = cc.Member.PeerURLs
		if mayBeTaken {
			member.urls = nil
		}
		v.members[id] = member
	}
}

func (v *view) hasLearner() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(v.members)), func(p peer) bool { return p.learner })
}

// usesURL tells whether another member has, or may have, one of a newcomer's peer URLs.
func (v *view) usesURL(newcomer etcd.Member) (surely, maybe bool) {
	for id, other := range v.members {
		clash := slices.ContainsFunc(other.urls, func(url string) bool { return slices.Contains(newcomer.PeerURLs, url) })
		switch {
		case id == newcomer.ID:
		case clash && !other.unsure:
			return true, true
		case clash || other.urls == nil:
			maybe = true
		}
	}
	return false, maybe
}

// voters lists, in ID order, those that are voters for certain.
func (v *view) voters() []etcd.ID {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.members)), func(id etcd.ID) bool {
		return v.members[id].learner || v.members[id].unsure
	})
}

// allows reports whether these, in ID order, can be the voters.
func (v *view) allows(voters []etcd.ID) bool {
	certain := slices.DeleteFunc(slices.Clone(voters), func(id etcd.ID) bool { return v.members[id].unsure && !v.members[id].learner })
	return slices.Equal(certain, v.voters())
}
