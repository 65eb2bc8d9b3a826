package source_test

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// object is a Blob that is no file.
type object struct {
	data, version string
	failure       error
	closed        bool
}

func (o *object) ReadAt(p []byte, off int64) (int, error) {
	if o.failure != nil {
		return 0, o.failure
	}
	return strings.NewReader(o.data).ReadAt(p, off)
}

func (o *object) Close() error      { o.closed = true; return nil }
func (o *object) Stat() fileio.Stat { return fileio.Stat{Name: "object", Size: int64(len(o.data))} }
func (o *object) Version() string   { return o.version }

func TestASourceNeedNotBeAFile(t *testing.T) {
	two := tarOf(t, entry{name: "m1/member/snap/db", data: db + "one"}, entry{name: "m2/member/snap/db", data: db + "two"})
	for _, c := range []struct {
		data, inner, want string
		kind              source.Kind
	}{
		{db + "one", "", db + "one", source.Backup},
		{gzipOf(t, db+"one"), "", db + "one", source.Backup},
		{two, "m2", db + "two", source.DataDir},
	} {
		blob := &object{data: c.data}
		s, err := source.OpenBlob(t.Context(), "object", blob, c.inner, source.Options{})
		fixtures.Must(t, err)
		f := s.File(source.DBName)
		got, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size))
		fixtures.Must(t, err)
		if s.Kind != c.kind || string(got) != c.want || s.Holder() != nil {
			t.Errorf("got a %s with %q, held by %v", s.Kind, got, s.Holder())
		}
		if s.Close(); !blob.closed {
			t.Errorf("the blob of a %s was left open", s.Kind)
		}
	}
}

func TestABlobThatCannotBeReadIsClosed(t *testing.T) {
	blob := &object{data: db, failure: syscall.EIO}
	if _, err := source.OpenBlob(t.Context(), "object", blob, "", source.Options{}); !errors.Is(err, syscall.EIO) || !blob.closed {
		t.Errorf("got %v, and closed is %t", err, blob.closed)
	}
}

func TestAVersionStandsInForTheBytes(t *testing.T) {
	fingerprint := func(data, version string) string {
		blob := &object{data: db + data, version: version}
		s, err := source.OpenBlob(t.Context(), "object", blob, "", source.Options{})
		fixtures.Must(t, err)
		defer s.Close()
		if version != "" {
			blob.failure = errors.New("it was read again")
		}
		sum, err := s.Fingerprint(t.Context())
		fixtures.Must(t, err)
		return sum
	}
	if fingerprint("one", "") == fingerprint("two", "") {
		t.Error("without a version, the bytes do not count")
	}
	if fingerprint("one", "v1") == fingerprint("one", "v2") {
		t.Error("the version does not count")
	}
}
