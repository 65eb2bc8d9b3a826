package archive

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
)

const tarName = "tar"

func walkTar(in Input, visit Visitor) error { return walkTarStream(in.stream(), visit) }

func walkTarStream(r io.Reader, visit Visitor) error {
	// read counts the bytes taken from r, and entriesEnd is the least offset at which the last entry can end.
	var read, entriesEnd int64
	archive := tar.NewReader(progress.Reader(r, func(n int64) { read += n }))
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return checkTarEnd(r, read-entriesEnd)
		} else if err != nil {
			return &CutError{err}
		}
		entriesEnd = read
		if h.Typeflag == tar.TypeReg && !isSparse(h) {
			entriesEnd += h.Size
		}
		if err := visit(tarEntry(h, archive)); err != nil {
			return err
		}
		entriesEnd = max(entriesEnd, read)
	}
}

// isSparse reports whether an entry takes less room in the archive than its size says.
func isSparse(h *tar.Header) bool {
	return h.PAXRecords["GNU.sparse.major"] != "" || h.PAXRecords["GNU.sparse.size"] != ""
}

func tarEntry(h *tar.Header, content io.Reader) Entry {
	e := Entry{Content: content}
	e.Stat = fileio.Stat{Name: h.Name, Size: h.Size, Mode: h.FileInfo().Mode(), UID: h.Uid, GID: h.Gid, ModTime: h.ModTime}
	switch h.Typeflag {
	case tar.TypeLink:
		e.Mode, e.HardLink = fs.ModeSymlink, h.Linkname
	case tar.TypeSymlink:
		e.Mode = fs.ModeSymlink
	}
	return e
}

// checkTarEnd is given how many bytes followed the last entry, and the rest of the stream.
func checkTarEnd(rest io.Reader, trailing int64) error {
	// Go takes a tar that stops between two entries for a whole one, which ends in two blocks of zeros.
	const trailer = 1024
	if trailing < trailer {
		return &CutError{io.ErrUnexpectedEOF}
	}
	// A compressor's checksum comes after the tar's end.
	if _, err := io.Copy(io.Discard, io.LimitReader(rest, 1<<20)); err != nil {
		return &CutError{err}
	}
	return nil
}
