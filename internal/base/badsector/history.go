package badsector

import (
	"io/fs"
	"math/bits"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// patience is how many bad sectors are found one by one. A dying disk takes seconds over each, so after that every
	// further one in a file also gives up twice as much around it as the last did.
	patience = 64
	// maxKept bounds the bytes that are kept in memory because they lie near a bad sector.
	maxKept = 64 << 20
)

// memory is what is known of all the files that have been opened. One command opens a file several times.
type memory struct {
	mu    sync.Mutex
	files map[fileID]*history

	badSectors, keptBytes atomic.Int64
}

var current atomic.Pointer[memory]

func init() { Forget() }

// Forget lets files that are opened from now on be tried afresh. It is for the end of a command.
func Forget() { current.Store(&memory{files: map[fileID]*history{}}) }

// fileID holds across a rename. It does not hold across a write, which makes a disk replace a bad sector.
type fileID struct {
	device, inode  uint64
	size, modified int64
}

func historyOf(info fs.FileInfo) *history {
	id := fileID{size: info.Size(), modified: info.ModTime().UnixNano()}
	if sys, ok := info.Sys().(*syscall.Stat_t); ok {
		id.device, id.inode = uint64(sys.Dev), sys.Ino //nolint:unconvert // Dev is narrower on macOS
	}
	m := current.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.files[id] == nil {
		m.files[id] = &history{memory: m, size: id.size, read: map[int64]uint64{}, suspect: map[int64]bool{}, kept: map[int64][]byte{}}
	}
	return m.files[id]
}

// history is how the reads of one file have gone.
type history struct {
	memory *memory
	size   int64
	// failing is set from the first read that fails.
	failing atomic.Bool
	// lost is replaced and never changed, so that it can be looked at without the lock.
	lost atomic.Pointer[Ranges]

	mu sync.Mutex
	// read has a bit for each sector that has been returned. Such a one is never given up, since rows may point into it.
	read map[int64]uint64
	// suspect holds the start of each zone in which a read has failed, and kept the sectors that were read from those.
	suspect map[int64]bool
	kept    map[int64][]byte
	// doublings counts the bad sectors that were found here once patience had run out.
	doublings int
}

func (h *history) ranges() Ranges {
	if lost := h.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

func (h *history) noteRead(off, n int64) {
	for sector, end := off/Size, (off+n+Size-1)/Size; sector < end; {
		count := min(64-sector%64, end-sector)
		h.read[sector/64] |= (1<<count - 1) << (sector % 64)
		sector += count
	}
}

func (h *history) wasRead(off int64) bool { return h.read[off/Size/64]>>(off/Size%64)&1 == 1 }

// groupSize is how much of a file one word of history.read stands for.
const groupSize = 64 * Size

// unreadIn spans the sectors that have not been read, of the group that starts at an offset.
func (h *history) unreadIn(group int64) (from, to int64) {
	unread := ^h.read[group/groupSize]
	if unread == 0 {
		return group, group
	}
	return group + int64(bits.TrailingZeros64(unread))*Size, group + int64(bits.Len64(unread))*Size
}

// keep spares a sector a second reading, which near a bad one may well fail.
func (h *history) keep(off int64, sector []byte) {
	h.noteRead(off, Size)
	if h.memory.keptBytes.Add(Size) <= maxKept {
		h.kept[off] = sector
	}
}

// lose records the bad sector at an offset, and once patience has run out, the untried ones around it. The stretch is
// aligned, so however the file is read, it takes no more failures than its size has bits to give up all of it. Holes
// are spared: they are on no sector, and a fingerprint has counted them without a read.
func (h *history) lose(bad int64, nextData func(int64) int64) {
	if h.memory.badSectors.Add(1) > patience && Size<<h.doublings < h.size {
		h.doublings++
	}
	stretch := int64(Size) << h.doublings
	start := bad - bad%stretch
	known := h.ranges()
	var more Ranges
	for off := start; off < min(start+stretch, h.size); off += Size {
		if off == bad || !h.wasRead(off) && !known.Touch(off, Size) && nextData(off) < off+Size {
			more = more.Append(Range{Offset: off, Length: min(Size, h.size-off), Skipped: off != bad})
		}
	}
	h.lost.Store(new(known.with(more)))
}
