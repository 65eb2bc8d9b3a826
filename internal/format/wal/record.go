package wal

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// This file takes frames one at a time, for those that are found outside any segment.

// Align is what every frame's offset and size are a multiple of.
const Align = wordSize

// headSize is enough of a frame to recognise it by.
const headSize = wordSize + 3

// The record that opens a carved segment has one more field, which etcd skips. A mark inside the file survives any copy.
const (
	markField  = 15
	carvedMark = "carved"
)

// FrameSize is the size of the frame that starts with this length word, or 0 if etcd writes no such word.
func FrameSize(word []byte) int64 {
	if len(word) < wordSize {
		return 0
	}
	w := binary.LittleEndian.Uint64(word)
	length, padding := splitWord(w)
	if length == 0 || length > maxRecord || (length+padding)%wordSize != 0 || w>>56 != 0 && w>>59 != 0x10 {
		return 0
	}
	return wordSize + length + padding
}

// NextFrame returns the first aligned offset from off at which a frame seems to start, or len(data).
func NextFrame(data []byte, off int) int {
	for ; off+headSize <= len(data); off += wordSize {
		head := data[off : off+headSize]
		if head[8] == 0x08 && head[10] == 0x10 && metadataType <= head[9] && head[9] <= snapshotType && FrameSize(head) != 0 {
			return off
		}
	}
	return len(data)
}

// StartsSegment reports whether a file begins with the record that seeds a segment's checksum.
func StartsSegment(head []byte) bool {
	r, ok := DecodeFrame(head)
	return ok && r.IsSeed()
}

// Record is a frame whose checksum has yet to be checked.
type Record struct {
	// CRC is the log's checksum once Data is added to it.
	CRC uint32
	// Data starts at DataAt in the frame.
	Data   []byte
	DataAt int

	kind uint64
}

// DecodeFrame decodes the frame at the start of data. It reports false if that is not a whole frame.
func DecodeFrame(data []byte) (r Record, ok bool) {
	if size := FrameSize(data); size == 0 || size > int64(len(data)) {
		return r, false
	}
	length, _ := splitWord(binary.LittleEndian.Uint64(data))
	m := protoscan.Read(data[wordSize : wordSize+length])
	for m.Next() {
		switch m.Field {
		case 1:
			r.kind = m.Uint()
		case 2:
			r.CRC = uint32(m.Uint())
		case 3:
			r.Data = m.Bytes()
			r.DataAt = wordSize + int(length) - m.Rest() - len(r.Data)
		}
	}
	return r, m.OK() && metadataType <= r.kind && r.kind <= snapshotType && r.IsSeed() == (len(r.Data) == 0)
}

// IsSeed reports whether the record only repeats the checksum, as the first of each segment does.
func (r Record) IsSeed() bool { return r.kind == crcType }

// Owner returns the IDs in a segment's metadata record.
func (r Record) Owner() (member, cluster etcd.ID, ok bool) {
	if r.kind != metadataType {
		return 0, 0, false
	}
	return etcd.ID(protoscan.Uint(r.Data, 1)), etcd.ID(protoscan.Uint(r.Data, 2)), true
}

// Entry returns the position and the payload of an entry.
func (r Record) Entry() (at Position, payload []byte, ok bool) {
	if r.kind != entryType {
		return at, nil, false
	}
	return Position{protoscan.Uint(r.Data, 2), etcd.Index(protoscan.Uint(r.Data, 3))}, protoscan.Bytes(r.Data, 4), true
}

// Vote returns the member that a HardState has voted for, or 0.
func (r Record) Vote() etcd.ID {
	if r.kind != stateType {
		return 0
	}
	return etcd.ID(protoscan.Uint(r.Data, 2))
}

// Snapshot returns the position of the raft snapshot that the record tells of.
func (r Record) Snapshot() (at Position, ok bool) {
	if r.kind != snapshotType {
		return at, false
	}
	return Position{protoscan.Uint(r.Data, 2), etcd.Index(protoscan.Uint(r.Data, 1))}, true
}

// CarvedSeed is a frame that sets the checksum, and marks a segment that starts with it as carved. Anywhere else, it reads
// as damage that the records after it are sound again from.
func CarvedSeed(sum uint32) []byte {
	record := protowire.AppendVarint([]byte{1 << 3, crcType, 2 << 3}, uint64(sum))
	record = protowire.AppendString(protowire.AppendTag(record, markField, protowire.BytesType), carvedMark)
	word, padding := uint64(len(record)), -len(record)&(wordSize-1)
	if padding > 0 {
		word |= uint64(0x80|padding) << 56
	}
	frame := append(binary.LittleEndian.AppendUint64(nil, word), record...)
	return append(frame, make([]byte, padding)...)
}

// StoredCRC reads the checksum from the start of a frame whose end may be lost.
func StoredCRC(frame []byte) uint32 {
	return uint32(protoscan.Uint(frame[wordSize:min(len(frame), 2*wordSize)], 2))
}
