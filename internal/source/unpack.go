package source

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// Limits on archives. They sit far above a real data dir, which has some tens of files and 8 GiB of db at most.
const (
	maxWrappers = 6
	maxEntries  = 100_000
	maxKept     = 900 // open files
	maxUnpacked = 256 << 30
	maxWindow   = 1 << 28 // zstd --long=28
	maxZipIndex = 32 << 20
	sniffSize   = 80 << 10
)

// unpacker undoes compression and archives into scratch files.
type unpacker struct {
	ctx     context.Context //nolint:containedctx // it lives for one call
	source  *Source
	scratch scratch.Dir
	inner   string // the part after # in the name
	// picked is set once inner has named something.
	picked   bool
	entries  int
	written  int64
	buffered *bufio.Reader
	formats  map[*File]format
	// links has, for each member in an archive, a part of it that is there only as a link.
	links map[string]string
}

// watched keeps a failure to read a file, which the decoders would pass off as damage to it.
type watched struct {
	ctx context.Context //nolint:containedctx // as in unpacker
	*File
	err error
	// read counts the bytes given, and limit bounds that unless it is 0.
	read, limit int64
}

var errLimit = errors.New("the limit was reached")

func (w *watched) ReadAt(p []byte, off int64) (n int, err error) {
	if w.err = cmp.Or(w.err, w.ctx.Err()); w.err != nil {
		return 0, w.err
	}
	if w.read += int64(len(p)); w.limit > 0 && w.read > w.limit {
		return 0, errLimit
	}
	if n, err = w.File.ReadAt(p, off); !errors.Is(err, io.EOF) && off >= 0 {
		w.err = err
	}
	return n, err
}

// open takes over f, and makes the source from it.
func (u *unpacker) open(f *File, depth int) error {
	err := u.descend(f, depth)
	if err == nil && u.inner != "" && !u.picked {
		return errs.New("%s holds nothing named %s", u.archiveName(), u.inner).Because("Leave out the # and what follows it.")
	}
	return err
}

func (u *unpacker) archiveName() string { return strings.TrimSuffix(u.source.Name, "#"+u.inner) }

func (u *unpacker) descend(f *File, depth int) error {
	r, head := &watched{ctx: u.ctx, File: f}, make([]byte, min(f.Size, sniffSize))
	_, err := r.ReadAt(head, 0)
	kind := sniff(head)
	if err == nil && (kind == boltFormat || kind == unknownFormat && hasPages(r, f.Size)) {
		f.Name = DBName
		u.source.Kind, u.source.Files = Backup, []*File{f}
		return nil
	}
	if err == nil && kind == kineFormat {
		return u.source.takeKine(f, new([]*File))
	}
	defer f.handle.Close()
	switch err = cmp.Or(err, r.err); {
	case err != nil:
		return fmt.Errorf("read %s: %w", u.source.Name, err)
	case kind == unknownFormat:
		return u.source.notASource("%s", u.describe(head))
	case depth >= maxWrappers:
		return u.source.notASource("it has more than %d layers of archives", maxWrappers)
	}
	add, done := progress.Start(u.ctx, "unpacking", f.Size)
	u.links = map[string]string{}
	files, err := u.unwrap(r, kind, add)
	done()
	defer func() { (&Source{Files: files}).Close() }()
	if r.err != nil {
		return fmt.Errorf("read %s: %w", u.source.Name, r.err)
	} else if err != nil {
		return err
	}
	next, err := u.choose(&files)
	if next == nil {
		return err
	}
	if u.formats[next] == kineFormat {
		return u.source.takeKine(next, &files)
	}
	return u.descend(next, depth+1)
}

// keep copies an entry to a scratch file, if it may be part of a source.
func (u *unpacker) keep(files []*File, stat fileio.Stat, r io.Reader, always bool) ([]*File, error) {
	if u.entries++; u.entries > maxEntries || len(files) >= maxKept {
		return files, u.source.notASource("it has more than %d entries, or more than %d of etcd's files", maxEntries, maxKept)
	}
	if !stat.Mode.IsRegular() {
		return files, nil
	}
	if u.buffered == nil {
		u.buffered, u.formats = bufio.NewReaderSize(nil, sniffSize), map[*File]format{}
	}
	u.buffered.Reset(&sticky{Reader: r})
	head, _ := u.buffered.Peek(sniffSize) // the copy meets the same error
	kind := sniff(head)
	if _, _, ok := memberPath(stat.Name); !ok && !always && !isSideFile(stat.Name) && kind == unknownFormat {
		return files, nil
	}
	if stat.Size > maxUnpacked-u.written {
		return files, u.tooLarge()
	}
	f, err := u.spill(stat, u.buffered)
	if f != nil {
		files, u.formats[f] = append(without(files, f.Name), f), kind
	}
	return files, err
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
			f.handle.Close()
		}
		return same
	})
}

func (u *unpacker) tooLarge() error {
	return u.source.notASource("it unpacks to more than %s", prose.Size(maxUnpacked))
}

// spill writes r to a scratch file, leaving holes for zeros. Input that ends early is kept, to be diagnosed.
func (u *unpacker) spill(stat fileio.Stat, r io.Reader) (*File, error) {
	handle, err := u.scratch.File()
	if err != nil {
		return nil, err
	}
	f := &File{stat, handle}
	f.Size = 0
	buf := make([]byte, 256<<10)
	for {
		n, readErr := fill(r, buf)
		if u.written += int64(n); u.written > maxUnpacked {
			return f, u.tooLarge()
		}
		if !fileio.IsZero(buf[:n]) {
			err = failpoint.Do("write", "scratch", func() error { _, err := handle.WriteAt(buf[:n], f.Size); return err })
		}
		if err != nil {
			return f, errs.New("cannot unpack %s into %s: %w", u.source.Name, u.scratch.Path(), err).Because("Name a folder with more room with --scratch-dir.")
		}
		f.Size += int64(n)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			u.source.Cut = "the archive is cut short or damaged: " + readErr.Error()
		}
		if err := u.ctx.Err(); err != nil {
			return f, err
		}
		if readErr != nil {
			return f, handle.Truncate(f.Size)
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
