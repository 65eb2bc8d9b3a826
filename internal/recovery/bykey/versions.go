package bykey

import (
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// version is the newest state of one key that has been found so far. The zero value knows nothing of the key.
type version struct {
	Main, Create   etcd.Revision
	Version, Lease int64
	// since is the last entry that the version takes account of.
	since etcd.Index
	// asOf is the revision through which a db shows that the row stood.
	asOf etcd.Revision
	// floor is the least that its mod revision can be.
	floor etcd.Revision
	// value says where the value is, which for a put that keeps it is not in madeBy.
	value valueAt
	// madeBy is the step that put or deleted the key. If there is none, the version is the row that has its value.
	madeBy  stepID
	Sub     int32
	present bool
	// counted is set if its create revision and version are its own, and not worked out from an earlier one.
	counted bool
	// inDB is set if any db has a version of the key.
	inDB  bool
	doubt doubt
}

// valueAt is a step's write. With no step, it is the nth of the sources' rows.
type valueAt write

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
	versions := memory.Table[version](p.pool.Len())
	for n := range p.Damaged {
		if d := &p.Damaged[n]; d.revision > p.wholeRevision && d.fates == nil {
			d.fates = d.Judge(p.rows)
		}
	}
	whole, trees, inTree := descent(p.Whole.Rows), make([]descent, len(p.Damaged)), make([]bool, len(p.Damaged))
	for n := range trees {
		trees[n] = p.Damaged[n].Tree
	}
	for i := range slices.Backward(mvcc.Through(p.rows, through)) {
		row := &p.rows[i]
		inWhole := row.Main <= p.wholeRevision
		if row.Bump() || versions[row.Key].inDB || inWhole && !whole.holds(row) {
			continue
		}
		// furthest is the last entry that a db with the row in its tree has applied.
		var furthest etcd.Index
		for n := range trees {
			if inTree[n] = trees[n].holds(row); inTree[n] {
				furthest = max(furthest, p.Damaged[n].At)
			}
		}
		v := version{
			Main: row.Main, Sub: row.Sub, Create: row.Create, Version: row.Version, Lease: row.Lease, present: !row.Tombstone,
			value: valueAt{nth: uint32(i)}, floor: row.Main, counted: true, inDB: true, since: p.WholeIndex, asOf: p.wholeRevision,
		}
		if !inWhole {
			maker := p.maker(row)
			if maker == 0 && p.logMade(row) {
				continue // its bytes have changed on disk, and the entry has the true ones
			}
			v.since, v.asOf = max(v.since, p.lastEntryIn(row, maker, furthest)), row.Main
		}
		for n := range p.Damaged {
			if d := &p.Damaged[n]; d.revision > p.wholeRevision {
				p.holdTo(d, i, inTree[n], &v)
			}
		}
		versions[row.Key] = v
	}
	return versions
}

// descent is some rows, for a search from the last to the first.
type descent []mvcc.Row

// holds reports whether there is a row in the place of another, which must not be after the one before.
func (d *descent) holds(row *mvcc.Row) bool {
	for rows := *d; len(rows) > 0; rows = *d {
		if order := rows[len(rows)-1].RevKey().Compare(row.RevKey()); order <= 0 {
			return order == 0
		}
		*d = rows[:len(rows)-1]
	}
	return false
}

// holdTo adds what one damaged db shows of a version, which is the row at a position.
func (p *Past) holdTo(d *Damaged, position int, inTree bool, v *version) {
	row, fate := &p.rows[position], d.fates[position]
	if inTree {
		v.asOf = max(v.asOf, d.standsThrough(row))
		v.since = max(v.since, p.indexAt(v.asOf))
		return
	}
	// The log would show what has become of a row that it reaches back to.
	compactedSince := p.covered.from(v.asOf) < d.compacted
	switch {
	case row.Tombstone:
	case fate == mvcc.Dead:
		v.doubt = max(v.doubt, removed)
	case !compactedSince:
	case fate == mvcc.OnStaleLeaf && !d.LeavesLost:
		v.doubt = max(v.doubt, unlikely)
	case fate != mvcc.OnCleanLeaf || d.LeavesLost:
		v.doubt = max(v.doubt, maybeStalePage)
	}
}

// logMade reports whether a row is a put at a revision that the log made.
func (p *Past) logMade(row *mvcc.Row) bool {
	return !row.Tombstone && p.logged.from(row.Main-1) >= row.Main
}

// lastEntryIn returns the last entry that came no later than a row of a damaged db. maker is the row's, or 0.
func (p *Past) lastEntryIn(row *mvcc.Row, maker stepID, furthest etcd.Index) etcd.Index {
	since := p.indexAt(row.Main)
	if maker != 0 {
		return max(since, p.steps[maker].Index)
	}
	// No entry made it, so it is from before a stretch or from after. A db that has come further speaks for the second.
	earlier := sort.Search(len(p.stretches), func(i int) bool {
		s := &p.stretches[i]
		return row.Main <= s.End().Lo || furthest <= s.Indices.Last && (row.Main <= s.Start().Hi || row.Tombstone)
	})
	if earlier > 0 {
		since = max(since, p.stretches[earlier-1].Indices.Last)
	}
	return since
}

// compactedAway reports whether a damaged db has applied the step that made a version, and has no hole where its row
// would be. Something that the log does not show has then replaced or deleted it.
func (p *Past) compactedAway(v *version) bool {
	st := &p.steps[v.madeBy]
	return slices.ContainsFunc(p.Damaged, func(d Damaged) bool {
		next := sort.Search(len(d.Holes), func(i int) bool { return st.Lo <= d.Holes[i].Before.Main })
		inHole := next < len(d.Holes) && d.Holes[next].After.Main <= st.Hi
		return st.Index <= d.At && st.Hi <= d.finished && !inHole
	})
}
