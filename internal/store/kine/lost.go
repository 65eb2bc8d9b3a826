package kine

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// lostRow is a row that cannot be read, as the indexes describe it.
type lostRow struct {
	id  etcd.Revision
	key mvcc.KeyID
	// deleted is set if it is known to be a tombstone.
	deleted bool
}

// lostAt finds a row among some that are in order, or returns nil.
func lostAt(rows []lostRow, id etcd.Revision) *lostRow {
	if at, found := slices.BinarySearchFunc(rows, id, func(l lostRow, id etcd.Revision) int { return cmp.Compare(l.id, id) }); found {
		return &rows[at]
	}
	return nil
}

// indexEvidence is what the indexes say of the table.
type indexEvidence struct {
	// claims has an item for each entry that the table does not bear out.
	claims []lostRow
	// backed marks the rows that an index bears out. whole counts the indexes that could be read through.
	backed []bool
	whole  int
}

// askIndexes works out what a damaged table has lost. Three indexes hold each row's name and a fourth whether it is a
// tombstone, so they tell a lost version from a lost object, and a bad row from a bad index.
func (t *Table) askIndexes(ctx context.Context, walk *sqlite.Walk) error {
	var holes []Span
	for _, h := range walk.Holes {
		last := etcd.Revision(min(h.Before-1, maxRevision))
		if last == maxRevision && t.Sequence > etcd.Revision(h.After) {
			last = t.Sequence
		}
		holes = append(holes, Span{etcd.Revision(h.After) + 1, last})
	}
	said, err := t.readNames(ctx)
	if err != nil {
		return err
	}
	named := said.elect(holes)
	if err := t.readDeletes(ctx, named); err != nil {
		return err
	}
	t.dropContradicted(said, named)
	if len(holes) > 0 {
		if named, err = t.adoptStrays(ctx, walk, holes, named, said.whole > 0); err != nil {
			return err
		}
	}
	t.lost = named[:0]
	for _, l := range named {
		if name := t.Image.Pool.Key(l.key); isMarker(name) || isFiller(name, l.id) {
			t.own = memory.Append(t.own, l.id)
		} else {
			t.lost = append(t.lost, l)
		}
		t.Sequence = max(t.Sequence, l.id)
	}
	slices.Sort(t.own)
	if said.whole == 0 {
		t.blind = t.stillBlind(holes)
	}
	return nil
}

// rowFor returns the id that an entry of an index ends in, and where the table has that row.
func (t *Table) rowFor(entry *sqlite.Row) (id etcd.Revision, at int, there bool) {
	rows := t.Image.Rows
	id = etcd.Revision(entry.Columns[len(entry.Columns)-1].Int)
	at = mvcc.Search(rows, mvcc.RevKey{Main: id})
	return id, at, at < len(rows) && rows[at].Main == id
}

// readNames holds each entry of the indexes of names against the table.
func (t *Table) readNames(ctx context.Context) (*indexEvidence, error) {
	said := &indexEvidence{backed: memory.Table[bool](len(t.Image.Rows))}
	for _, index := range []string{nameIndex, nameIDIndex, uniqueIndex} {
		walk := &sqlite.Walk{Row: func(entry *sqlite.Row) bool {
			if len(entry.Columns) < 2 {
				return false
			}
			key := t.Image.Pool.Intern(bytesOf(entry.Columns[0]))
			if id, at, there := t.rowFor(entry); there && t.Image.Rows[at].Key == key {
				said.backed[at] = true
			} else if !t.isOwn(id) {
				if index == uniqueIndex && len(entry.Columns) == 3 && isMarker(bytesOf(entry.Columns[0])) && t.Markers == 0 {
					t.Markers, t.Marker = 1, etcd.Revision(entry.Columns[1].Int)
				}
				said.claims = memory.Append(said.claims, lostRow{id: id, key: key})
			}
			return true
		}}
		if err := t.file.Index(ctx, t.roots[index], walk); err != nil {
			return nil, err
		}
		if walk.Damaged == 0 {
			said.whole++
		}
	}
	return said, nil
}

// elect gives each id to the key with the most claims to it, and returns those rows in order. Outside a hole, one claim
// is not enough. It uses the claims up.
func (e *indexEvidence) elect(holes []Span) (named []lostRow) {
	defer memory.Free(e.claims)
	slices.SortFunc(e.claims, func(a, b lostRow) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.key, b.key)) })
	most := 0
	for rest := e.claims; len(rest) > 0; {
		c, votes := rest[0], 1
		for votes < len(rest) && rest[votes] == c {
			votes++
		}
		rest = rest[votes:]
		switch n := len(named); {
		case c.id <= 0 || c.id > maxRevision || votes == 1 && !inSpans(holes, c.id):
		case n == 0 || named[n-1].id != c.id:
			named, most = memory.Append(named, c), votes
		case votes >= most:
			named[n-1], most = c, votes
		}
	}
	return named
}

