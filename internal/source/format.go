package source

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source/archive"
)

// format is what a file is, by its content.
type format int

const (
	unknownFormat format = iota
	boltFormat
	kineFormat
	walFormat
	// wrappedFormat is any archive or compression.
	wrappedFormat
)

// isStore reports whether such a file can be a source by itself.
func (f format) isStore() bool { return f == boltFormat || f == kineFormat }

// sniffSize is how much of a file sniff is given. It takes in the second page at the largest page size.
const sniffSize = 80 << 10

func sniff(head []byte) format {
	switch {
	case archive.Detect(head) != nil:
		return wrappedFormat
	case bolt.HasMagic(head), bolt.IsCarved(head):
		return boltFormat
	case looksLikeKine(head):
		return kineFormat
	case wal.StartsSegment(head):
		return walFormat
	}
	return unknownFormat
}

// sniffFile takes a file that cannot be read for one of no known format.
func sniffFile(path string) format {
	f, err := openFile(path, "")
	if err != nil || !f.regular() {
		return unknownFormat
	}
	defer f.close()
	head := make([]byte, min(f.Size, sniffSize))
	if _, err := f.blob.ReadAt(head, 0); err != nil {
		return unknownFormat
	}
	return sniff(head)
}

// hasPages recognises a db that has lost both meta pages, by pages that carry their own numbers.
func hasPages(f io.ReaderAt, size int64) bool {
	const searched = 16 << 20
	_, pages, err := bolt.FindPageSize(f, min(size, searched))
	return err == nil && pages >= 2
}

// describe says what a file is instead of a source, and what it starts with where that helps.
func (u *unpacker) describe(head []byte) (why, start string) {
	subject := "it"
	if w := u.source.Wrappers; len(w) > 0 {
		subject = "what is inside the " + w[len(w)-1]
	}
	line, _, _ := bytes.Cut(bytes.TrimSpace(head[:min(len(head), 60)]), []byte("\n"))
	switch {
	case u.source.Cut != "":
		return u.source.Cut, ""
	case len(head) == 0:
		return subject + " is an empty file", ""
	case fileio.IsZero(head):
		return subject + " starts with nothing but zeros", ""
	case archive.Unsupported(head) != "":
		return subject + " is compressed with " + archive.Unsupported(head) + "; unpack it first", ""
	case sqlite.HasLogMagic(head):
		return subject + " is the -wal of an SQLite database. Give state.db, and keep this file beside it", ""
	case bytes.Contains(head[:min(len(head), 40)], []byte(`{"Root":`)):
		return subject + " is a raft snapshot (.snap), which holds the membership and no keys. Give the whole data dir", ""
	case utf8.Valid(line) && prose.Safe(strings.TrimSpace(string(line))) == strings.TrimSpace(string(line)):
		return subject + " is text", fmt.Sprintf(", starting %q", line)
	}
	return subject + " is of no known format", fmt.Sprintf(", and starts with the bytes % x", head[:min(len(head), 8)])
}
