package source

import (
	"os"
	"regexp"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// File is one file or folder of a source, under its name within the source.
type File struct {
	fileio.Stat
	// blob is nil for all but a regular file.
	blob Blob
	// inherited is what was unreadable in the file of which this is a copy.
	inherited badsector.Ranges
}

// chunkSize is how much of a file is read at a time to be hashed. It stays inside a core's cache. Fingerprints depend on it.
const chunkSize = 256 << 10

func fileOf(b Blob) *File { return &File{Stat: b.Stat(), blob: b} }

// openFile opens what is at a local path, and gives it a name.
func openFile(path, name string) (*File, error) {
	info, err := os.Stat(path)
	if err != nil {
		if broken := brokenLink(path); broken != nil {
			return nil, broken
		}
		return nil, err
	}
	stat := fileio.StatOf(name, info)
	if !info.Mode().IsRegular() {
		return &File{Stat: stat}, nil
	}
	handle, err := fileio.OpenQuietly(path)
	if err != nil {
		return nil, err
	}
	return fileOf(diskBlob{localBlob{handle, stat}, badsector.NewReader(handle, info)}), nil
}

func (f *File) regular() bool { return f.blob != nil }

func (f *File) close() {
	if f.regular() {
		f.blob.Close()
	}
}

func closeAll(files []*File) {
	for _, f := range files {
		f.close()
	}
}

// ReadAt reads from the file.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	if err := failpoint.Check("read", f.Name); err != nil {
		return 0, err
	}
	return f.blob.ReadAt(p, off)
}

// NextData is the offset of the first byte from off that may not be zero. Most of a WAL segment is never written.
func (f *File) NextData(off int64) int64 {
	if sparse, ok := f.blob.(interface{ NextData(int64) int64 }); ok {
		return sparse.NextData(off)
	}
	return off
}

// Prefetch says that some bytes will soon be read.
func (f *File) Prefetch(off, n int64) {
	if p, ok := f.blob.(bolt.Prefetcher); ok && f.Unreadable() == nil {
		p.Prefetch(off, n)
	}
}

// lockedBy asks find whether a process has a lock on the file.
func (f *File) lockedBy(find func(*os.File) (pid int, locked bool)) (pid int, locked bool) {
	local, ok := f.blob.(diskBlob)
	if !ok {
		return 0, false
	}
	if pid, locked = find(local.File); locked || !writableLayer.MatchString(local.Name()) {
		return pid, locked
	}
	// A lock that a container takes on one of its own files shows only through the overlay.
	merged, err := fileio.OpenQuietly(writableLayer.ReplaceAllString(local.Name(), "$1/merged/"))
	if err != nil {
		return 0, false
	}
	defer merged.Close()
	return find(merged)
}

// writableLayer matches the folder in which Docker keeps what a container has written outside its volumes.
var writableLayer = regexp.MustCompile(`(/overlay2/[0-9a-f]{64})/diff/`)
