package source_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// entry is a file in an archive. A link has a kind, and its target as its data.
type entry struct {
	name, data string
	kind       byte
}

// db is as much of a db as it takes to be recognised as one.
var db = string(make([]byte, 16)) + "\xed\xda\x0c\xed" + string(make([]byte, 60))

const segment = "wal/0000000000000000-0000000000000000.wal"

func tarOf(t testing.TB, entries ...entry) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		h := &tar.Header{Name: e.name, Mode: 0o600, Size: int64(len(e.data))}
		if e.kind != 0 {
			h.Typeflag, h.Linkname, h.Size = e.kind, e.data, 0
		}
		fixtures.Must(t, w.WriteHeader(h))
		_, err := w.Write([]byte(e.data[:h.Size]))
		fixtures.Must(t, err)
	}
	fixtures.Must(t, w.Close())
	return out.String()
}

func zipOf(t testing.TB, entries ...entry) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, e := range entries {
		f, err := w.CreateHeader(&zip.FileHeader{Name: e.name})
		fixtures.Must(t, err)
		_, err = f.Write([]byte(e.data))
		fixtures.Must(t, err)
	}
	fixtures.Must(t, w.Close())
	return out.String()
}

func gzipOf(t testing.TB, data string) string {
	var out bytes.Buffer
	fixtures.Must(t, func() error {
		w, _ := gzip.NewWriterLevel(&out, gzip.StatelessCompression) // the level is a valid one
		_, _ = w.Write([]byte(data))                                 // Close reports the same error
		return w.Close()
	}())
	return out.String()
}

// sealTar gives each tar header a right checksum.
func sealTar(data []byte) []byte {
	data = bytes.Clone(data)
	for rest := data; len(rest) >= 512; rest = rest[512:] {
		if string(rest[257:262]) == "ustar" {
			copy(rest[148:], "        ")
			sum := 0
			for _, b := range rest[:512] {
				sum += int(b)
			}
			copy(rest[148:], fmt.Sprintf("%06o\x00", sum))
		}
	}
	return data
}

// FuzzArchive changes archives behind their tar checksums, and behind a gzip layer if wrap is set.
func FuzzArchive(f *testing.F) {
	member := []entry{{name: "m1/member/snap/db", data: db}, {name: "m1/member/" + segment, data: "log"}}
	encoder, err := zstd.NewWriter(nil)
	fixtures.Must(f, err)
	for _, seed := range []string{
		tarOf(f, member...), zipOf(f, member...), gzipOf(f, db), string(encoder.EncodeAll([]byte(tarOf(f, member...)), nil)),
		tarOf(f, entry{name: "a.zip", data: zipOf(f, entry{name: "b", data: db})}, entry{name: "é.db", data: db}),
		tarOf(f, member[0], entry{"m2/member/snap/db", member[0].name, tar.TypeLink}, entry{"m2/member/wal", "/mnt", tar.TypeSymlink}),
	} {
		f.Add([]byte(seed), "", false)
		f.Add([]byte(seed), "#m1", true)
	}
	path := filepath.Join(f.TempDir(), "archive")
	f.Fuzz(func(t *testing.T, data []byte, inner string, wrap bool) {
		if data = sealTar(data); wrap {
			data = []byte(gzipOf(t, string(data)))
		}
		fixtures.Must(t, os.WriteFile(path, data, 0o600))
		// A few bytes may rightly claim gigabytes of zeros, so the promise is to stop when told to.
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		const zstdWindow = 256 << 20
		fuzzing.Within(t, fuzzing.Base+2*zstdWindow, len(data), func() {
			s, err := source.Open(ctx, path+inner, source.Options{})
			if err != nil {
				return
			}
			defer s.Close()
			for _, file := range s.Files {
				if !filepath.IsLocal(file.Name) || s.Dir == "" && s.File(file.Name) != file {
					t.Fatalf("the file %q is outside the member, or there twice", file.Name)
				}
			}
		})
	})
}
