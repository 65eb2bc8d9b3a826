package mvcc

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// When a disk loses the write of a page, the page keeps what it held some commits ago. That has the right page number and
// is well formed, so it can pass for any part of the tree. It shows only in which rows the tree then has.

// unswept yields the positions of the rows that the last finished compaction should have removed.
func (im *Image) unswept(yield func(int) bool) {
	finished := im.Finished()
	old := Through(im.Rows, finished)
	isLast := newest(im.Pool, old)
	defer memory.Free(isLast)
	for i, kept := range isLast {
		if old[i].Tombstone {
			kept = old[i].Main == finished
		}
		if !kept && !yield(i) {
			return
		}
	}
}

// dropUnswept makes a hole of each leaf that holds a row which the last finished compaction removed. Such a leaf is older
// than that compaction, so it may also hold deleted keys, and lack rows that have since moved in from its neighbour.
func (db *DB) dropUnswept() {
	var stale []Hole
	for i := range db.unswept {
		if db.Rows[i].Dropped {
			continue
		}
		from, to := db.leafAround(i)
		for at := from; at < to; at++ {
			if at == i {
				db.distrust(db.Rows[at], Unswept)
			} else {
				db.distrust(db.Rows[at], "")
			}
			db.Rows[at].Dropped = true
		}
		stale = append(stale, Hole{db.gapAt(from).After, db.gapAt(to).Before})
	}
	if len(stale) > 0 {
		db.Rows = slices.DeleteFunc(db.Rows, func(row Row) bool { return row.Dropped })
		db.addHoles(stale)
	}
}

// leafAround returns the positions of the rows that share a leaf with the one at i. They lie back to back in the file.
func (db *DB) leafAround(i int) (from, to int) {
	adjoins := func(at int) bool {
		before, row := db.Rows[at-1], db.Rows[at]
		return before.offset+int64(before.Size)+int64(row.keyLen()) == row.offset
	}
	from, to = i, i+1
	for from > 0 && adjoins(from) {
		from--
	}
	for to < len(db.Rows) && adjoins(to) {
		to++
	}
	return from, to
}

// EndsEarly reports whether the last row lies below the compact revision. In a sound db that happens only when the last
// revision was a delete, and an etcd before 3.4.34 or 3.5.16 compacted it away.
func (db *DB) EndsEarly() bool { return db.lastRevKey().Main < db.Compacted() }

func (db *DB) lastRevKey() RevKey { return db.gapAt(len(db.Rows)).After }

// MarkMissing makes a hole for each of some rows, in order, that the log shows the db must have. Salvage puts them in.
func (db *DB) MarkMissing(rows []Row) {
	db.logged = rows
	db.addHoles(xslices.Map(rows, func(row Row) Hole { return db.gapAt(Search(db.Rows, row.RevKey())) }))
}

// FindLost reads every page of the file for rows that the tree must have and lacks, and makes holes where they belong.
// Most rows outside the tree were removed by a compaction, so each needs a proof that it was not. live is one more such
// proof: it reports whether a row is known to be its key's current one.
func (db *DB) FindLost(ctx context.Context, live func(Row) bool) error {
	if len(db.Rows) == 0 && !db.Whole() {
		return nil
	}
	s := newSearch(db, live)
	defer func() { memory.Free(s.first); memory.Free(s.last) }()
	err := db.file.Carve(ctx, func(_ bolt.PageID, leaf bool, items []bolt.Item) {
		s.checkEdges(items)
		if leaf {
			s.checkLeaf(items)
		}
	})
	if err != nil {
		return err
	}
	// Every version of a tree starts at the first row, and every version since the compaction was asked for reaches its
	// revision. A tree that fails either is some other page's, and even the rows that it has may be out of date.
	if s.gaps[0] || s.gaps[len(db.Rows)] && db.EndsEarly() {
		db.Rows, db.Suspect, db.Holes = nil, nil, []Hole{{Before: End}}
		db.Damage = append(db.Damage, db.file.Damage(db.keyRoot, KeyBucket, bolt.Stale))
		return nil
	}
	var holes []Hole
	for at := range s.gaps {
		holes = append(holes, db.gapAt(at))
	}
	db.addHoles(holes)
	return nil
}

