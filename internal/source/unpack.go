package source

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcd-rescue/internal/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/fault"
	"github.com/etcdrescue/etcd-rescue/internal/progress"
	"github.com/etcdrescue/etcd-rescue/internal/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// Limits on archives. They sit far above a real data dir, which has some tens of files and 8 GiB of db at most.
const (
	maxWrappers = 6
	maxEntries  = 100_000
	maxKept     = 900 // open files
	maxUnpacked = 256 << 30
	maxWindow   = 1 << 28 // zstd --long=28
	sniffSize   = 80 << 10
)

type format string

const (
	unknownFormat format = ""
	boltFormat    format = "db"
	kineFormat    format = "kine"
	gzipFormat    format = "gzip"
	zstdFormat    format = "zstd"
	zipFormat     format = "zip"
	tarFormat     format = "tar"
)

func sniff(head []byte) format {
	switch {
	case bytes.HasPrefix(head, []byte{0x1f, 0x8b}):
		return gzipFormat
	case bytes.HasPrefix(head, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		return zstdFormat
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return zipFormat
	case len(head) > 262 && string(head[257:262]) == "ustar":
		return tarFormat
	case bolt.HasMagic(head):
		return boltFormat
	case looksLikeKine(head):
		return kineFormat
	}
	return unknownFormat
}

// unpacker undoes compression and archives into scratch files.
type unpacker struct {
	ctx     context.Context //nolint:containedctx // it lives for one call
	source  *Source
	scratch scratch.Dir
	inner   string // the part after # in the name
	entries int
	written int64
}

// open takes over f, and makes the source from it.
func (u *unpacker) open(f *File, depth int) error {
	head := make([]byte, min(f.Size, sniffSize))
	_, err := f.ReadAt(head, 0)
	kind := sniff(head)
	if err == nil && (kind == boltFormat || kind == unknownFormat && hasPages(f)) {
		f.Name = DBName
		u.source.Kind, u.source.Files = Backup, []*File{f}
		return nil
	}
	if err == nil && kind == kineFormat {
		u.source.takeKine(f, new([]*File))
		return nil
	}
	defer f.handle.Close()
	switch {
	case err != nil:
		return fmt.Errorf("read %s: %w", u.source.Name, err)
	case kind == unknownFormat:
		return u.source.notASource("%s", u.describe(head))
	case depth >= maxWrappers:
		return u.source.notASource("it has more than %d layers of archives", maxWrappers)
	}
	add, done := progress.Start(u.ctx, "unpacking", f.Size)
	files, err := u.unwrap(f, kind, add)
	done()
	defer func() { (&Source{Files: files}).Close() }()
	if err != nil {
		return err
	}
	next, err := u.choose(&files)
	if next == nil {
		return err
	}
	if formatOf(next) == kineFormat {
		u.source.takeKine(next, &files)
		return nil
	}
	return u.open(next, depth+1)
}

// hasPages recognises a db that has lost both meta pages, by pages that carry their own numbers.
func hasPages(f *File) bool {
	found := 0
	var head [10]byte
	for id := int64(2); id < min(f.Size/4096, 4096) && found < 2; id++ {
		if _, err := f.ReadAt(head[:], id*4096); err == nil && head == [10]byte{0: byte(id), 1: byte(id >> 8), 8: 2} {
			found++
		}
	}
	return found == 2
}

func (u *unpacker) describe(head []byte) string {
	subject := "it"
	if w := u.source.Wrappers; len(w) > 0 {
		subject = "what is inside the " + w[len(w)-1]
	}
	line, _, _ := bytes.Cut(bytes.TrimSpace(head[:min(len(head), 60)]), []byte("\n"))
	switch {
	case u.source.Cut != "":
		return u.source.Cut
	case len(head) == 0:
		return subject + " is an empty file"
	case isZero(head):
		return subject + " starts with nothing but zeros"
	case bytes.HasPrefix(head, []byte("\xfd7zXZ")), bytes.HasPrefix(head, []byte("BZh")):
		return subject + " is compressed with xz or bzip2; unpack it first"
	case sqlite.HasLogMagic(head):
		return subject + " is the -wal of an SQLite database. Give state.db, and keep this file beside it"
	case bytes.Contains(head[:min(len(head), 40)], []byte(`{"Root":`)):
		return subject + " is a raft snapshot (.snap), which holds the membership and no keys. Give the whole data dir"
	case len(head) > 10 && head[8] == 0x08 && head[9] == 4 && head[10] == 0x10:
		return subject + " is one WAL segment. Give the whole data dir"
	case utf8.Valid(line) && text.Safe(strings.TrimSpace(string(line))) == strings.TrimSpace(string(line)):
		return fmt.Sprintf("%s is text, starting %q", subject, line)
	}
	return fmt.Sprintf("%s starts with the bytes % x", subject, head[:min(len(head), 8)])
}

// unwrap returns the files in one archive. A compressed file that is no tar counts as an archive of one.
func (u *unpacker) unwrap(f *File, kind format, add func(int64)) ([]*File, error) {
	u.source.Wrappers = append(u.source.Wrappers, string(kind))
	r := progress.Reader(io.NewSectionReader(f, 0, f.Size), add)
	switch kind {
	case zipFormat:
		return u.unzip(f)
	case gzipFormat:
		z, err := gzip.NewReader(r)
		if err != nil {
			return nil, u.source.notASource("its gzip header is damaged: %v", err)
		}
		r = z
	case zstdFormat:
		z, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		defer z.Close()
		r = z
	default:
		return u.untar(r)
	}
	buffered := bufio.NewReaderSize(r, sniffSize)
	head, err := buffered.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, u.source.notASource("its %s stream is damaged: %v", kind, err)
	}
	if sniff(head) == tarFormat {
		u.source.Wrappers = append(u.source.Wrappers, string(tarFormat))
		return u.untar(buffered)
	}
	return u.keep(nil, Stat{Name: f.Name, Mode: f.Mode, ModTime: f.ModTime}, buffered, true)
}

