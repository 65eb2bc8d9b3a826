package kine

import (
	"cmp"
	"context"
	"maps"
	"slices"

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

// claim is an index's word that an id is a key's.
type claim struct {
	id  etcd.Revision
	key mvcc.KeyID
}

// indexEvidence is what the indexes say of the table.
type indexEvidence struct {
	// votes counts the indexes behind each claim that the table does not bear out.
	votes map[claim]int
	// backed counts, for each row, the indexes that bear it out. whole counts the indexes that could be read through.
	backed  []uint8
	whole   int
	deleted map[etcd.Revision]bool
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
	said, err := t.readIndexes(ctx)
	if err != nil {
		return err
	}
	named := map[etcd.Revision]mvcc.KeyID{}
	for _, c := range slices.SortedFunc(maps.Keys(said.votes), func(a, b claim) int {
		return cmp.Or(cmp.Compare(said.votes[a], said.votes[b]), cmp.Compare(a.key, b.key))
	}) {
		if c.id > 0 && c.id <= maxRevision && (said.votes[c] > 1 || inSpans(holes, c.id)) {
			named[c.id] = c.key
		}
	}
	t.dropContradicted(said, named)
	if len(holes) > 0 {
		if err := t.adoptStrays(ctx, walk, holes, named, said.whole > 0); err != nil {
			return err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(named)) {
		if name := t.Image.Pool.Key(named[id]); isMarker(name) || isFiller(name, id) {
			t.own = append(t.own, id)
		} else {
			t.lost = append(t.lost, lostRow{id, named[id], said.deleted[id]})
		}
		t.Sequence = max(t.Sequence, id)
	}
	slices.Sort(t.own)
	if said.whole == 0 {
		t.blind = t.stillBlind(holes)
	}
	return nil
}

// readIndexes holds each entry of the indexes against the table.
func (t *Table) readIndexes(ctx context.Context) (*indexEvidence, error) {
	rows := t.Image.Rows
	said := &indexEvidence{votes: map[claim]int{}, backed: make([]uint8, len(rows)), deleted: map[etcd.Revision]bool{}}
	find := func(entry *sqlite.Row) (id etcd.Revision, at int, there bool) {
		id = etcd.Revision(entry.Columns[len(entry.Columns)-1].Int)
		at = mvcc.Search(rows, mvcc.RevKey{Main: id})
		return id, at, at < len(rows) && rows[at].Main == id
	}
	for _, index := range []string{nameIndex, nameIDIndex, uniqueIndex} {
		walk := &sqlite.Walk{Row: func(entry *sqlite.Row) bool {
			if len(entry.Columns) < 2 {
				return false
			}
			key := t.Image.Pool.Intern(bytesOf(entry.Columns[0]))
			if id, at, there := find(entry); there && rows[at].Key == key {
				said.backed[at]++
			} else if !t.isOwn(id) {
				if index == uniqueIndex && len(entry.Columns) == 3 && isMarker(bytesOf(entry.Columns[0])) && t.Markers == 0 {
					t.Markers, t.Marker = 1, etcd.Revision(entry.Columns[1].Int)
				}
				said.votes[claim{id, key}]++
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
	return said, t.file.Index(ctx, t.roots[deletedIndex], &sqlite.Walk{Row: func(entry *sqlite.Row) bool {
		c := entry.Columns
		if len(c) != 3 || c[0].Int != c[2].Int {
			return false
		}
		if id, at, there := find(entry); !there {
			said.deleted[id] = c[1].Int != 0
		} else if rows[at].Tombstone != (c[1].Int != 0) {
			t.doubted = append(t.doubted, rows[at])
		}
		return true
	}})
}

// dropContradicted takes out each row whose id two indexes give to another key, and marks those that no index knows.
func (t *Table) dropContradicted(said *indexEvidence, named map[etcd.Revision]mvcc.KeyID) {
	n := 0
	for i, row := range t.Image.Rows {
		if _, taken := named[row.Main]; taken {
			continue
		}
		if said.backed[i] == 0 && said.whole > 1 {
			t.doubted = append(t.doubted, row)
		}
		t.Image.Rows[n], t.prev[n] = row, t.prev[i]
		n++
	}
	t.Image.Rows, t.prev = t.Image.Rows[:n], t.prev[:n]
}

// adoptStrays takes back the rows whose leaves are whole and whose parent is lost. A row never changes, so any copy of
// it is right; an index or the freelist must only show that it had not been deleted.
func (t *Table) adoptStrays(ctx context.Context, walk *sqlite.Walk, holes []Span, named map[etcd.Revision]mvcc.KeyID, allNamed bool) error {
	type stray struct {
		record
		row mvcc.Row
	}
	strays := map[etcd.Revision]stray{}
	freelist, err := walk.Strays(ctx, func(row *sqlite.Row) {
		if r, ok := parse(row); ok && inSpans(holes, r.id) {
			if made, ok := t.rowOf(r, handle(row.At, false)); ok {
				r.name, r.value, r.old = t.Image.Pool.Key(made.Key), nil, nil
				strays[r.id] = stray{r, made}
			}
		}
	})
	prev := map[etcd.Revision]etcd.Revision{}
	var adopted []mvcc.Row
	for _, id := range slices.Sorted(maps.Keys(strays)) {
		s := strays[id]
		key, indexed := named[id]
		live := key == s.row.Key
		if !indexed {
			// A whole index that lacks the row shows it to be deleted. Without one, only the freelist can tell.
			live = !allNamed && freelist
		}
		if !live {
			continue
		}
		if isMarker(s.name) && t.markerID == 0 {
			t.Markers = 0 // the row itself takes over from the index
		}
		delete(named, id)
		if !t.takeOwn(s.record) {
			adopted, prev[id] = append(adopted, s.row), s.prev
		}
		t.Revision = max(t.Revision, id)
	}
	rows, old := mvcc.Merge(t.Image.Rows, adopted), t.prev
	t.Image.Rows, t.prev = rows, make([]etcd.Revision, len(rows))
	for i, row := range rows {
		if id, isAdopted := prev[row.Main]; isAdopted {
			t.prev[i] = id
		} else {
			t.prev[i], old = old[0], old[1:]
		}
	}
	return err
}

// stillBlind is the parts of the holes whose ids are not all accounted for.
func (t *Table) stillBlind(holes []Span) (blind []Span) {
	for _, hole := range holes {
		if gaps := absent(hole, t.Image.Rows, singles(t.own)); len(gaps) > 0 {
			blind = append(blind, Span{gaps[0].First, gaps[len(gaps)-1].Last})
		}
	}
	return blind
}
