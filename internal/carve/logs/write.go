package logs

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// Write writes the log as segments in a folder. Every record is as etcd wrote it, except those that seed the checksum.
// One of those also stands wherever records are lost, and reads as damage.
func (l *Log) Write(ctx context.Context, dir string) error {
	rd, w := &reader{image: l.image}, &writer{dir: dir, out: bufio.NewWriterSize(nil, 256<<10)}
	defer func() { w.file.Close() }() // after a failure
	var end int64
	for _, c := range l.chains {
		if c.last.Index <= w.last {
			continue
		}
		// A copy of the log is taken from where it goes beyond what has been written.
		repeats := c.first.Index <= w.last
		for _, r := range c.runs {
			if err := ctx.Err(); err != nil {
				return err
			}
			for record := range rd.records(r) {
				at, _, _ := record.Entry()
				if repeats = repeats && record.seed != w.sum && at.Index <= w.last; repeats {
					continue
				}
				if err := w.write(record, at.Index); err != nil {
					return err
				}
				end = r.end
			}
		}
	}
	// Zeros follow the last record where etcd stopped writing. Without them, the segment shows that it has lost its end.
	word := make([]byte, wal.Align)
	if l.image.Read(word, end) && fileio.IsZero(word) {
		w.put(make([]byte, disk.Sector))
	}
	return w.finish()
}

// writer cuts a new segment where etcd did.
type writer struct {
	dir  string
	file *os.File
	out  *bufio.Writer
	seq  uint64
	// first is the first entry in the file, and last the last that was written at all.
	first, last etcd.Index
	sum         uint32
}

func (w *writer) put(data []byte) { _, _ = w.out.Write(data) } // bufio keeps the error for Flush

// write adds a record. index is 0 unless it is an entry.
func (w *writer) write(r record, index etcd.Index) error {
	if r.IsSeed() {
		return nil
	}
	if _, _, opens := r.Owner(); opens || w.file == nil {
		if err := w.cut(); err != nil {
			return err
		}
		w.put(wal.CarvedSeed(r.seed))
	} else if r.seed != w.sum {
		w.put(wal.CarvedSeed(r.seed))
	}
	w.put(r.frame)
	w.sum, w.first, w.last = r.CRC, cmp.Or(w.first, index), cmp.Or(index, w.last)
	return nil
}

// cut starts a segment, whose name is known only once it has an entry.
func (w *writer) cut() (err error) {
	if err := w.finish(); err != nil {
		return err
	}
	w.file, err = os.OpenFile(filepath.Join(w.dir, "segment"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	w.out.Reset(w.file)
	return err
}

func (w *writer) finish() error {
	if w.file == nil {
		return nil
	}
	name := filepath.Join(w.dir, wal.Name(w.seq, cmp.Or(w.first, w.last+1)))
	err := errors.Join(w.out.Flush(), w.file.Sync(), w.file.Close(), os.Rename(w.file.Name(), name))
	w.file, w.seq, w.first = nil, w.seq+1, 0
	return err
}
