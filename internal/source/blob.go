package source

import (
	"io"
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// Blob is the bytes of one file, wherever they are kept. Every reader of a source goes through one, from several
// goroutines at once.
//
// A Blob may also have NextData and Prefetch, as File does. Both only save time. One that gives filler for the bytes that
// it cannot read must have Unreadable.
type Blob interface {
	io.ReaderAt
	io.Closer
	// Stat gives the size, and as much else as the keeper knows.
	Stat() fileio.Stat
	// Version is a tag that changes whenever a byte does, such as an ETag. It is "" if only reading the bytes can tell.
	Version() string
}

// localBlob is a file on this machine. On its own it is a scratch file, in which a failed read is an error.
type localBlob struct {
	*os.File
	stat fileio.Stat
}

func (b localBlob) Stat() fileio.Stat { return b.stat }

// Version is empty, since a file's times survive both a change on a failing disk and a careful copy.
func (localBlob) Version() string { return "" }

func (b localBlob) NextData(off int64) int64 { return fileio.NextData(b.File, off, b.stat.Size) }

// diskBlob is one of the operator's files on this machine, whose disk may be failing. Only such a file can be locked by
// a server.
type diskBlob struct {
	localBlob
	sectors *badsector.Reader
}

func (b diskBlob) ReadAt(p []byte, off int64) (int, error) { return b.sectors.ReadAt(p, off) }

func (b diskBlob) Unreadable() badsector.Ranges { return b.sectors.Unreadable() }
