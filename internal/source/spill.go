package source

import (
	"bufio"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/source/archive"
)

// keep copies an entry to a scratch file, if it may be part of a source or if always is set.
func (u *unpacker) keep(files []*File, stat fileio.Stat, r io.Reader, always bool) ([]*File, error) {
	u.entries++
	if u.entries > maxEntries || len(files) >= maxKept {
		return files, u.source.notASource("it has more than %d entries, or more than %d of etcd's files", maxEntries, maxKept)
	}
	if !stat.Mode.IsRegular() || !always && u.source.Saved.take(stat, r) {
		return files, nil
	}
	if u.buffered == nil {
		u.buffered, u.formats = bufio.NewReaderSize(nil, sniffSize), map[*File]format{}
	}
	u.buffered.Reset(&sticky{Reader: r})
	head, _ := u.buffered.Peek(sniffSize) // the copy meets the same error
	kind := sniff(head)
	_, _, inMember := memberPath(stat.Name)
	if wanted := always || inMember || isSideFile(stat.Name) || strings.HasSuffix(stat.Name, ".snap") || kind != unknownFormat; !wanted {
		return files, nil
	}
	if stat.Size > maxUnpacked-u.written {
		return files, u.tooLarge()
	}
	f, err := u.spill(stat, u.buffered)
	if err != nil {
		return files, err
	}
	u.formats[f] = kind
	return append(without(files, f.Name), f), nil
}

// sticky repeats a reader's first error, which bufio gives only once.
type sticky struct {
	io.Reader
	err error
}

func (s *sticky) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.Reader.Read(p)
	}
	return n, s.err
}

// without drops an earlier entry of the same name, as tar does after `tar -u`.
func without(files []*File, name string) []*File {
	return slices.DeleteFunc(files, func(f *File) bool {
		same := entryName(f.Name) == entryName(name)
		if same {
			f.close()
		}
		return same
	})
}

func (u *unpacker) tooLarge() error {
	return u.source.notASource("it unpacks to more than %s", prose.Size(maxUnpacked))
}

// spill writes r to a new scratch file.
func (u *unpacker) spill(stat fileio.Stat, r io.Reader) (*File, error) {
	handle, err := u.scratch.File()
	if err != nil {
		return nil, err
	}
	var lost badsector.Ranges
	stat.Size, err = u.copySparse(handle, r, func(data []byte, off int64) {
		if u.tar != nil && u.tar.Unreadable() != nil {
			lost = findFiller(lost, data, off)
		}
	})
	if err != nil {
		handle.Close()
		return nil, err
	}
	return &File{Stat: stat, blob: localBlob{handle, stat}, inherited: lost}, nil
}

// copySparse leaves holes for zeros. Input that ends early is kept, to be diagnosed, and marks the source as cut.
func (u *unpacker) copySparse(to *os.File, r io.Reader, see func(data []byte, off int64)) (size int64, err error) {
	buf := make([]byte, 256<<10)
	for {
		n, readErr := fill(r, buf)
		u.written += int64(n)
		if u.written > maxUnpacked {
			return size, u.tooLarge()
		}
		if !fileio.IsZero(buf[:n]) {
			err = failpoint.Do("write", "scratch", func() error { _, err := to.WriteAt(buf[:n], size); return err })
		}
		if err != nil {
			return size, &scratch.Error{Err: errs.New("cannot unpack %s into %s: %w", u.source.Name, u.scratch.Path(), err).
				Because("Name a folder with more room with --scratch-dir.")}
		}
		see(buf[:n], size)
		size += int64(n)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			u.source.Cut = (&archive.CutError{Err: readErr}).Error()
		}
		if err := u.ctx.Err(); err != nil {
			return size, err
		}
		if readErr != nil {
			return size, to.Truncate(size)
		}
	}
}

// fill is io.ReadFull, but keeps a clean end apart from a reader's own io.ErrUnexpectedEOF.
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = r.Read(buf[n:])
		n += more
	}
	return n, err
}