func (u *unpacker) untar(r io.Reader) (files []*File, err error) {
	archive := tar.NewReader(r)
	for u.source.Cut == "" {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// A compressor's checksum comes after the tar's end.
			if _, err = io.Copy(io.Discard, io.LimitReader(r, 1<<20)); err == nil {
				break
			}
		}
		if err != nil {
			u.source.Cut = "the archive is cut short or damaged: " + err.Error()
			break
		}
		stat := Stat{Name: h.Name, Mode: h.FileInfo().Mode(), UID: h.Uid, GID: h.Gid, ModTime: h.ModTime}
		if h.Typeflag == tar.TypeLink {
			continue
		}
		if files, err = u.keep(files, stat, archive, false); err != nil {
			return files, err
		}
	}
	return files, nil
}

func (u *unpacker) unzip(f *File) (files []*File, err error) {
	archive, err := zip.NewReader(f, f.Size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // no name is ever used as a path
		return nil, u.source.notASource("it is a zip that is cut short or damaged: %v", err)
	}
	for _, entry := range archive.File {
		r, err := entry.Open()
		if err != nil {
			return files, u.source.notASource("its entry %q cannot be read: %v", entry.Name, err)
		}
		files, err = u.keep(files, Stat{Name: entry.Name, Mode: entry.Mode(), ModTime: entry.Modified}, r, false)
		r.Close()
		if err != nil {
			return files, err
		}
	}
	return files, nil
}

// memberPath splits an archive entry into the folder that holds a member and the name within the member.
func memberPath(name string) (member, within string, ok bool) {
	dir, base := path.Split(path.Clean("/" + name))
	member, folder := path.Split(path.Clean(dir))
	ok = (folder == "snap" && (base == "db" || strings.Contains(base, ".snap")) || folder == "wal" && strings.HasSuffix(base, ".wal")) &&
		!strings.HasPrefix(base, "._") // macOS adds these
	return strings.Trim(strings.TrimSuffix(member, "member/"), "/"), folder + "/" + base, ok
}

