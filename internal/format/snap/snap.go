// Package snap reads raft snapshot files, member/snap/<term>-<index>.snap, as etcd 3.2 to 3.7 write them.
//
//	file      {1 crc, 2 snapshot}, with CRC-32C over the snapshot
//	snapshot  {1 the v2 store as JSON, 2 {1 ConfState, 2 index, 3 term}}
//
// They hold the membership and v2 keys, and no v3 keys.
package snap

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// MaxSize bounds a .snap file. One is a few kilobytes unless the v2 store is in use.
const MaxSize = 1 << 30

// Snapshot is one .snap file.
type Snapshot struct {
	Index     etcd.Index
	Term      uint64
	ConfState etcd.ConfState
	Store     Store
	// Damage says why the file is unusable, or is empty.
	Damage string
}

// Read decodes a .snap file. It fails only when reading does.
func Read(r io.ReaderAt, size int64) (Snapshot, error) {
	if size > MaxSize {
		return Snapshot{Damage: fmt.Sprintf("it is larger than the limit of %d bytes", MaxSize)}, nil
	}
	data := make([]byte, size)
	if _, err := r.ReadAt(data, 0); err != nil && !errors.Is(err, io.EOF) {
		return Snapshot{}, err
	}
	body := protoscan.Bytes(data, 2)
	switch {
	case badsector.Of(r) != nil:
		return Snapshot{Damage: "the disk cannot read it"}, nil
	case size == 0:
		return Snapshot{Damage: "it is empty"}, nil
	case len(body) == 0:
		return Snapshot{Damage: "it does not decode"}, nil
	case uint32(protoscan.Uint(data, 1)) != crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)):
		return Snapshot{Damage: "its checksum is wrong"}, nil
	}
	meta := protoscan.Bytes(body, 2)
	s := Snapshot{Index: etcd.Index(protoscan.Uint(meta, 2)), Term: protoscan.Uint(meta, 3), Store: protoscan.Bytes(body, 1)}
	s.ConfState, _ = etcd.DecodeConfState(protoscan.Bytes(meta, 1))
	return s, nil
}

// SizeFrom returns the size of the .snap file that seems to start with these bytes, or 0 if none does.
func SizeFrom(head []byte) int64 {
	rest, size := head, int64(0)
	// The checksum, the length of the snapshot, and that of the v2 store.
	for _, tag := range []byte{1 << 3, 2<<3 | 2, 1<<3 | 2} {
		if len(rest) == 0 || rest[0] != tag {
			return 0
		}
		value, n := binary.Uvarint(rest[1:])
		if n <= 0 || value > math.MaxUint32 {
			return 0
		}
		if rest = rest[1+n:]; tag == 2<<3|2 {
			size = int64(len(head)-len(rest)) + int64(value)
		}
	}
	if !bytes.HasPrefix(rest, []byte(`{"`)) {
		return 0
	}
	return size
}
