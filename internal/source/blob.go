package source

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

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

// copyBlob is a scratch copy of a file that is kept elsewhere.
type copyBlob struct {
	localBlob
	version string
}

func (b copyBlob) Version() string { return b.version }

// CopyBlob makes a Blob of a scratch copy, with the stat and the version of the original. The blob and the file are
// closed apart, and the space is freed when both are.
func CopyBlob(file *os.File, stat fileio.Stat, version string) (Blob, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return copyBlob{localBlob{os.NewFile(uintptr(fd), file.Name()), stat}, version}, nil
}
