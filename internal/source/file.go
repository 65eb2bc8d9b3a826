package source

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/fault"
)

// Stat describes one file or folder of a source.
type Stat struct {
	// Name is relative to member/: "snap/db", "wal/….wal". The member folder itself is ".".
	Name    string      `json:"name"`
	Size    int64       `json:"size"`
	Mode    fs.FileMode `json:"mode"`
	UID     int         `json:"uid"`
	GID     int         `json:"gid"`
	ModTime time.Time   `json:"modified"`
}

// StatOf describes a file under a name.
func StatOf(name string, info fs.FileInfo) Stat {
	s := Stat{Name: name, Size: info.Size(), Mode: info.Mode(), ModTime: info.ModTime()}
	if sys, ok := info.Sys().(*syscall.Stat_t); ok {
		s.UID, s.GID = int(sys.Uid), int(sys.Gid)
	}
	return s
}

// File is one open file of a source.
type File struct {
	Stat
	handle *os.File
}

// ReadAt reads from the file.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	if err := fault.Check("read", f.Name); err != nil {
		return 0, err
	}
	return f.handle.ReadAt(p, off)
}

// chunkSize is how much of a file is read at a time to be hashed. It stays inside a core's cache. Fingerprints depend on it.
const chunkSize = 256 << 10

// NextData is the offset of the first byte from off that may not be zero. Most of a WAL segment is never written.
func (f *File) NextData(off int64) int64 { return NextData(f.handle, off, f.Size) }

// OpenQuietly opens a file or folder for reading without touching its access time or waiting on a FIFO.
func OpenQuietly(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|noAccessTime, 0)
	if errors.Is(err, syscall.EPERM) { // only the owner and root may ask for that
		return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	return f, err
}

// Names lists a folder in name order, without touching its access time.
func Names(dir string) ([]string, error) {
	f, err := OpenQuietly(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

func openFile(path, name string) (*File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, cmp.Or(brokenLink(path), err)
	}
	f := &File{Stat: StatOf(name, info)}
	if info.Mode().IsRegular() {
		f.handle, err = OpenQuietly(path)
	}
	return f, err
}
