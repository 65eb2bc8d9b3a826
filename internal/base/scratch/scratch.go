// Package scratch hands out temporary files that have no name, so that not even a kill leaves a copy of secrets behind.
package scratch

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// Dir is where scratch files go. The zero value picks a folder.
type Dir string

// Path is the folder. /var/tmp comes before /tmp, which is often memory.
func (d Dir) Path() string {
	switch {
	case d != "":
		return string(d)
	case os.Getenv("TMPDIR") == "" && unix.Access("/var/tmp", unix.W_OK) == nil:
		return "/var/tmp"
	}
	return os.TempDir()
}

const advice = "Name a folder on another disk with --scratch-dir."

// Error is a failure for want of scratch space. It says nothing about the source that was being read.
type Error struct{ Err error }

func (e *Error) Error() string { return e.Err.Error() }

func (e *Error) Unwrap() error { return e.Err }

// File makes an empty file that vanishes when it is closed.
func (d Dir) File() (*os.File, error) {
	if err := failpoint.Check("scratch", d.Path()); err != nil {
		return nil, &Error{err}
	}
	f, err := os.CreateTemp(d.Path(), "etcd-rescue-")
	if err != nil {
		return nil, &Error{errs.New("cannot make a scratch file: %w", err).Because(advice)}
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Folder runs use with a private folder, for libraries that insist on paths, and removes it afterwards. Unlike a
// File, it outlasts a kill.
func (d Dir) Folder(use func(path string) error) error {
	if err := failpoint.Check("scratch", d.Path()); err != nil {
		return err
	}
	path, err := os.MkdirTemp(d.Path(), "etcd-rescue-")
	if err != nil {
		return errs.New("cannot make a scratch folder: %w", err).Because(advice)
	}
	defer os.RemoveAll(path)
	return use(path)
}

// Need fails unless the folder has room for this many bytes.
func (d Dir) Need(bytes int64) error {
	space, err := SpaceAt(d.Path())
	if err != nil || space.Free >= bytes {
		return err
	}
	return &Error{space.Lacks(d.Path(), bytes).Because(advice)}
}

// Space describes a filesystem.
type Space struct {
	Free   int64  `json:"free"`
	Total  int64  `json:"total"`
	Device uint64 `json:"device"`
}

// Lacks is the error for a filesystem with less room than is needed.
func (s Space) Lacks(where string, need int64) *errs.Error {
	return errs.New("too little disk space in %s: %d bytes (%s) are needed and %s are free",
		where, need, prose.Size(need), prose.Size(s.Free))
}

// SpaceAt measures the filesystem that holds path, or would hold it.
func SpaceAt(path string) (Space, error) {
	var st unix.Stat_t
	for unix.Stat(path, &st) != nil && filepath.Dir(path) != path {
		path = filepath.Dir(path)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return Space{}, fmt.Errorf("measure the free space of %s: %w", path, err)
	}
	block := uint64(fs.Bsize)
	device := uint64(st.Dev) //nolint:unconvert // Dev is 32 bits on macOS
	return Space{Free: int64(fs.Bavail * block), Total: int64(fs.Blocks * block), Device: device}, nil
}
