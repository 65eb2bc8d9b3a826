package archive

import (
	"errors"
	"io"

	"filippo.io/age/armor"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// wrappers lists every kind of archive and compression that a source may come in. To add one, add an entry with decode
// if it wraps one stream, or with walk if it holds named files. The first whose magic matches is taken.
var wrappers = []*Wrapper{
	{Name: "gzip", magic: []magic{{0, "\x1f\x8b"}}, decode: decodeGzip},
	// pzstd starts with a skippable frame.
	{Name: "zstd", magic: []magic{{0, "\x28\xb5\x2f\xfd"}, {0, "P*M\x18"}}, decode: decodeZstd},
	// The second is the legacy format of lz4 -l.
	{Name: "lz4", magic: []magic{{0, "\x04\x22\x4d\x18"}, {0, "\x02\x21\x4c\x18"}}, decode: decodeLZ4},
	{Name: "age", magic: []magic{{0, ageMagic}, {0, armor.Header}}, decrypt: decryptAge},
	{Name: "zip", magic: []magic{{0, "PK\x03\x04"}}, walk: walkZip},
	{Name: tarName, magic: []magic{{257, "ustar"}}, walk: walkTar},
}

// unsupported lists the compressions that are only recognised, so that the error can name them.
var unsupported = []*Wrapper{
	{Name: "xz", magic: []magic{{0, "\xfd7zXZ"}}},
	{Name: "bzip2", magic: []magic{{0, "BZh"}}},
}

func decodeGzip(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }

func decodeLZ4(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(lz4.NewReader(r)), nil }

// maxZstdWindow bounds the memory that a stream can ask for. It is that of zstd --long=28.
const maxZstdWindow = 1 << 28

func decodeZstd(r io.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return zstdStream{decoder.IOReadCloser()}, nil
}

// zstdStream tells a window that is too large from damage.
type zstdStream struct{ io.ReadCloser }

func (z zstdStream) Read(p []byte) (int, error) {
	n, err := z.ReadCloser.Read(p)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = unreadable("it needs a zstd window of more than %s; unpack it first, with zstd -d --long=31", prose.Size(maxZstdWindow))
	}
	return n, err
}
