// Package source recognises what a path holds, by its content, and opens it for reading. It never writes to one.
package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source/archive"
)

// DBName is the name of the db within a data dir or a backup.
const DBName = "snap/db"

// Options says how to open a source.
type Options struct {
	WALDir  string
	Scratch scratch.Dir
	// Unlock opens age files. Without it they give an *archive.LockedError.
	Unlock archive.Unlock
}

// Header is what is known of a source before its files are read.
type Header struct {
	// Name is the source as the operator typed it.
	Name string `json:"source"`
	Kind Kind   `json:"kind"`
	// Dir is the data dir, or kine's database, and WALDir a separate WAL folder, on the source's own host. Both are empty
	// for an archive.
	Dir    string `json:"dir,omitempty"`
	WALDir string `json:"wal_dir,omitempty"`
	// Wrappers names the archives and compression that were undone, outermost first.
	Wrappers []string `json:"wrappers,omitempty"`
	// Cut says why the wrapping could not be undone to its end.
	Cut string `json:"cut,omitempty"`
}

// Source is an open data dir or backup.
type Source struct {
	Header
	// Files holds the files and folders in name order.
	Files []*File
	// Saved is the encryption config that came in the same archive.
	Saved SavedConfig

	// lostInArchive is what was unreadable in the archive that the files came from.
	lostInArchive badsector.Ranges
	// borrowed is set if the files are those of a Still.
	borrowed bool
}

// Open recognises and opens a local path.
func Open(ctx context.Context, name string, opts Options) (*Source, error) {
	s := &Source{Header: Header{Name: name}}
	return s.finish(s.open(ctx, opts))
}

// OpenBlob recognises and opens a backup or an archive that is kept anywhere. It takes over the blob, even if it fails.
// inner picks one of several sources in an archive, as the part after # does in a path.
func OpenBlob(ctx context.Context, name string, b Blob, inner string, opts Options) (*Source, error) {
	s := &Source{Header: Header{Name: name}}
	return s.finish(s.unpack(ctx, fileOf(b), inner, opts))
}

// finish ends the opening of a source, with the error that it met.
func (s *Source) finish(err error) (*Source, error) {
	if err == nil {
		s.sort()
		return s, nil
	}
	s.Close()
	if errors.Is(err, fs.ErrPermission) {
		return nil, errs.New("cannot read %s: %w", s.Name, err).
			Because("etcd's files are private to their owner. Run this as root, or add --sudo for an ssh:// source.")
	}
	return nil, err
}

func (s *Source) open(ctx context.Context, opts Options) error {
	if db := kineAt(s.Name); db != "" {
		return s.addKine(db, "")
	}
	name, inner, info, err := locate(s.Name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := brokenLink(name); err != nil {
			return err
		}
		return absent(name)
	case err != nil:
		return err
	case info.IsDir():
		return s.openDir(opts.WALDir)
	case !info.Mode().IsRegular():
		return s.notASource("it is a pipe, socket or device, not a file. Save its contents to a file first")
	}
	f, err := openFile(name, filepath.Base(name))
	if err != nil {
		return err
	}
	return s.unpack(ctx, f, inner, opts)
}

// locate finds the path that a name means. A name that is no path as a whole may be ARCHIVE#INNER.
func locate(name string) (path, inner string, info fs.FileInfo, err error) {
	info, err = os.Stat(name)
	if errors.Is(err, syscall.ENOTDIR) { // a file with a trailing slash
		name = strings.TrimRight(name, "/")
		info, err = os.Stat(name)
	}
	if at := strings.LastIndexByte(name, '#'); err != nil && at > 0 {
		if outer, missing := os.Stat(name[:at]); missing == nil && !outer.IsDir() {
			return name[:at], name[at+1:], outer, nil
		}
	}
	return name, "", info, err
}

func (s *Source) unpack(ctx context.Context, f *File, inner string, opts Options) error {
	return (&unpacker{ctx: ctx, source: s, scratch: opts.Scratch, unlock: opts.Unlock, inner: inner}).open(f)
}

// NotASourceError means that a file's own content keeps it from being a source. No other error says that.
type NotASourceError struct {
	// Why is a clause, such as "it is an empty file".
	Name, Why string
	// Damaged is set if its wrapping is cut short or damaged, and OtherFiles if it is a whole archive of other things.
	Damaged, OtherFiles bool
	// start quotes the file. It is no part of Why, since a file that the operator has not named may hold a key.
	start string
}

func (e *NotASourceError) Error() string {
	return e.Name + " is not an etcd data dir or backup: " + e.Why + e.start
}

func (s *Source) notASource(why string, args ...any) *errs.Error {
	return errs.New("%w", &NotASourceError{Name: s.Name, Why: fmt.Sprintf(why, args...), Damaged: s.Cut != ""})
}

func (s *Source) sort() {
	slices.SortFunc(s.Files, func(a, b *File) int { return strings.Compare(a.Name, b.Name) })
}

// Close closes the files.
func (s *Source) Close() {
	if !s.borrowed {
		closeAll(s.Files)
	}
}

// File returns the regular file with this name, or nil.
func (s *Source) File(name string) *File {
	for _, f := range s.Files {
		if f.Name == name && f.regular() {
			return f
		}
	}
	return nil
}

// match returns the regular files whose names fit a pattern.
func (s *Source) match(pattern string) []*File {
	var out []*File
	for _, f := range s.Files {
		if ok, _ := path.Match(pattern, f.Name); ok && f.regular() {
			out = append(out, f)
		}
	}
	return out
}

func (s *Source) segments() []wal.File {
	var out []wal.File
	for _, f := range s.match("wal/*.wal") {
		if _, _, ok := wal.ParseName(path.Base(f.Name)); ok {
			out = append(out, wal.File{Name: path.Base(f.Name), Size: f.Size, ReaderAt: f})
		}
	}
	return out
}
