package protoscan_test

import (
	"bytes"
	"math"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
)

// The numbers lie on both sides of each shortcut for short varints.
func TestReadsWhatProtowireWrote(t *testing.T) {
	for _, field := range []protowire.Number{1, 15, 16, 2047, 2048, 9900} {
		for _, n := range []uint64{0, 127, 128, 16383, 16384, math.MaxUint64} {
			body := bytes.Repeat([]byte{0xab}, int(n%20000))
			data := protowire.AppendFixed32(protowire.AppendTag(nil, 3, protowire.Fixed32Type), 1)
			data = protowire.AppendFixed64(protowire.AppendTag(data, 3, protowire.Fixed64Type), 1)
			data = protowire.AppendVarint(protowire.AppendTag(data, field, protowire.VarintType), n)
			data = protowire.AppendBytes(protowire.AppendTag(data, field, protowire.BytesType), body)
			got, gotBody := protoscan.Uint(data, int(field)), protoscan.Bytes(data, int(field))
			if got != n || gotBody == nil || !bytes.Equal(gotBody, body) {
				t.Errorf("field %d with %d: got %d, and %d bytes", field, n, got, len(gotBody))
			}
		}
	}
}

func TestBrokenMessages(t *testing.T) {
	for name, c := range map[string]struct {
		data      string
		fields    int
		ok, short bool
	}{
		"empty":                    {"", 0, true, false},
		"sound":                    {"\x08\x01\x12\x01a", 2, true, false},
		"ends after a tag":         {"\x08\x01\x10", 1, false, true},
		"ends inside a number":     {"\x08\x80", 0, false, true},
		"ends inside its bytes":    {"\x12\x02a", 0, false, true},
		"a length of 2^64-1":       {"\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01a", 0, false, true},
		"a number of eleven bytes": {"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", 0, false, false},
		"zeros":                    {"\x00\x00", 0, false, false},
		"a group":                  {"\x0b\x0c", 0, false, false},
	} {
		m, fields := protoscan.Read([]byte(c.data)), 0
		for m.Next() {
			fields++
		}
		if fields != c.fields || m.OK() != c.ok || m.Short() != c.short {
			t.Errorf("%s: %d fields, ok %v, short %v", name, fields, m.OK(), m.Short())
		}
	}
}

func TestFieldOfAnotherTypeDoesNotStopTheScan(t *testing.T) {
	m := protoscan.Read([]byte("\x0a\x01a\x10\x05"))
	if !m.Next() || m.Uint() != 0 || !m.WrongType() {
		t.Fatal("bytes were read as a number")
	}
	if !m.Next() || m.Uint() != 5 || m.OK() {
		t.Errorf("the next field is %d, and the message is sound: %v", m.Uint(), m.OK())
	}
}
