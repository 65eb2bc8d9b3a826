package source

import (
	"cmp"
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// File is one open file of a source.
type File struct {
	fileio.Stat
	handle *os.File
}

// ReadAt reads from the file.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	if err := failpoint.Check("read", f.Name); err != nil {
		return 0, err
	}
	return f.handle.ReadAt(p, off)
}

// chunkSize is how much of a file is read at a time to be hashed. It stays inside a core's cache. Fingerprints depend on it.
const chunkSize = 256 << 10

// NextData is the offset of the first byte from off that may not be zero. Most of a WAL segment is never written.
func (f *File) NextData(off int64) int64 { return fileio.NextData(f.handle, off, f.Size) }

func openFile(path, name string) (*File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, cmp.Or(brokenLink(path), err)
	}
	f := &File{Stat: fileio.StatOf(name, info)}
	if info.Mode().IsRegular() {
		f.handle, err = fileio.OpenQuietly(path)
	}
	return f, err
}
