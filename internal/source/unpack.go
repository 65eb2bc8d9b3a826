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

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/source/archive"
)

// Limits on archives. They sit far above a real data dir, which has some tens of files and 8 GiB of db at most.
const (
	maxWrappers = 6
	maxEntries  = 100_000
	maxKept     = 900 // open files
	maxUnpacked = 256 << 30
)

// unpacker makes a source from one file, undoing compression and archives into scratch files.
type unpacker struct {
	ctx     context.Context //nolint:containedctx // it lives for one call
	source  *Source
	scratch scratch.Dir
	unlock  archive.Unlock
	// inner is the part after # in the name, and picked is set once it has named something.
	inner  string
	picked bool
	// entries and written count towards the limits, over all layers.
	entries  int
	written  int64
	buffered *bufio.Reader
	formats  map[*File]format
	// links has, for each member in an archive, a part of it that is there only as a link.
	links map[string]string
	// tar is the plain tar that is being unpacked, or nil.
	tar *File
}

// open takes over f, and makes the source from it.
func (u *unpacker) open(f *File) error {
	err := u.descend(f, 0)
	if err == nil && u.inner != "" && !u.picked {
		return errs.New("%s holds nothing named %s", u.archiveName(), u.inner).Because("Leave out the # and what follows it.")
	}
	return err
}

func (u *unpacker) archiveName() string { return strings.TrimSuffix(u.source.Name, "#"+u.inner) }

// descend takes over f, which is inside depth layers. It becomes the source's file, or is unpacked and closed.
func (u *unpacker) descend(f *File, depth int) error {
	r, head := &watched{ctx: u.ctx, File: f}, make([]byte, min(f.Size, sniffSize))
	_, err := r.ReadAt(head, 0)
	kind := sniff(head)
	if err == nil && kind == unknownFormat && hasPages(r, f.Size) {
		kind = boltFormat
	}
	switch {
	case err == nil && kind == boltFormat:
		f.Name = DBName
		u.source.Kind, u.source.Files = Backup, []*File{f}
		return nil
	case err == nil && (kind == walFormat || kind == unknownFormat && hasSegmentName(f.Name)):
		u.source.Files = []*File{f}
		return u.source.arrangeLoose()
	case err == nil && kind == kineFormat:
		return u.source.takeKine(f, new([]*File))
	}
	defer f.close()
	switch {
	case err != nil || r.err != nil:
		return fmt.Errorf("read %s: %w", u.source.Name, cmp.Or(err, r.err))
	case kind == unknownFormat && f.Unreadable().Touch(0, int64(len(head))):
		return errs.New("read %s: %w", u.source.Name, f.Unreadable().Check(0, f.Size)).
			Because("Nothing in the rest shows what kind of file it is. Copy the disk with ddrescue, which tries harder, and use the copy.")
	case kind == unknownFormat:
		why, start := u.describe(head)
		return errs.New("%w", &NotASourceError{Name: u.source.Name, Why: why, Damaged: u.source.Cut != "", start: start})
	case depth >= maxWrappers:
		return u.source.notASource("it has more than %d layers of archives", maxWrappers)
	}
	files, err := u.unwrap(r, archive.Detect(head))
	defer func() { closeAll(files) }() // those that are left once the source has taken its own
	if err != nil {
		return err
	}
	next, err := u.choose(&files)
	if next == nil {
		return err
	}
	u.takeCompanion(next, files)
	if u.formats[next] == kineFormat {
		return u.source.takeKine(next, &files)
	}
	return u.descend(next, depth+1)
}

// unwrap returns the files in one wrapper that may be part of a source. The caller closes them, even after an error.
func (u *unpacker) unwrap(f *watched, wrapper *archive.Wrapper) (files []*File, err error) {
	add, done := progress.Start(u.ctx, "unpacking", f.Size)
	defer done()
	u.links, u.tar, f.strict = map[string]string{}, nil, !wrapper.Plain()
	if wrapper.Plain() {
		u.tar = f.File
	}
	layers, err := wrapper.Walk(archive.Input{ReaderAt: f, Stat: f.Stat, Progress: add, Unlock: u.unlock}, func(e archive.Entry) (err error) {
		e = resolveHardLink(e, files)
		u.noteLink(e.Stat)
		files, err = u.keep(files, e.Stat, e.Content, e.Sole)
		return err
	})
	u.source.Wrappers = append(u.source.Wrappers, layers...)
	if f.err != nil {
		return files, fmt.Errorf("read %s: %w", u.source.Name, f.err)
	}
	u.noteUnreadable(f.File, files)
	if cut, ok := errors.AsType[*archive.CutError](err); ok {
		u.source.Cut = cmp.Or(u.source.Cut, cut.Error())
		return files, nil
	}
	if unreadable, ok := errors.AsType[*archive.UnreadableError](err); ok {
		return files, errs.New("%w", &NotASourceError{Name: u.source.Name, Why: unreadable.Why, Damaged: unreadable.Damaged})
	}
	if locked, ok := errors.AsType[*archive.LockedError](err); ok {
		locked.Name = u.source.Name
	}
	return files, err
}

// noteUnreadable records what was unreadable in an archive. Unless all of it lay inside the files that were kept, where it
// is damage like any other, it may have hidden a file.
func (u *unpacker) noteUnreadable(wrapped *File, kept []*File) {
	lost := wrapped.Unreadable()
	if lost == nil {
		return
	}
	if u.source.lostInArchive == nil { // the outermost archive is the one on the disk
		u.source.lostInArchive = lost
	}
	unplaced := lost.Length()
	for _, f := range kept {
		unplaced -= f.Unreadable().Length()
	}
	if unplaced != 0 {
		u.source.Cut = (&archive.CutError{Err: lost.Check(0, wrapped.Size)}).Error()
	}
}

// resolveHardLink gives a hard link the content of its target, if that was kept.
func resolveHardLink(e archive.Entry, kept []*File) archive.Entry {
	if e.HardLink == "" {
		return e
	}
	if at := slices.IndexFunc(kept, func(f *File) bool { return entryName(f.Name) == entryName(e.HardLink) }); at >= 0 {
		e.Mode, e.Content = kept[at].Mode, io.NewSectionReader(kept[at].blob, 0, kept[at].Size)
	}
	return e
}

// watched keeps a failure to read a file, which the decoders would pass off as damage to it.
type watched struct {
	ctx context.Context //nolint:containedctx // as in unpacker
	*File
	err error
	// strict stops a read at unreadable bytes. A decompressor would make plausible garbage of their filler.
	strict bool
}

func (w *watched) ReadAt(p []byte, off int64) (int, error) {
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	if w.err != nil {
		return 0, w.err
	}
	n, err := w.File.ReadAt(p, off)
	// An offset outside the file comes from a damaged archive, and is no failure of the disk.
	if !errors.Is(err, io.EOF) && off >= 0 {
		w.err = err
	}
	if lost, found := w.Unreadable().First(off, int64(n)); found && w.strict {
		return int(max(lost.Offset-off, 0)), badsector.Error{Range: lost}
	}
	return n, err
}
