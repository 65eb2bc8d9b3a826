// Package kine reads kine's SQLite table as an Image, so that all that works on etcd's keys works on kine's. It also
// finds what is wrong with the table, mends it, and writes a new one.
//
// Each write adds a row, whose id is its revision, and no row but the marker is ever changed. A key's state is its last
// row. A row names the one that it replaces in prev_revision, and copies its value to old_value. Compaction deletes the
// rows that are so named, and tombstones, without comparing names.
package kine

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Rows that are kine's own, and no client's keys.
const (
	// markerName's row holds the compact revision in prev_revision.
	markerName = "compact_rev_key"
	// fillerPrefix and its own id name a tombstone that stands for a skipped id.
	fillerPrefix = "gap-"
	// apiMarkerName is where kine keeps the API server's compact_rev_key.
	apiMarkerName = "compact_rev_key_apiserver"
	// healthKey is the same in every cluster.
	healthKey = "/registry/health"
)

var columns = []string{"id", "name", "created", "deleted", "create_revision", "prev_revision", "lease", "value", "old_value"}

// The positions of the columns.
const (
	colID = iota
	colName
	colCreated
	colDeleted
	colCreate
	colPrev
	colLease
	colValue
	colOldValue
)

// maxRevision leaves room to count on from any id.
const maxRevision = 1 << 60

// record is one row of the table. Its slices are valid only until the next is read.
type record struct {
	id, create, prev etcd.Revision
	name             []byte
	created, deleted bool
	ttl              int64
	value, old       []byte
	hasOld           bool
}

// bytesOf reads a name or a value as kine does. Releases up to 0.14 declare the name INTEGER, so one of digits is a number.
func bytesOf(v sqlite.Value) []byte {
	if v.Type == sqlite.Integer {
		return strconv.AppendInt(nil, v.Int, 10)
	}
	return v.Bytes
}

// hasKineTypes reports whether a row has kine's columns, with or without old_value. SQLite stores a rowid column as NULL.
func hasKineTypes(c []sqlite.Value) bool {
	if len(c) <= colValue || len(c) > len(columns) {
		return false
	}
	notInteger := func(v sqlite.Value) bool { return v.Type > sqlite.Integer }
	return c[colID].Type == sqlite.Null && c[colValue].Type != sqlite.Real && !slices.ContainsFunc(c[colCreated:colValue], notInteger)
}

// parse accepts a row that has lost no more than its old_value.
func parse(row *sqlite.Row) (r record, ok bool) {
	c := row.Columns
	if row.ID > maxRevision || !hasKineTypes(c) {
		return r, false
	}
	r = record{
		id: etcd.Revision(row.ID), name: bytesOf(c[colName]), created: c[colCreated].Int != 0, deleted: c[colDeleted].Int != 0,
		create: etcd.Revision(c[colCreate].Int), prev: etcd.Revision(c[colPrev].Int), ttl: c[colLease].Int, value: bytesOf(c[colValue]),
	}
	r.hasOld = len(c) > colOldValue && c[colOldValue].Type >= sqlite.Blob
	if r.hasOld {
		r.old = c[colOldValue].Bytes
	}
	return r, len(r.name) > 0 && r.id > 0
}

func isMarker(name []byte) bool { return string(name) == markerName }

func isFiller(name []byte, id etcd.Revision) bool {
	digits, ok := bytes.CutPrefix(name, []byte(fillerPrefix))
	return ok && string(digits) == strconv.FormatInt(int64(id), 10)
}

// replaced is the row that this one replaced, as far as old_value tells.
func (r record) replaced() record {
	return record{id: r.prev, name: r.name, created: r.create == r.prev, create: r.create, ttl: r.ttl, value: r.old}
}

// shape is the record as etcd would have it. kine counts no versions, so a key is at 1 until it is updated and at 2
// from then on, and it gives each lease its TTL for an ID.
func (r record) shape() mvcc.Row {
	switch {
	case r.deleted:
		return mvcc.Row{Main: r.id, Tombstone: true}
	case r.created:
		return mvcc.Row{Main: r.id, Create: r.id, Version: 1, Lease: max(r.ttl, 0)}
	case r.create < 1 || r.create > r.id:
		r.create = r.id
	}
	return mvcc.Row{Main: r.id, Create: r.create, Version: 2, Lease: max(r.ttl, 0)}
}

func creates(row mvcc.Row) bool { return row.Version == 1 }

// values gives the pool a row's KeyValue again. A handle is the row's place, and whether its old_value is meant.
type values struct{ file *sqlite.File }

func handle(at sqlite.Locator, old bool) int64 {
	if old {
		return int64(at)<<1 | 1
	}
	return int64(at) << 1
}

func (v values) ReadAt(p []byte, handle int64) (int, error) {
	err := v.file.WithRow(sqlite.Locator(handle>>1), func(row *sqlite.Row) {
		r, _ := parse(row) // the pool's checksum catches a row that has changed
		if handle&1 == 1 {
			r = r.replaced()
		}
		copy(p, r.shape().Encode(p[:0:len(p)], r.name, r.value))
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}