// search is the state of FindLost.
type search struct {
	db   *DB
	live func(Row) bool
	// first and last are the positions, plus one, of each key's rows in the tree.
	first, last []int32
	// gaps holds the positions before which rows are lost.
	gaps            map[int]bool
	skipsToFirstRow bool
}

func newSearch(db *DB, live func(Row) bool) *search {
	s := &search{db: db, live: live, gaps: map[int]bool{}}
	s.first, s.last = memory.Table[int32](db.Pool.Len()), memory.Table[int32](db.Pool.Len())
	s.skipsToFirstRow = len(db.Rows) > 0 &&
		slices.ContainsFunc(db.BadRows, func(b BadRow) bool { return b.Kind == Skipped && b.Offset == db.Rows[0].offset })
	for i := range db.Rows {
		row := &db.Rows[i]
		s.last[row.Key] = int32(i + 1)
		if s.first[row.Key] == 0 {
			s.first[row.Key] = int32(i + 1)
		}
	}
	return s
}

// find returns where a place belongs among the tree's rows, and whether a row is there.
func (s *search) find(p RevKey) (at int, found bool) {
	at = Search(s.db.Rows, p)
	return at, at < len(s.db.Rows) && s.db.Rows[at].RevKey() == p
}

// checkEdges looks at a leaf or branch that was written after the tree's revision. Rows never come back, so the older
// ones that it names were there at that revision too. Only the tree's two ends are judged this way: in between, a
// damaged tree may have pages that are newer still.
func (s *search) checkEdges(items []bolt.Item) {
	revision := s.db.Revision()
	if p, ok := revKeyOf(items[len(items)-1]); !ok || p.Main <= revision {
		return
	}
	for _, item := range items {
		p, ok := revKeyOf(item)
		if !ok || p.Main > revision {
			return
		}
		at, found := s.find(p)
		if atEdge := at == 0 || at == len(s.db.Rows); atEdge && !found && !InHoles(s.db.Holes, p) {
			s.gaps[at] = true
		}
	}
}

func revKeyOf(item bolt.Item) (RevKey, bool) {
	if len(item.Key) < revisionLen || len(item.Key) > tombstoneLen || item.Key[8] != '_' {
		return RevKey{}, false
	}
	p := DecodeRevKey(item.Key)
	return p, p.Main > 0
}

// checkLeaf looks at a leaf of which the tree has no row. One that shares rows with the tree is an earlier version of a
// page in it.
func (s *search) checkLeaf(items []bolt.Item) {
	for _, item := range items {
		p, ok := revKeyOf(item)
		if _, found := s.find(p); found || !ok {
			return
		}
	}
	for _, item := range items {
		row, name, flaw := s.db.row(item)
		at, _ := s.find(row.RevKey())
		if flaw != "" || s.gaps[at] {
			continue
		}
		row.Key = s.db.Pool.Intern(name)
		// With no damaged page to hide them, rows that no compaction has reached cannot lie before the tree's first.
		beforeFirst := at == 0 && len(s.db.Rows) > 0
		cutOff := beforeFirst && len(s.db.Damage) == 0 && s.skipsToFirstRow && row.Main > s.db.Compacted()
		if cutOff || !InHoles(s.db.Holes, row.RevKey()) && s.needed(row) {
			s.gaps[at] = true
		}
	}
}

// needed reports whether no compaction can have removed a row.
func (s *search) needed(row Row) bool {
	db, compacted := s.db, s.db.Compacted()
	switch {
	case row.Tombstone:
		return false
	case row.Main == compacted && db.EndsEarly():
		return true
	case int(row.Key) >= len(s.first) || s.first[row.Key] == 0:
		return s.live(row)
	}
	first, last := db.Rows[s.first[row.Key]-1], db.Rows[s.last[row.Key]-1]
	if first.Main > compacted && first.Create == row.Create && first.Version == row.Version+1 {
		return true // it was the key's value at the compact revision
	}
	return last.Main < row.Main && last.ValueSum != row.ValueSum && s.live(row)
}
