package archive

import (
	"archive/tar"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// walked says what a file comes out as: its layers, its entries, and any error.
func walked(t *testing.T, data string) string {
	t.Helper()
	w := Detect([]byte(data))
	if w == nil {
		return "not wrapped"
	}
	var out string
	in := Input{ReaderAt: strings.NewReader(data), Stat: fileio.Stat{Name: "outer", Size: int64(len(data))}, Progress: func(int64) {}}
	layers, err := w.Walk(in, func(e Entry) error {
		content, err := io.ReadAll(e.Content)
		out += fmt.Sprintf(" %s=%s", e.Name, content)
		return err
	})
	if err != nil {
		out += fmt.Sprintf(" %T: %v", err, err)
	}
	return strings.Join(layers, "+") + out
}

func TestANewWrapperIsOneEntry(t *testing.T) {
	const signature = "HEX1"
	known := wrappers
	t.Cleanup(func() { wrappers = known })
	wrappers = append(slices.Clip(known), &Wrapper{Name: "hex", magic: []magic{{0, signature}}, decode: func(r io.Reader) (io.ReadCloser, error) {
		_, err := io.CopyN(io.Discard, r, int64(len(signature)))
		return io.NopCloser(hex.NewDecoder(r)), err
	}})
	wrap := func(data []byte) string { return signature + hex.EncodeToString(data) }

	var tarred bytes.Buffer
	w := tar.NewWriter(&tarred)
	if err := w.WriteHeader(&tar.Header{Name: "db", Size: 4}); err != nil {
		t.Fatal(err)
	}
	if _, err := w.Write([]byte("rows")); err != nil || w.Close() != nil {
		t.Fatal("the tar was not written:", err)
	}
	for data, want := range map[string]string{
		"HEX":                       "not wrapped",
		wrap([]byte("rows")):        "hex outer=rows",
		wrap(tarred.Bytes()):        "hex+tar db=rows",
		wrap(tarred.Bytes()[:1024]): "hex+tar db=rows *archive.CutError: the archive is cut short or damaged: unexpected EOF",
		signature + "zz":            "hex *archive.UnreadableError: its hex stream is damaged: encoding/hex: invalid byte: U+007A 'z'",
		"\x1f\x8b":                  "gzip *archive.UnreadableError: its gzip header is damaged: unexpected EOF",
	} {
		if got := walked(t, data); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnUnsupportedCompressionIsNamed(t *testing.T) {
	for head, want := range map[string]string{"\xfd7zXZ\x00": "xz", "BZh91AY": "bzip2", "\x1f\x8b\x08": "", "BZ": ""} {
		if got := Unsupported([]byte(head)); got != want {
			t.Errorf("%q: got %q, want %q", head, got, want)
		}
	}
}
