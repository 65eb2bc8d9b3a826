// Package bundlefile recognises a support bundle, so that one is not taken for an archive of a data dir.
package bundlefile

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// Gunzip undoes gzip, if r has any. Some browsers save a .tar.gz as a plain tar.
func Gunzip(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	if magic, _ := buffered.Peek(2); string(magic) != "\x1f\x8b" { // reading on meets the same error
		return buffered, nil
	}
	return gzip.NewReader(buffered)
}

// InFolder returns an entry's name within the bundle's folder.
func InFolder(name string) (string, bool) { return strings.CutPrefix(path.Clean(name)+"/", Folder) }

// Recognise reports whether r starts as a bundle does, even one that has been unpacked and packed again.
func Recognise(r io.Reader) bool {
	plain, err := Gunzip(io.LimitReader(r, 1<<20))
	if err != nil {
		return false
	}
	archive := tar.NewReader(io.LimitReader(plain, 64<<10))
	for range 3 { // "." and macOS's "._" file may come first
		h, err := archive.Next()
		if err != nil {
			break
		}
		if _, ours := InFolder(h.Name); ours {
			return true
		}
	}
	return false
}

// IsUnpacked reports whether a folder is what tar makes of a bundle.
func IsUnpacked(dir string) bool {
	_, manifest := os.Stat(filepath.Join(dir, ManifestName))
	_, facts := os.Stat(filepath.Join(dir, MemberFile(0, FactsName)))
	return manifest == nil && facts == nil
}

// The names by which a bundle is recognised.
const (
	Folder       = "etcd-rescue-bundle/"
	ManifestName = "manifest.json"
	FactsName    = "facts.json"
)

// MemberFile is the name of one of a source's files.
func MemberFile(position int, name string) string {
	return fmt.Sprintf("members/%d/%s", position+1, name)
}
