package measure

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// compare measures how two candidates relate, by the most that can be compared.
func (b *Bench) compare(x, y *candidate) evidence.Edge {
	e := evidence.Edge{A: x.ID, B: y.ID, How: evidence.SharedRows}
	ours, theirs := x.stateFor(y), y.stateFor(x)
	e.OfA.Revision, e.OfB.Revision = ours.Revision(), theirs.Revision()
	var diffs []mvcc.Difference
	switch {
	case x.ID.Base == verdict.Partial || y.ID.Base == verdict.Partial:
		// Damage can take any row away, so only two rows in one place show a difference.
		diffs, e.Shared = mvcc.DiffWhere(ours.Rows, theirs.Rows, mvcc.Difference.Clash)
		e.Keys = keysOf(ours, slices.Values(diffs))
	case x.End.Index == y.End.Index && x.onLog() == y.onLog():
		diffs, e.Shared = diffImages(ours, theirs)
		if b.partsExact(x) && b.partsExact(y) {
			e.Parts = mvcc.DifferingParts(ours.BucketDigests(), theirs.BucketDigests())
		}
		e.How, e.Differ = evidence.Replayed, len(e.Parts) > 0 || ours.Revision() != theirs.Revision()
		if len(diffs) > 0 {
			e.Keys = diffKeys(ours, theirs)
		}
	default:
		diffs, e.Shared = diffAcrossGap(ours, theirs)
		e.Keys = keysOf(ours, slices.Values(diffs))
		e.Differ = x.precedes(y) && ours.Revision() > theirs.Revision() || y.precedes(x) && theirs.Revision() > ours.Revision()
	}
	if len(diffs) > 0 {
		e.Differ, e.FirstRevision = true, cmp.Or(diffs[0].A, diffs[0].B).Main
		b.locate(x, &e.Difference)
		if e.FirstIndex == 0 {
			b.locate(y, &e.Difference)
		}
	}
	for _, d := range diffs {
		b.count(d.A, d.B, &e.OfA)
		b.count(d.B, d.A, &e.OfB)
	}
	return e
}

// precedes reports whether the indices say that the state which is compared comes before the other's.
func (c *candidate) precedes(other *candidate) bool {
	if other.origin != nil && other.origin.PastCommit && c.onLog() {
		return true
	}
	return c.onLog() && other.onLog() && c.End.Index < other.End.Index
}

// stateFor returns the state of a candidate that is best held against another.
func (c *candidate) stateFor(other *candidate) *mvcc.Image {
	switch {
	case other.origin != nil && other.origin.PastCommit && c.onLog() && c.committed != nil:
		return c.committed
	case other.ID.Base != verdict.Partial && other.End.Index < c.Start.Index:
		return c.base // which is the nearest to it
	}
	return c.end
}

// partsExact reports whether a candidate's small buckets are those of the index at which it ends.
func (b *Bench) partsExact(c *candidate) bool {
	switch r := c.origin; {
	case r == nil:
		return true
	case c.ID.Base == verdict.Rewound && c.End.Index < r.Index:
		return false
	default:
		return r.Term != 0 || r.logged && c.End.Index == b.log.Last().Index
	}
}

// diffAcrossGap compares two states with unknown entries between them. Whatever those did, every row of the later
// state from up to the earlier one's revision was in the earlier one. The reverse holds until a later compaction.
func diffAcrossGap(a, b *mvcc.Image) (diffs []mvcc.Difference, shared int) {
	level, common := max(a.Compacted(), b.Compacted()), min(a.Revision(), b.Revision())
	ofA, ofB := mvcc.Compact(a.Pool, a.Rows, min(level, a.Revision())), mvcc.Compact(b.Pool, b.Rows, min(level, b.Revision()))
	aIsLater := a.Revision() > b.Revision()
	diffs, shared = mvcc.DiffWhere(mvcc.Through(ofA, common), mvcc.Through(ofB, common), func(d mvcc.Difference) bool {
		return level <= common || aIsLater && d.A != nil || !aIsLater && d.B != nil
	})
	if len(diffs) == 0 { // a difference points into them
		mvcc.Discard(ofA, a.Rows)
		mvcc.Discard(ofB, b.Rows)
	}
	return diffs, shared
}

// count adds a row that the other side lacks to its own side. other is the row in the same place there, or nil.
func (b *Bench) count(row, other *mvcc.Row, side *evidence.Side) {
	if row == nil {
		return
	}
	alike := other != nil && other.Size == row.Size && (other.Key == row.Key || other.ValueSum == row.ValueSum)
	switch {
	case b.writes.logged(*row):
		side.Logged++
	case alike && b.writes.logged(*other):
		side.Rotten++
	case b.writes.touches(*row) && (other == nil || b.writes.logged(*other)):
		side.Unlogged++
	default:
		side.Unlogged++
		side.Untouched++
	}
}
