package logs

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// linker finds the run that follows each run.
type linker struct {
	image   *disk.Image
	bySeed  map[uint32][]*Run
	byStart map[int64]*Run
	// unplaced holds the runs that no checksum leads to, in the disk's order, by where in a sector they start.
	unplaced   map[int64][]*Run
	head, tail []byte
}

// link joins runs, which are in the disk's order, into chains.
func link(ctx context.Context, image *disk.Image, runs []*Run) {
	l := &linker{image: image, bySeed: map[uint32][]*Run{}, byStart: map[int64]*Run{}, unplaced: map[int64][]*Run{}}
	for _, r := range runs {
		l.byStart[r.start] = r
		if r.seeded {
			l.bySeed[r.seed] = append(l.bySeed[r.seed], r)
		}
	}
	for _, r := range runs {
		l.followChecksum(r)
	}
	for _, r := range runs {
		if r.prev == nil {
			l.unplaced[r.start%disk.Sector] = append(l.unplaced[r.start%disk.Sector], r)
		}
	}
	for _, r := range runs {
		// Where a lone lead ends is not known until it has been checked.
		for ; ctx.Err() == nil && r.next == nil && (r.sound || r.followed); r = r.next {
			if !l.followChecksum(r) && !l.followDisk(r) {
				break
			}
		}
	}
}

func join(r, next *Run) { r.next, next.prev = next, r }

// followChecksum links a run to the one whose lead continues it. There are several if the log was copied.
func (l *linker) followChecksum(r *Run) bool {
	var best *Run
	for _, s := range l.bySeed[r.last] {
		// A record keeps its place within a sector, unless it starts a segment.
		inStep := s.start%disk.Sector == r.end%disk.Sector || s.start%disk.Sector == 0
		nearer := best == nil || disk.Distance(s.start, r.end) < disk.Distance(best.start, r.end)
		if s != r && s.prev == nil && inStep && nearer {
			best = s
		}
	}
	if best != nil {
		best.sound = true
		join(r, best)
	}
	return best != nil
}

// maxFrame bounds what is read to check one record. It is far above etcd's advised limit of 10 MiB on a request.
const maxFrame = 64 << 20

// followDisk links a run to the record that starts where it ends, and looks for the rest of that record.
func (l *linker) followDisk(r *Run) bool {
	s, found := l.byStart[r.end]
	if !found { // the fragment may end right after the length word
		word := make([]byte, wal.Align)
		l.image.Read(word, r.end)
		size := wal.FrameSize(word)
		s = &Run{start: r.end, end: r.end + size, leadSize: size}
	}
	if s == r || s.prev != nil || s.leadSize == 0 || s.leadSize > min(maxFrame, l.image.Size) {
		return false
	}
	// A record that is lost still holds its checksum, by which the chain goes on. One that starts a sector may be
	// another file's.
	bridges := found && s.start%disk.Sector != 0 && (s.followed || s.next != nil)
	if !l.mendLead(s, r.last) && !bridges {
		return false
	}
	join(r, s)
	return true
}

// mendLead looks for the bytes with which the lead of a run continues a checksum.
func (l *linker) mendLead(s *Run, seed uint32) bool {
	l.head = slices.Grow(l.head[:0], int(s.leadSize))[:s.leadSize]
	l.image.Read(l.head, s.start)
	record, ok := wal.DecodeFrame(l.head)
	if ok && crc.Update(seed, record.Data) == record.CRC {
		s.seed, s.sound = seed, true
		if !s.followed {
			s.last = record.CRC
		}
		return true
	}
	if s.followed {
		return false
	}
	l.tail = slices.Grow(l.tail[:0], int(s.leadSize))[:s.leadSize]
	for _, after := range l.successors(s) {
		l.image.Read(l.tail, after.start-s.leadSize)
		if split, sum := splice(l.head, l.tail, int(disk.Sector-s.start%disk.Sector), seed); split > 0 {
			s.split, s.end, s.seed, s.last, s.sound = int64(split), after.start, seed, sum, true
			return true
		}
	}
	return false
}

// successors lists the runs that the second part of a split lead may lie just before.
func (l *linker) successors(s *Run) []*Run {
	if s.next != nil {
		return l.bySeed[s.last]
	}
	// The next record is split too, or this one's checksum is in its second part. Nearby runs are tried.
	const most, mostBytes = 64, 8 << 20
	tries := int(max(2, min(most, mostBytes/s.leadSize)))
	all := l.unplaced[s.end%disk.Sector]
	at, _ := slices.BinarySearchFunc(all, s.start, func(r *Run, off int64) int { return cmp.Compare(r.start, off) })
	near := slices.Clone(all[max(at-tries, 0):min(at+tries, len(all))])
	near = slices.DeleteFunc(near, func(r *Run) bool { return r == s || r.prev != nil })
	slices.SortFunc(near, func(a, b *Run) int {
		return cmp.Compare(disk.Distance(a.start, s.start), disk.Distance(b.start, s.start))
	})
	return near
}

// splice finds the sector boundary up to which head, and from which tail, make a frame that continues seed. first is the
// first boundary. It returns 0 if there is none, and overwrites tail.
func splice(head, tail []byte, first int, seed uint32) (split int, sum uint32) {
	// From here on the fields before the data are all head's, so that only the data changes with the boundary.
	const fields = 32
	var record wal.Record
	var decoded bool
	for from, split := 0, first; split < len(head); from, split = split, split+disk.Sector {
		if from < fields {
			copy(tail, head[:split])
			record, decoded = wal.DecodeFrame(tail)
			sum = crc.Update(seed, record.Data)
		} else if end := record.DataAt + len(record.Data); decoded && split < end {
			sum ^= crc.Join(crc.Sum(head[from:split])^crc.Sum(tail[from:split]), 0, uint32(end-split))
		}
		if decoded && sum == record.CRC {
			return split, sum
		}
	}
	return 0, 0
}
