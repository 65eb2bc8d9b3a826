package measure

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// anchor returns the earliest tie that a db can be wound back to: a firm one if there is any. The db must hold every row
// since then, nothing before it may be wrong or lost, and auth and alarms must be known there.
func (x *writeIndex) anchor(im *mvcc.Image, holes []mvcc.Hole, a *audit) (anchor tie, found bool) {
	compacted := im.Compacted()
	for _, mustBeFirm := range []bool{true, false} {
		at := slices.IndexFunc(a.ties, func(t tie) bool {
			return (t.firm || !mustBeFirm) && t.revision >= compacted && a.open.holds(t.index)
		})
		if at >= 0 && x.soundUpTo(a.ties[at], holes, a) {
			return a.ties[at], true
		}
	}
	return tie{}, false
}

// soundUpTo reports whether a db's flaws and holes are all after a tie.
func (x *writeIndex) soundUpTo(t tie, holes []mvcc.Hole, a *audit) bool {
	if len(a.missing) > 0 && a.missing[0].index <= t.index || len(a.strays) > 0 && a.strays[0].row.Main <= t.revision {
		return false
	}
	if len(holes) == 0 {
		return true
	}
	// A hole that starts in the tie's own revision may hide more of that revision.
	after := holes[0].After.Main
	return after > t.revision || after == t.revision && len(x.between(t.index-1, t.index)) == 1
}

// countBack moves a state's place in the log back over the puts that cannot have failed, each of which made one revision.
// It serves where values repeat, so that no row has an only writer.
func (au auditor) countBack(im *mvcc.Image, open openStretch, from tie) tie {
	for _, e := range slices.Backward(au.log.Between(open.run.First, from.index)) {
		if from.revision <= im.Compacted() || !open.holds(e.Index-1) {
			break
		}
		if e.Op.Writes() {
			writes, rows := au.between(e.Index-1, e.Index), mvcc.Through(im.Rows, from.revision)
			if len(writes) != 1 || writes[0].remove || !open.certain(&writes[0]) || len(rows) == 0 {
				break
			}
			if last := rows[len(rows)-1]; last.Main != from.revision || last.Key != writes[0].key || last.ValueSum != writes[0].sum {
				break
			}
			from.revision--
		}
		from.index = e.Index - 1
	}
	return from
}

// unknownTTL is the life, in seconds, of a lease that a rewind puts back and whose grant the log no longer holds. It
// matters only to a result that stops before the log revokes that lease again.
const unknownTTL = 3600

// rewind makes the db as it was just after an anchor, or returns nil if that cannot be known. The key bucket keeps its
// history back to the compact revision. Leases keep none, so they are put back from a run of the log.
func (x *writeIndex) rewind(im *mvcc.Image, anchor tie, holes bool, run etcd.Span) *mvcc.Image {
	past := im.Clone()
	past.Rows = mvcc.Through(im.Rows, anchor.revision)
	delete(past.Buckets, mvcc.AlarmBucket)
	used := map[int64]bool{}
	for _, row := range im.Rows[len(past.Rows):] {
		if row.Lease != 0 {
			used[row.Lease] = true
		}
	}
	// A revoke does not show that its lease was there, since it may be a repeat. The lease's rows do, or the log before it.
	before, seen, unknownUntil := map[int64]event{}, map[int64]bool{}, map[int64]etcd.Index{}
	ttlOf := func(lease int64) int64 {
		if grant := before[lease]; grant.op == wal.OpGrant {
			return grant.ttl
		}
		return unknownTTL
	}
	for _, ev := range x.events {
		onLease := ev.op == wal.OpGrant || ev.op == wal.OpRevoke
		if ev.index < run.First || ev.index > run.Last || !onLease || seen[ev.lease] {
			continue
		}
		if ev.index <= anchor.index {
			before[ev.lease] = ev
			continue
		}
		seen[ev.lease] = true
		switch last, known := before[ev.lease]; {
		case ev.op == wal.OpGrant:
			past.Forget(ev.lease)
		case past.HasLease(ev.lease):
		case used[ev.lease] || holes && last.op == wal.OpGrant:
			past.Grant(ev.lease, ttlOf(ev.lease))
		case holes && (!known || im.AuthEnabled()):
			unknownUntil[ev.lease] = ev.index
		}
	}
	live := mvcc.CurrentOf(x.pool, past.Rows)
	defer live.Free()
	for row := range live.All {
		if row.Lease != 0 && seen[row.Lease] && !past.HasLease(row.Lease) {
			past.Grant(row.Lease, ttlOf(row.Lease))
		}
	}
	// Whether a put under such a lease was carried out may show only in a hole.
	undecided := func(w write) bool { return w.index < unknownUntil[w.lease] && !past.HasLease(w.lease) }
	if len(unknownUntil) > 0 && slices.ContainsFunc(x.between(anchor.index, run.Last), undecided) {
		return nil
	}
	return past
}
