package badsector

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// zoneSize is how much around a failure is read a sector at a time. It is the most that the page cache fetches, and so
// fails, as one piece.
const zoneSize = 2 << 20

// mediumErrors are the ways in which a disk, or a filesystem with checksums, says that it has lost some bytes.
var mediumErrors = []error{syscall.EIO, syscall.ENODATA, syscall.EILSEQ, syscall.EBADMSG}

func isMediumError(err error) bool {
	return err != nil && slices.ContainsFunc(mediumErrors, func(medium error) bool { return errors.Is(err, medium) })
}

// Reader reads one regular file, from any number of goroutines. All Readers of a file share what they learn of it.
type Reader struct {
	file *os.File
	*history
}

// NewReader reads a file that info describes. The caller still closes it.
func NewReader(f *os.File, info fs.FileInfo) *Reader { return &Reader{f, historyOf(info)} }

// Unreadable returns the ranges that have been lost so far.
func (r *Reader) Unreadable() Ranges { return r.ranges() }

// Failing reports whether any read of the file has failed. It is then better not read in any other way.
func (r *Reader) Failing() bool { return r.failing.Load() }

// ReadAt gives filler for the bytes that the disk cannot return. That is no error.
func (r *Reader) ReadAt(p []byte, off int64) (int, error) {
	if r.Failing() {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.readWarily(p, off)
	}
	n, err := readAt(r.file, p, off)
	r.mu.Lock()
	defer r.mu.Unlock()
	if isMediumError(err) {
		r.distrust(off + int64(n))
	}
	if r.Failing() { // another goroutine may have given up some of these bytes meanwhile
		return r.readWarily(p, off)
	}
	r.noteRead(off, int64(n))
	return n, err
}

// ReadRest reads the sectors that nothing has asked for yet, so that Unreadable is complete.
func (r *Reader) ReadRest(ctx context.Context) error {
	buf := make([]byte, groupSize)
	for off := fileio.NextData(r.file, 0, r.size); off < r.size && ctx.Err() == nil; off = fileio.NextData(r.file, off+groupSize, r.size) {
		off -= off % groupSize
		r.mu.Lock()
		from, to := r.unreadIn(off)
		r.mu.Unlock()
		if _, err := r.ReadAt(buf[:to-from], from); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return ctx.Err()
}

func readAt(f *os.File, p []byte, off int64) (int, error) {
	if err := failpoint.CheckSectors(f, off, int64(len(p))); err != nil {
		return 0, err
	}
	return f.ReadAt(p, off)
}

// distrust notes that a read has failed at or after an offset.
func (r *Reader) distrust(off int64) {
	r.suspect[off-off%zoneSize] = true
	r.failing.Store(true)
}

// readWarily reads a zone at a time, so that the cost of a failure is paid once.
func (r *Reader) readWarily(p []byte, off int64) (n int, err error) {
	if off < 0 {
		return r.file.ReadAt(p, off) // it has the words for that
	}
	stopReadahead(r.file)
	for n < len(p) && err == nil {
		at := off + int64(n)
		if at >= r.size {
			return n, io.EOF
		}
		part := p[n:][:min(int64(len(p)-n), zoneSize-at%zoneSize, r.size-at)]
		if err = r.readInZone(part, at); err == nil {
			n += len(part)
		}
	}
	return n, err
}

func (r *Reader) readInZone(p []byte, off int64) error {
	if !r.suspect[off-off%zoneSize] && !r.ranges().Touch(off, int64(len(p))) {
		n, err := readAt(r.file, p, off)
		r.noteRead(off, int64(n))
		if !isMediumError(err) {
			return err
		}
		r.distrust(off)
	}
	direct := OpenDirect(r.file)
	if direct != nil {
		defer direct.Close()
	}
	for len(p) > 0 {
		sector, err := r.sector(direct, off-off%Size)
		if err != nil {
			return err
		}
		n := copy(p, sector[off%Size:])
		p, off = p[n:], off+int64(n)
	}
	return nil
}

// sector returns the sector at an offset, or filler. direct is the file as opened past the page cache, or nil.
func (r *Reader) sector(direct *os.File, off int64) ([]byte, error) {
	if kept := r.kept[off]; kept != nil {
		return kept, nil
	}
	if r.ranges().Touch(off, Size) {
		return filler, nil
	}
	// Go aligns an allocation of this size, as a direct read needs. One that the filesystem turns down is made as usual.
	buf, n, err := make([]byte, Size), 0, error(syscall.EINVAL)
	whole := func() bool { return int64(n) >= min(Size, r.size-off) }
	if direct != nil {
		n, err = readAt(direct, buf, off)
	}
	if !whole() && errors.Is(err, syscall.EINVAL) {
		n, err = readAt(r.file, buf, off)
	}
	switch {
	case whole():
		r.keep(off, buf)
		return buf, nil
	case isMediumError(err):
		r.lose(off, func(off int64) int64 { return fileio.NextData(r.file, off, r.size) })
		return filler, nil
	}
	return nil, err
}
