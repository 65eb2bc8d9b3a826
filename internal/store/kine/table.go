package kine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Table is kine's table, as far as it can be read.
type Table struct {
	// Name is that of the source.
	Name string
	// Image has the rows of clients' keys, a lease for each TTL, and the marker as its compact revision.
	Image *mvcc.Image
	Facts

	file    *sqlite.File
	foreign *mvcc.Foreign
	stored  []byte
	// roots has the root page of each table and index.
	roots map[string]uint32
	// prev goes with Image.Rows, until the chains are checked. own holds the ids of markers and fillers, in order.
	prev, own []etcd.Revision
	markerID  etcd.Revision
	// lost are the unreadable rows that the indexes name. Of those in blind, not even that is known.
	lost  []lostRow
	blind []Span
	// doubted has the key of each row that the indexes contradict.
	doubted []mvcc.KeyID
	// gaps are the ids that nothing accounts for, and unlinked the missing rows that a later one names.
	gaps     []Span
	unlinked []unlinked
}

// usualRoot is where a kine that starts on an empty file puts its table.
const usualRoot = 2

// Read reads a database. At depth Heads it reads only the ends of the table. check also holds the file to SQLite's
// integrity check. Read fails only when reading does, or if the file is not kine's.
func Read(ctx context.Context, pool *mvcc.Pool, name string, file *sqlite.File, depth mvcc.Depth, check bool) (*Table, error) {
	t := &Table{Name: name, Image: mvcc.Empty(pool), file: file, foreign: pool.Foreign(values{file}), Facts: Facts{Shape: file.Shape}}
	if err := t.readSchema(ctx); err != nil {
		return nil, err
	}
	walk := &sqlite.Walk{Ends: depth == mvcc.Heads, Row: t.take}
	if !walk.Ends {
		// Growing these would take twice the memory, and there can be millions of rows.
		rows := file.EstimateRows(t.roots["kine"]) * 17 / 16
		t.Image.Rows, t.prev = memory.Empty[mvcc.Row](rows), memory.Empty[etcd.Revision](rows)
	}
	group, running := errgroup.WithContext(ctx)
	if check && !walk.Ends && t.Damaged == 0 {
		group.Go(func() error { return t.checkIntegrity(running) })
	}
	group.Go(func() error { return file.Table(running, t.roots["kine"], walk) })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	t.foreign.Flush(t.Image.Rows)
	t.noteDamage(walk)
	if walk.Ends {
		t.Image.MarkCompacted(t.findCompacted())
		return t, nil
	}
	if len(walk.Holes) > 0 || len(t.Complaints) > 0 {
		if err := t.askIndexes(ctx, walk); err != nil {
			return nil, err
		}
	}
	t.Image.MarkCompacted(t.findCompacted())
	t.checkChains()
	memory.Free(t.prev)
	t.prev = nil
	t.count()
	return t, nil
}

// checkIntegrity asks SQLite only if the file cannot be proven sound, since that takes many times as long. It does not
// show it a table whose tree is broken.
func (t *Table) checkIntegrity(ctx context.Context) (err error) {
	_, done := progress.Start(ctx, "checking the indexes", -1)
	defer done()
	if t.Checked, err = t.file.Prove(ctx); t.Checked || err != nil {
		return err
	}
	var tree sqlite.Walk
	if err := t.file.Table(ctx, t.roots["kine"], &tree); err != nil || tree.Damaged > 0 {
		return err
	}
	t.Checked = true
	t.Complaints, err = t.file.Check(ctx)
	return err
}

func (t *Table) noteDamage(w *sqlite.Walk) {
	t.Damage, t.Damaged = append(t.Damage, w.Damage...), t.Damaged+w.Damaged
}

func (t *Table) readSchema(ctx context.Context) error {
	objects, walk, err := t.file.Schema(ctx)
	if err != nil {
		return err
	}
	t.noteDamage(walk)
	t.roots = map[string]uint32{}
	for _, o := range objects {
		t.roots[o.Name] = o.Root
		switch {
		case o.Name == "kine" && !hasColumns(o.SQL) && walk.Damaged == 0:
			return errors.New("its table named kine does not have kine's columns")
		case o.Table && o.Name != "kine" && !strings.HasPrefix(o.Name, "sqlite_") && !strings.HasPrefix(o.Name, "_litestream"):
			t.OtherTables = append(t.OtherTables, o.Name)
		}
	}
	if t.roots["kine"] == 0 && walk.Damaged == 0 {
		return errors.New("it is an SQLite database with no table named kine")
	}
	t.roots["kine"] = cmp.Or(t.roots["kine"], usualRoot)
	t.UniqueIndexMissing, t.Recent = t.roots[uniqueIndex] == 0 && walk.Damaged == 0, t.roots[compactIndex] != 0
	if t.roots["sqlite_sequence"] == 0 {
		return nil
	}
	walk = &sqlite.Walk{Row: func(row *sqlite.Row) bool {
		if c := row.Columns; len(c) == 2 && string(c[0].Bytes) == "kine" && c[1].Int <= maxRevision {
			t.Sequence = etcd.Revision(c[1].Int)
		}
		return true
	}}
	defer t.noteDamage(walk)
	return t.file.Table(ctx, t.roots["sqlite_sequence"], walk)
}

