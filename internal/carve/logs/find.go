// Package logs finds WAL records on a disk, and puts them together again as logs.
//
// Each record holds a checksum of the whole log up to it. So two records prove by themselves that one follows the
// other, wherever they lie, and the same entry has another checksum in each member's log.
//
//	run    records that lie back to back on the disk
//	chain  runs that follow each other by their checksums
//	log    chains of one member, with gaps between them
package logs

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// Run is a first record, its lead, and the records after it that each continue the one before. Only the record before
// the lead can show that the lead's own data is sound.
type Run struct {
	start, end int64
	leadSize   int64
	// split is set for a lead that lies in two fragments, and is how much of it is at start. The rest stops at end.
	split int64
	// seed is the checksum that the lead continues, if it is whole as it lies. last is that of the last record.
	seed, last uint32
	seeded     bool
	// sound is set once the lead has been checked, and followed if there are records after it.
	sound, followed bool
	prev, next      *Run
	// firstEntry is set when its chain is read.
	firstEntry etcd.Index
}

// Find returns the runs that start in the first n bytes of data, which lies at base in the image.
func Find(data []byte, n int, base int64) (runs []*Run) {
	awaiting := map[int]*Run{}
	// Bytes made to look like many long frames must not make this quadratic.
	budget := 16 * len(data)
	for off := wal.NextFrame(data, 0); off < n; off = wal.NextFrame(data, off) {
		size := wal.FrameSize(data[off:])
		record, whole := wal.DecodeFrame(data[off:])
		if whole = whole && budget > 0; whole {
			budget -= len(record.Data)
		}
		r, end := awaiting[off], off+int(size)
		delete(awaiting, off)
		if r != nil && whole && crc.Update(r.last, record.Data) == record.CRC {
			r.end, r.last, r.followed = r.end+size, record.CRC, true
			awaiting[end], off = r, end
			continue
		}
		start := base + int64(off)
		r = &Run{start: start, end: start + size, leadSize: size, last: wal.StoredCRC(data[off:]), seeded: whole}
		if whole {
			r.seed = crc.Seed(record.CRC, record.Data)
			_, _, opens := record.Owner()
			r.sound = opens && r.seed == 0 // a log's checksum starts from 0
		}
		// The fragment may end inside the lead, so what seems to be its body is searched too.
		runs, awaiting[end], off = append(runs, r), r, off+wal.Align
	}
	return runs
}
