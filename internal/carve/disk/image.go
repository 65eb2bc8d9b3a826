// Package disk reads a raw image or a block device, round whatever parts of it cannot be read.
package disk

import (
	"io"
	"slices"
	"sync"
)

const (
	// Sector is what the start of every file, and of every fragment of one, is a multiple of.
	Sector = 512
	// block is the least that the kernel reads, and so the least that fails.
	block = 4096
	// maxStep bounds the sound bytes that are given up between two blocks that fail.
	maxStep = 32 * block
)

// Image is the bytes of a disk. Its methods may be called from several goroutines.
//
// It does not read through a badsector.Reader, which keeps a bit for each sector of a file and gives up ever more of it
// with each failure. A disk is too large for the first, and its bad sectors may all be far from etcd's files.
type Image struct {
	Size int64

	r   io.ReaderAt
	mu  sync.RWMutex
	bad Ranges
}

// New reads an image of this size from r.
func New(r io.ReaderAt, size int64) *Image { return &Image{Size: size, r: r} }

// Unreadable lists what could not be read so far.
func (m *Image) Unreadable() Ranges {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Clone(m.bad)
}

// IsHole reports whether a range is known to hold only zeros, without reading it.
func (m *Image) IsHole(r Range) bool {
	sparse, ok := m.r.(interface{ NextData(int64) int64 })
	return ok && sparse.NextData(r.Start) >= r.End
}

// Read fills p from an offset, and reports whether all of it could be read. The rest, and what lies outside the image,
// becomes zeros. What has failed once is not asked for again, since each attempt wears a failing disk further.
func (m *Image) Read(p []byte, off int64) (whole bool) {
	at, end := max(off, 0), min(off+int64(len(p)), m.Size)
	whole = end-at == int64(len(p))
	if !whole {
		clear(p)
	}
	for careful := false; at < end; {
		m.mu.RLock()
		bad, found := m.bad.First(Range{at, end})
		m.mu.RUnlock()
		stop := end
		switch {
		case found && bad.Start <= at:
			stop, whole = min(bad.End, end), false
			clear(p[at-off : stop-off])
			at = stop
			continue
		case careful: // a long read that fails need not say where
			stop = min(at/block*block+block, end)
		case found:
			stop = bad.Start
		}
		n, _ := m.r.ReadAt(p[at-off:stop-off], at) // a short read is the failure
		at += int64(n)
		if at < stop && careful {
			m.markBad(at/block*block, end)
		}
		careful = careful || at < stop
	}
	return whole
}

// markBad finds the end of the damage that starts with the block at start. It steps ahead ever further until a block
// can be read, and then comes back to the damage from that side, so a long stretch costs few failures.
func (m *Image) markBad(start, limit int64) {
	limit = (limit + block - 1) / block * block
	buf := make([]byte, block)
	readable := func(off int64) bool {
		n, _ := m.r.ReadAt(buf, off)
		return int64(n) == min(block, m.Size-off)
	}
	failed, end := start, start+block
	for step := int64(block); end < limit && !readable(end); step = min(2*step, maxStep) {
		failed, end = end, min(end+step, limit)
	}
	for end-block > failed && readable(end-block) {
		end -= block
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bad = m.bad.Add(Range{start, min(end, m.Size)})
}