func hasColumns(definition string) bool {
	_, list, _ := strings.Cut(definition, "(")
	return slices.EqualFunc(strings.Split(list, ","), columns, func(column, name string) bool {
		return strings.Trim(append(strings.Fields(column), "")[0], "\"`[]") == name
	})
}

// take adds the next row of the table.
func (t *Table) take(row *sqlite.Row) bool {
	r, ok := parse(row)
	if !ok {
		return false
	}
	if !t.takeOwn(r) {
		like, stored := t.encode(r)
		if t.Image.Rows, ok = t.foreign.Append(t.Image.Rows, like, stored, handle(row.At, false)); !ok {
			return false
		}
		t.prev = memory.Append(t.prev, r.prev)
	}
	t.Revision = max(t.Revision, r.id)
	return true
}

// takeOwn records a row that is kine's own.
func (t *Table) takeOwn(r record) bool {
	switch {
	case isMarker(r.name):
		t.Markers++
		if t.Markers == 1 || r.prev > t.Marker {
			t.Marker, t.markerID = r.prev, r.id
		}
	case !r.deleted || !isFiller(r.name, r.id):
		return false
	}
	t.own = memory.Append(t.own, r.id)
	return true
}

func (t *Table) rowOf(r record, handle int64) (mvcc.Row, bool) {
	like, stored := t.encode(r)
	return t.foreign.Row(like, stored, handle)
}

// encode writes a record as etcd would store it. The bytes are valid until the next call.
func (t *Table) encode(r record) (like mvcc.Row, stored []byte) {
	like = r.shape()
	t.stored = like.Encode(t.stored[:0], r.name, r.value)
	return like, t.stored
}

// Top is the highest id that kine has given out.
func (f *Facts) Top() etcd.Revision { return max(f.Revision, f.Sequence) }

// compacted is the revision up to which rows may rightly be missing.
func (t *Table) compacted() etcd.Revision { return t.Image.Compacted() }

func (t *Table) markerFits() bool { return t.Markers > 0 && t.Marker <= t.Top() }

// findCompacted goes by the marker. Without one that fits, compaction has stopped short of the first row that it would
// have acted on; and it has never run if the table never had a marker, which is its first row.
func (t *Table) findCompacted() etcd.Revision {
	rows := t.Image.Rows
	if t.markerFits() || t.Markers == 0 && len(rows) > 0 && rows[0].Main == 1 {
		return max(t.Marker, 0)
	}
	for i, row := range rows {
		if _, replaces := rowAt(rows, t.prev[i]); replaces || row.Tombstone {
			return row.Main - 1
		}
	}
	return t.Top()
}

// Whole reports whether every row that the table holds, or should hold, is at hand.
func (t *Table) Whole() bool {
	return len(t.lost)+len(t.blind)+len(t.doubted)+len(t.gaps) == 0 && t.Log.Missing == 0
}

func (t *Table) isOwn(id etcd.Revision) bool {
	_, found := slices.BinarySearch(t.own, id)
	return found
}

// ownSpans is t.own as absent takes it.
func (t *Table) ownSpans() []Span { return addIDs(nil, t.own...) }

func (t *Table) key(id mvcc.KeyID) string { return string(t.Image.Pool.Key(id)) }

// OldValues returns the versions that are left only in the old_value of the row that replaced them, in order.
func (t *Table) OldValues(ctx context.Context) ([]mvcc.Row, error) {
	var rows []mvcc.Row
	err := t.file.Table(ctx, t.roots["kine"], &sqlite.Walk{Row: func(row *sqlite.Row) bool {
		if r, ok := parse(row); ok && t.holdsOnlyCopyOfParent(r) {
			if made, ok := t.rowOf(r.replaced(), handle(row.At, true)); ok {
				rows = memory.Append(rows, made)
			}
		}
		return true
	}})
	return inOrder(rows), err
}

// holdsOnlyCopyOfParent reports whether a record's old_value is a version of its key whose own row is gone.
func (t *Table) holdsOnlyCopyOfParent(r record) bool {
	if !r.hasOld || r.created || isMarker(r.name) {
		return false
	}
	_, there := rowAt(t.Image.Rows, r.prev)
	return r.prev > 0 && r.prev < r.id && !there && !t.isOwn(r.prev)
}
