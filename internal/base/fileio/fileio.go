// Package fileio reads files and folders without changing their access times.
package fileio

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sort"
	"syscall"
	"time"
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

// IsDir reports whether a path is a folder, or a link to one.
func IsDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// SameFile reports whether two paths lead to one file or folder that exists.
func SameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// IsZero reports whether data holds nothing but zeros.
func IsZero(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}

// DataEnd is an offset from which a file is all hole, to within a megabyte, given the file's NextData. Ask before reading
// the file: Linux counts as data whatever it has read ahead, so a reader that follows NextData never reaches the hole.
func DataEnd(size int64, nextData func(off int64) int64) int64 {
	const unit = 1 << 20
	return min(size, unit*int64(sort.Search(int(size/unit)+1, func(n int) bool { return nextData(int64(n)*unit) >= size })))
}
