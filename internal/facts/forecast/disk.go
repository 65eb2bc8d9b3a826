package forecast

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// mapDB is bbolt touching its mapping of the db, where an unreadable page is a fault. etcd reads both meta pages, the
// freelist and every page in use at its start. It only ever writes to a free one.
func (r *run) mapDB() {
	db := r.db
	lost := r.m.UnreadableIn(db.File)
	inUse := slices.ContainsFunc(db.Damage, func(d bolt.Damage) bool { return d.Kind == bolt.Unreadable })
	if inUse || lost.Touch(0, 2*int64(db.PageSize)) {
		r.die(ReadDisk, "unexpected fault address (SIGBUS)")
	}
}

// meetBadSectors is etcd reading the segments from one on, each up to the word after its last record. Where a segment is
// damaged, etcd can go on only by copying all of it (Repair in server/storage/wal/repair.go).
func (r *run) meetBadSectors(from int) {
	w := r.m.WAL
	for i := from; i < len(w.Segments); i++ {
		s := w.Segments[i]
		reach := s.Used + 1
		if slices.ContainsFunc(w.Damage, func(d wal.Damage) bool { return d.Segment == i }) {
			reach = s.Size
		}
		if r.m.UnreadableInSegment(s).Touch(0, reach) {
			r.die(ReadDisk, "read %s: input/output error", s.Name)
		}
	}
}
