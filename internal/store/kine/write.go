package kine

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// kine knows its indexes by name, and makes those that it misses.
const (
	nameIndex    = "kine_name_index"
	nameIDIndex  = "kine_name_id_index"
	deletedIndex = "kine_id_deleted_index"
	prevIndex    = "kine_prev_revision_index"
	uniqueIndex  = "kine_name_prev_revision_uindex"
	compactIndex = "kine_id_compact_rev_key_with_prev_revision_index"
)

// schema is made before the rows go in, since building an index afterwards sorts it in memory.
func schema(recent bool) []string {
	types := []string{"INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT", "INTEGER", "INTEGER", "INTEGER", "INTEGER", "INTEGER", "BLOB", "BLOB"}
	for i, name := range columns {
		types[i] = name + " " + types[i]
	}
	statements := []string{"CREATE TABLE kine (" + strings.Join(types, ", ") + ")"}
	for _, index := range []struct{ name, columns string }{
		{nameIndex, "name"}, {nameIDIndex, "name, id"}, {deletedIndex, "id, deleted"}, {prevIndex, "prev_revision"},
	} {
		statements = append(statements, fmt.Sprintf("CREATE INDEX %s ON kine (%s)", index.name, index.columns))
	}
	statements = append(statements, "CREATE UNIQUE INDEX "+uniqueIndex+" ON kine (name, prev_revision)")
	if recent {
		const replacing = "name != '" + markerName + "' AND prev_revision != 0"
		statements = append(statements, "CREATE INDEX "+compactIndex+" ON kine (id, name, prev_revision) WHERE "+replacing)
	}
	return statements
}

// Size is a generous guess at that of the file that Write makes.
func (m *Mended) Size() int64 {
	const perRow, indexed = 128, 5
	size, seen := int64(64<<10), memory.Table[uint32](m.Image.Pool.Len())
	defer memory.Free(seen)
	for _, row := range m.Image.Rows {
		size += int64(row.Size) + int64(seen[row.Key]) + perRow + indexed*int64(len(m.Image.Pool.Key(row.Key)))
		seen[row.Key] = row.Size
	}
	return size + size/2
}

// Write makes a new database in an empty file. Each row's prev_revision and old_value come from the row before it, so
// that no chain can be broken.
func (m *Mended) Write(ctx context.Context, out *os.File) error {
	err := sqlite.Create(ctx, out, m.table.file.WALMode, func(tx *sql.Tx) error {
		for _, statement := range schema(m.table.Recent) {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		insert, err := tx.PrepareContext(ctx, "INSERT INTO kine VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")
		if err != nil {
			return err
		}
		defer insert.Close()
		return m.records(ctx, func(r record) error {
			if !r.deleted && r.value == nil {
				r.value = []byte{}
			}
			// Older releases cannot read a NULL in any column of numbers.
			_, err := insert.Exec(int64(r.id), string(r.name), r.created, r.deleted, int64(r.create), int64(r.prev), r.ttl, r.value, r.old)
			return err
		})
	})
	if err != nil {
		return fmt.Errorf("write the new db: %w", err)
	}
	return nil
}

// records gives the marker and the rows, with a filler for each id after the marker that has none.
func (m *Mended) records(ctx context.Context, put func(record) error) error {
	pool, compacted := m.Image.Pool, m.Image.Compacted()
	add, done := progress.Start(ctx, "writing the db", int64(len(m.Image.Rows)))
	defer done()
	err := put(record{id: m.markerID, name: []byte(markerName), created: true, prev: compacted})
	for _, gap := range absent(Span{compacted + 1, m.Top}, m.Image.Rows, []Span{{m.markerID, m.markerID}}) {
		for id := gap.First; id <= gap.Last && err == nil; id++ {
			err = put(record{id: id, name: fmt.Append(nil, fillerPrefix, id), deleted: true})
		}
	}
	rows := m.Image.Rows
	last := startOf(pool, rows)
	defer last.free()
	for i := 0; i < len(rows) && err == nil; i++ {
		var r record
		if r, err = recordOf(pool, rows[i], last); err == nil {
			err = put(r)
		}
		last.pass(i)
		if err == nil {
			err = ctx.Err()
		}
		add(1)
	}
	return err
}

func recordOf(pool *mvcc.Pool, row mvcc.Row, last lastRows) (r record, err error) {
	before := last.of(row.Key)
	r = record{id: row.Main, name: pool.Key(row.Key), created: creates(row), deleted: row.Tombstone, prev: before.Main, ttl: row.Lease}
	if last.live(row.Key) {
		if r.old, err = pool.Value(before); err != nil {
			return r, err
		}
	}
	switch {
	case row.Tombstone:
		r.create, r.ttl = before.Create, before.Lease
		return r, nil
	case !r.created:
		r.create = row.Create
	}
	r.value, err = pool.Value(row)
	return r, err
}