// readDeletes marks the lost rows that are tombstones, and doubts the table's where the index says otherwise.
func (t *Table) readDeletes(ctx context.Context, named []lostRow) error {
	return t.file.Index(ctx, t.roots[deletedIndex], &sqlite.Walk{Row: func(entry *sqlite.Row) bool {
		c := entry.Columns
		if len(c) != 3 || c[0].Int != c[2].Int {
			return false
		}
		deleted := c[1].Int != 0
		if id, at, there := t.rowFor(entry); !there {
			if l := lostAt(named, id); l != nil {
				l.deleted = deleted
			}
		} else if row := t.Image.Rows[at]; row.Tombstone != deleted {
			t.doubted = memory.Append(t.doubted, row.Key)
		}
		return true
	}})
}

// dropContradicted takes out each row whose id two indexes give to another key, and marks those that no index knows.
func (t *Table) dropContradicted(said *indexEvidence, named []lostRow) {
	n := 0
	for i, row := range t.Image.Rows {
		if lostAt(named, row.Main) != nil {
			continue
		}
		if !said.backed[i] && said.whole > 1 {
			t.doubted = memory.Append(t.doubted, row.Key)
		}
		t.Image.Rows[n], t.prev[n] = row, t.prev[i]
		n++
	}
	t.Image.Rows, t.prev = t.Image.Rows[:n], t.prev[:n]
}

// stray is a row on a leaf whose parent is lost.
type stray struct {
	mvcc.Row
	prev etcd.Revision
}

// adoptStrays takes back the rows whose leaves are whole and whose parent is lost, and returns the named rows that are
// still lost. A row never changes, so any copy of it is right; an index or the freelist must only show that it had not
// been deleted.
func (t *Table) adoptStrays(ctx context.Context, walk *sqlite.Walk, holes []Span, named []lostRow, allNamed bool) ([]lostRow, error) {
	var strays []stray
	freelist, err := walk.Strays(ctx, func(row *sqlite.Row) {
		if r, ok := parse(row); ok && inSpans(holes, r.id) {
			if made, ok := t.rowOf(r, handle(row.At, false)); ok {
				strays = memory.Append(strays, stray{made, r.prev})
			}
		}
	})
	slices.Reverse(strays) // of two copies, the one further on in the file counts
	strays = byID(strays, func(s *stray) etcd.Revision { return s.Main })
	defer memory.Free(strays)
	strays = slices.DeleteFunc(strays, func(s stray) bool {
		if l := lostAt(named, s.Main); l != nil {
			return l.key != s.Key
		}
		// A whole index that lacks the row shows it to be deleted. Without one, only the freelist can tell.
		return allNamed || !freelist
	})
	var found []Span
	adopted := strays[:0]
	for _, s := range strays {
		r := record{id: s.Main, prev: s.prev, name: t.Image.Pool.Key(s.Key), deleted: s.Tombstone}
		if isMarker(r.name) && t.markerID == 0 {
			t.Markers = 0 // the row itself takes over from the index
		}
		if !t.takeOwn(r) {
			adopted = append(adopted, s)
		}
		t.Revision, found = max(t.Revision, r.id), addIDs(found, r.id)
	}
	t.insert(adopted)
	return slices.DeleteFunc(named, func(l lostRow) bool { return inSpans(found, l.id) }), err
}

// insert puts rows in their places. They are in order, and the table has none of their ids.
func (t *Table) insert(strays []stray) {
	from, to := len(t.prev), len(t.prev)+len(strays)
	rows, prev := memory.Grow(t.Image.Rows, len(strays))[:to], memory.Grow(t.prev, len(strays))[:to]
	for _, s := range slices.Backward(strays) {
		for ; from > 0 && rows[from-1].Main > s.Main; from, to = from-1, to-1 {
			rows[to-1], prev[to-1] = rows[from-1], prev[from-1]
		}
		to--
		rows[to], prev[to] = s.Row, s.prev
	}
	t.Image.Rows, t.prev = rows, prev
}

// stillBlind is the parts of the holes whose ids are not all accounted for.
func (t *Table) stillBlind(holes []Span) (blind []Span) {
	own := t.ownSpans()
	for _, hole := range holes {
		if gaps := absent(hole, t.Image.Rows, own); len(gaps) > 0 {
			blind = append(blind, Span{gaps[0].First, gaps[len(gaps)-1].Last})
		}
	}
	return blind
}
