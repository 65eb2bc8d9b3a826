// Package source recognises what a path holds, by its content, and opens it for reading. It never writes to one.
package source

import (
	"cmp"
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

	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/text"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// Kind is what a source is.
type Kind string

// The kinds of source.
const (
	DataDir Kind = "data-dir"
	// Backup is a db on its own: a snapshot, or a copy of member/snap/db.
	Backup Kind = "backup"
	// Kine is kine's SQLite database, with its -wal.
	Kine Kind = "kine"
)

// DBName is the name of the db within a data dir or a backup.
const DBName = "snap/db"

// Options says how to open a source.
type Options struct {
	WALDir  string
	Scratch scratch.Dir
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
}

// Open recognises and opens a local path.
func Open(ctx context.Context, name string, opts Options) (*Source, error) {
	s := &Source{Header: Header{Name: name}}
	if err := s.open(ctx, opts); err != nil {
		s.Close()
		if errors.Is(err, fs.ErrPermission) {
			return nil, fail.New("cannot read %s: %w", name, err).Because("etcd's files are private to their owner. Run this as root, or add --sudo for an ssh:// source.")
		}
		return nil, err
	}
	s.sort()
	return s, nil
}

func (s *Source) open(ctx context.Context, opts Options) error {
	if db := kineAt(s.Name); db != "" {
		return s.addKine(db, "")
	}
	name, inner := s.Name, ""
	info, err := os.Stat(name)
	if errors.Is(err, syscall.ENOTDIR) { // a file with a trailing slash
		name = strings.TrimRight(name, "/")
		info, err = os.Stat(name)
	}
	if at := strings.LastIndexByte(name, '#'); err != nil && at > 0 {
		if archive, err2 := os.Stat(name[:at]); err2 == nil && !archive.IsDir() {
			name, inner, info, err = name[:at], name[at+1:], archive, nil
		}
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return cmp.Or(brokenLink(name), absent(name))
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
	return (&unpacker{ctx: ctx, source: s, scratch: opts.Scratch, inner: inner}).open(f, 0)
}

func (s *Source) notASource(why string, args ...any) *fail.Error {
	return fail.New("%s is not an etcd data dir or backup: %s", s.Name, fmt.Sprintf(why, args...))
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isMember(dir string) bool {
	return isDir(filepath.Join(dir, "snap")) || isDir(filepath.Join(dir, "wal"))
}

// DataDirOf returns the data dir that a path names, which may be its member folder, or the kine database that it names.
func DataDirOf(dir string) string {
	if db := kineAt(filepath.Clean(dir)); db != "" {
		return db
	}
	if dir = filepath.Clean(dir); !isMember(dir) || isMember(filepath.Join(dir, "member")) {
		return dir
	}
	for _, candidate := range []func(string) (string, error){filepath.Abs, filepath.EvalSymlinks} {
		if full, err := candidate(dir); err == nil && filepath.Base(full) == "member" {
			if filepath.Base(dir) == "member" {
				return filepath.Dir(dir)
			}
			return filepath.Dir(full)
		}
	}
	return dir
}

func (s *Source) openDir(walDir string) error {
	s.Kind, s.Dir, s.WALDir = DataDir, DataDirOf(s.Name), walDir
	member := filepath.Join(s.Dir, "member")
	if _, err := os.Stat(member); errors.Is(err, fs.ErrPermission) {
		return err
	} else if err := brokenLink(member); err != nil {
		return err
	}
	switch {
	case isDir(member):
	case isMember(s.Dir): // a member folder under another name can be read, but etcd cannot start on it
		member, s.Dir = s.Dir, ""
	default:
		return s.describeFolder()
	}
	if walDir != "" && !isDir(walDir) {
		return fail.New("the WAL folder %s does not exist", walDir)
	}
	return s.addMember(member, walDir)
}

// OpenMember opens a folder as a member, whatever its name and however little it holds. It opens a file as kine's
// database, and walDir then names a second place beside which its -wal and -shm may be.
func OpenMember(member, walDir string) (*Source, error) {
	s, add := &Source{Header: Header{Name: member}}, (*Source).addKine
	if info, err := os.Stat(member); err != nil || info.IsDir() {
		s.Kind, s.WALDir, add = DataDir, walDir, (*Source).addMember
	}
	if err := add(s, member, walDir); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Source) addMember(member, walDir string) error {
	folders := map[string]string{".": member, "snap": filepath.Join(member, "snap"), "wal": cmp.Or(walDir, filepath.Join(member, "wal"))}
	for name, dir := range folders {
		if err := s.addFolder(name, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.sort()
	return nil
}

func (s *Source) sort() {
	slices.SortFunc(s.Files, func(a, b *File) int { return strings.Compare(a.Name, b.Name) })
}

func (s *Source) addFolder(name, dir string) error {
	self, err := openFile(dir, name)
	if err != nil {
		return err
	}
	s.Files = append(s.Files, self)
	names, err := Names(dir)
	for _, child := range names {
		if name == "." && (child == "snap" || child == "wal") {
			continue
		}
		f, err := openFile(filepath.Join(dir, child), path.Join(name, child))
		if errors.Is(err, fs.ErrNotExist) { // a running etcd purges files
			continue
		}
		if err != nil {
			return err
		}
		s.Files = append(s.Files, f)
	}
	return err
}

// describeFolder says what a folder holds instead, and points to any data dirs in it.
func (s *Source) describeFolder() error {
	names, err := Names(s.Dir)
	switch {
	case err != nil:
		return err
	case len(names) == 0:
		return s.notASource("it is an empty folder")
	case slices.Contains(names, "member"):
		return s.unfinished("its member is a file")
	}
	var below []string
	for _, name := range names {
		if dir := filepath.Join(s.Name, name); isMember(filepath.Join(dir, "member")) || kineAt(dir) != "" {
			below = append(below, dir)
		}
	}
	if member := filepath.Join(s.Name, ".."); isMember(member) {
		return s.notASource("it is only one folder of a member").Try(text.Rescue("diagnose", DataDirOf(member)))
	}
	failure := s.notASource("it is a folder with no member/ in it, holding %s", text.Safe(text.List(names, 6)))
	if len(below) > 0 {
		failure.Because("There are data dirs inside it.").Try(text.Rescue(append([]string{"diagnose"}, below...)...))
	}
	return failure
}

func (s *Source) unfinished(sign string) error {
	return s.notASource("%s, as an unfinished repair or restore leaves it", sign).
		Because("Run that command again to finish it, or reverse it.").Try(text.Rescue("undo", s.Name))
}

// Close closes the files.
func (s *Source) Close() {
	for _, f := range s.Files {
		if f.handle != nil {
			f.handle.Close()
		}
	}
}

// File returns the regular file with this name, or nil.
func (s *Source) File(name string) *File {
	for _, f := range s.Files {
		if f.Name == name && f.handle != nil {
			return f
		}
	}
	return nil
}

// match returns the regular files whose names fit a pattern.
func (s *Source) match(pattern string) []*File {
	var out []*File
	for _, f := range s.Files {
		if ok, _ := path.Match(pattern, f.Name); ok && f.handle != nil {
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

// Holder is a process that has a member open.
type Holder struct {
	File string `json:"file"`
	// PID is 0 when the process cannot be seen from here.
	PID     int    `json:"pid,omitempty"`
	Command string `json:"command,omitempty"`
}

func (h Holder) String() string {
	if h.PID <= 0 {
		return "a process holds the lock on " + h.File
	}
	return fmt.Sprintf("process %d (%s) holds the lock on %s", h.PID, h.Command, h.File)
}

func holderOf(file string, pid int) *Holder {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)) // it may be in another namespace
	return &Holder{file, max(pid, 0), strings.TrimSpace(string(command))}
}

// Holder finds a process that holds etcd's or SQLite's locks, without taking any.
func (s *Source) Holder() *Holder {
	if s.Kind == Kine {
		return s.kineHolder()
	}
	if db := s.File(DBName); db != nil {
		if pid, locked := flockHolder(db.handle); locked {
			return holderOf(DBName, pid)
		}
	}
	for _, f := range s.match("wal/*") {
		if _, locked := rangeHolder(f.handle); locked {
			return &Holder{File: f.Name}
		}
	}
	return nil
}
