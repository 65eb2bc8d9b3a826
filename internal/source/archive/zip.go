package archive

import (
	"archive/zip"
	"errors"
	"io"
	"math"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// maxZipIndex bounds a zip's list of entries, all of which Go holds in memory.
const maxZipIndex = 32 << 20

func walkZip(in Input, visit Visitor) error {
	r := &rationed{ReaderAt: in, left: maxZipIndex}
	archive, err := zip.NewReader(r, in.Size)
	r.left = math.MaxInt64
	switch {
	case errors.Is(err, errRation):
		return unreadable("its list of entries is larger than %s", prose.Size(maxZipIndex))
	case err != nil && !errors.Is(err, zip.ErrInsecurePath): // no name is ever used as a path
		return spoilt("it is a zip that is cut short or damaged: %v", err)
	}
	for _, f := range archive.File {
		if err := visitZipEntry(f, visit); err != nil {
			return err
		}
	}
	return nil
}

func visitZipEntry(f *zip.File, visit Visitor) error {
	const encrypted = 1
	if f.Flags&encrypted != 0 {
		return unreadable("it is a zip with a password; unpack it first")
	}
	content, err := f.Open()
	if err != nil {
		return unreadable("its entry %q cannot be read: %v", f.Name, err)
	}
	defer content.Close()
	name := strings.ReplaceAll(f.Name, `\`, "/") // PowerShell writes backslashes
	stat := fileio.Stat{Name: name, Size: int64(min(f.UncompressedSize64, 1<<62)), Mode: f.Mode(), ModTime: f.Modified}
	return visit(Entry{Stat: stat, Content: content})
}

// rationed fails once more than a number of bytes have been asked of it.
type rationed struct {
	io.ReaderAt
	left int64
}

var errRation = errors.New("the limit was reached")

func (r *rationed) ReadAt(p []byte, off int64) (int, error) {
	r.left -= int64(len(p))
	if r.left < 0 {
		return 0, errRation
	}
	return r.ReaderAt.ReadAt(p, off)
}