// keep copies an entry to a scratch file, if it may be part of a source.
func (u *unpacker) keep(files []*File, stat Stat, r io.Reader, always bool) ([]*File, error) {
	if u.entries++; u.entries > maxEntries || len(files) >= maxKept {
		return files, u.source.notASource("it has more than %d entries, or more than %d of etcd's files", maxEntries, maxKept)
	}
	if !stat.Mode.IsRegular() {
		return files, nil
	}
	buffered := bufio.NewReaderSize(r, sniffSize)
	head, _ := buffered.Peek(sniffSize) // the copy meets the same error
	if _, _, ok := memberPath(stat.Name); !ok && !always && !isSideFile(stat.Name) && sniff(head) == unknownFormat {
		return files, nil
	}
	f, err := u.spill(stat, buffered)
	if f != nil {
		files = append(files, f)
	}
	return files, err
}

// spill writes r to a scratch file, leaving holes for zeros. Input that ends early is kept, to be diagnosed.
func (u *unpacker) spill(stat Stat, r io.Reader) (*File, error) {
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
			return f, u.source.notASource("it unpacks to more than %s", text.Size(maxUnpacked))
		}
		if !isZero(buf[:n]) {
			err = fault.Do("write", "scratch", func() error { _, err := handle.WriteAt(buf[:n], f.Size); return err })
		}
		if err != nil {
			return f, fail.New("cannot unpack %s into %s: %w", u.source.Name, u.scratch.Path(), err).Because("Name a folder with more room with --scratch-dir.")
		}
		f.Size += int64(n)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			u.source.Cut = "the archive is cut short or damaged: " + readErr.Error()
		}
		if readErr != nil || u.ctx.Err() != nil {
			return f, cmp.Or(u.ctx.Err(), handle.Truncate(f.Size))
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

// choose takes what the source consists of out of files: a member's files, or else one file to open further.
func (u *unpacker) choose(files *[]*File) (*File, error) {
	members, others := map[string][]*File{}, map[string]*File{}
	for _, f := range *files {
		if member, _, ok := memberPath(f.Name); ok {
			members[member] = append(members[member], f)
		} else if !isSideFile(f.Name) {
			others[strings.TrimPrefix(path.Clean(f.Name), "/")] = f
		}
	}
	names := slices.Sorted(maps.Keys(members))
	if len(names) == 0 || u.inner != "" {
		names = append(names, slices.Sorted(maps.Keys(others))...)
	}
	if wanted := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !strings.HasSuffix("/"+name, "/"+strings.Trim(u.inner, "/"))
	}); u.inner != "" && len(wanted) == 1 {
		names = wanted
	}
	if len(names) > 1 {
		if dbs := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return others[name] == nil || !isDB(others[name]) }); len(dbs) == 1 && u.inner == "" {
			names = dbs // backups of whole control planes hold other archives beside the snapshot
		}
	}
	switch {
	case len(names) == 0:
		return nil, u.source.notASource("%s", cmp.Or(u.source.Cut, "the archive holds no db, snapshot or WAL"))
	case len(names) > 1:
		archive, _, _ := strings.Cut(u.source.Name, "#")
		return nil, fail.New("%s holds several sources: %s", archive, text.Safe(text.List(names, 8))).
			Because("Name the ones you mean after a #.").
			Try(text.Rescue(append([]string{"diagnose"}, text.Map(names, func(name string) string { return archive + "#" + name })...)...))
	}
	chosen := members[names[0]]
	if chosen == nil {
		chosen = []*File{others[names[0]]}
	}
	*files = slices.DeleteFunc(*files, func(f *File) bool { return slices.Contains(chosen, f) })
	if members[names[0]] == nil {
		return chosen[0], nil
	}
	for _, f := range chosen {
		_, f.Name, _ = memberPath(f.Name)
	}
	u.source.Kind, u.source.Files = DataDir, chosen
	return nil, nil
}

func isDB(f *File) bool { return slices.Contains([]format{boltFormat, kineFormat}, formatOf(f)) }

func formatOf(f *File) format {
	head := make([]byte, min(f.Size, sniffSize))
	if _, err := f.ReadAt(head, 0); err != nil {
		return unknownFormat
	}
	return sniff(head)
}
