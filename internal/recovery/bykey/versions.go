package bykey

import (
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// version is the newest state of one key that has been found so far. The zero value knows nothing of the key.
type version struct {
	// Row has its numbers. It is the stored row itself if no step made the version.
	mvcc.Row
	present bool
	// madeBy is the step that put or deleted the key, or nil.
	madeBy *step
	// value says where the value is, which for a put that keeps it is not in madeBy.
	value valueAt
	// since is the last entry that the version takes account of.
	since etcd.Index
	// asOf is the revision through which a db shows that the row stood.
	asOf etcd.Revision
	// floor is the least that its mod revision can be.
	floor etcd.Revision
	// counted is set if its create revision and version are its own, and not worked out from an earlier one.
	counted bool
	// inDB is set if any db has a version of the key.
	inDB  bool
	doubt doubt
}

// valueAt is a stored row, or else write nth of the entry at index.
type valueAt struct {
	row   *mvcc.Row
	index etcd.Index
	nth   int
}

// doubt is what a version rests on, besides the revisions that nothing accounts for.
type doubt uint8

const (
	noDoubt doubt = iota
	// maybeStalePage: the row is in a hole below the compact revision, where its tombstone would have left no trace.
	maybeStalePage
	// guessedPut: a put on the key was neither shown to have happened nor to have failed.
	guessedPut
	// guessedDelete: the same holds of a delete.
	guessedDelete
	// unlikely: the row is on stale pages only, in a db that has lost no leaf.
	unlikely
	// removed: a compaction has removed the row, so the key had been changed or deleted by then.
	removed
)

// newestRows gives each key the newest version that a db holds, through a revision.
func (p *Past) newestRows(through etcd.Revision) []version {
	versions := make([]version, p.pool.Len())
	fates := make([][]mvcc.Fate, len(p.Damaged))
	for n, d := range p.Damaged {
		fates[n] = d.Judge(p.rows)
	}
	wholeRevision := p.Whole.Revision()
	for i := range slices.Backward(mvcc.Through(p.rows, through)) {
		row := &p.rows[i]
		inWhole := row.Main <= wholeRevision
		if row.Bump() || versions[row.Key].inDB || inWhole && !mvcc.Holds(p.Whole.Rows, row.RevKey()) || !inWhole && p.logDenies(*row) {
			continue
		}
		v := version{Row: *row, present: !row.Tombstone, value: valueAt{row: row}, floor: row.Main, counted: true, inDB: true}
		v.since, v.asOf = p.WholeIndex, wholeRevision
		if !inWhole {
			v.since, v.asOf = max(v.since, p.lastEntryIn(*row)), row.Main
		}
		for n, d := range p.Damaged {
			if d.Revision() > wholeRevision {
				p.holdTo(d, fates[n][i], &v)
			}
		}
		versions[row.Key] = v
	}
	return versions
}

// holdTo adds what one damaged db shows of a version.
func (p *Past) holdTo(d Damaged, fate mvcc.Fate, v *version) {
	if d.InTree(v.Row) {
		v.asOf = max(v.asOf, d.standsThrough(v.Row))
		v.since = max(v.since, p.indexAt(v.asOf))
		return
	}
	// The log would show what has become of a row that it reaches back to.
	compactedSince := p.covered.from(v.asOf) < d.Compacted()
	switch {
	case v.Tombstone:
	case fate == mvcc.Dead:
		v.doubt = max(v.doubt, removed)
	case !compactedSince:
	case fate == mvcc.OnStaleLeaf && !d.LeavesLost:
		v.doubt = max(v.doubt, unlikely)
	case fate != mvcc.OnCleanLeaf || d.LeavesLost:
		v.doubt = max(v.doubt, maybeStalePage)
	}
}

// mayHaveMade reports whether a step can be the one that made a row.
func (st step) mayHaveMade(row mvcc.Row) bool {
	comparesLater := st.Form == solve.Swap && st.Compare >= row.Main
	if st.Fate == solve.Failed || row.Main < st.Lo || row.Main > st.Hi || comparesLater {
		return false
	}
	return slices.ContainsFunc(st.Writes, func(w solve.Attempt) bool {
		return w.Key == row.Key && w.Remove == row.Tombstone && (w.Remove || w.Inherits || w.Sum == row.ValueSum)
	})
}

// maker returns the last step that can have made a row, or nil.
func (p *Past) maker(row mvcc.Row) *step {
	for _, i := range slices.Backward(p.onKey[row.Key]) {
		if p.steps[i].Hi < row.Main {
			break
		}
		if p.steps[i].mayHaveMade(row) {
			return &p.steps[i]
		}
	}
	return nil
}

// logDenies reports whether the log made a put's revision, and no entry there can have made this row. Its bytes have
// then changed on disk, and the entry has the true ones.
func (p *Past) logDenies(row mvcc.Row) bool {
	inLog := slices.ContainsFunc(p.stretches, func(s solve.Stretch) bool { return s.Start().Hi < row.Main && row.Main <= s.End().Lo })
	return inLog && !row.Tombstone && p.maker(row) == nil
}

// lastEntryIn returns the last entry that came no later than a row of a damaged db.
func (p *Past) lastEntryIn(row mvcc.Row) etcd.Index {
	since := p.indexAt(row.Main)
	if st := p.maker(row); st != nil {
		return max(since, st.Index)
	}
	// No entry made it, so it is from before a stretch or from after. A db that has come further speaks for the second.
	for _, s := range p.stretches {
		dbIsPast := slices.ContainsFunc(p.Damaged, func(d Damaged) bool { return d.At > s.Indices.Last && d.InTree(row) })
		if row.Main > s.End().Lo && (dbIsPast || row.Main > s.Start().Hi && !row.Tombstone) {
			since = max(since, s.Indices.Last)
		}
	}
	return since
}

// compactedAway reports whether a damaged db has applied the step that made a version, and has no hole where its row
// would be. Something that the log does not show has then replaced or deleted it.
func (p *Past) compactedAway(v *version) bool {
	st := v.madeBy
	return slices.ContainsFunc(p.Damaged, func(d Damaged) bool {
		next := sort.Search(len(d.Holes), func(i int) bool { return st.Lo <= d.Holes[i].Before.Main })
		inHole := next < len(d.Holes) && d.Holes[next].After.Main <= st.Hi
		return st.Index <= d.At && st.Hi <= d.Finished() && !inHole
	})
}
