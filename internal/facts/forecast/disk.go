package forecast

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// mapDB is bbolt mapping the db. etcd has the kernel fetch all of it (MAP_POPULATE in server/storage/backend/config_linux.go),
// which can hang even on a free page. Touching a page that could not be fetched is a fault.
func (r *run) mapDB() {
	if r.m.UnreadableIn(r.db.File) != nil {
		r.die(ReadDisk, "unexpected fault address (SIGBUS), unless it hangs as it maps the db")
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
