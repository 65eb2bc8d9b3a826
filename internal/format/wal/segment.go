// Package wal reads etcd's write-ahead log, as 3.2 to 3.7 write it, and carries on past damage.
//
//	segment  <sequence>-<first index>.wal: frames, then zeros up to 64,000,000 bytes
//	frame    length word u64 | record | zeros to a multiple of 8
//	word     low 56 bits: record length; top byte: 0x80|padding, or 0 when there is none
//	record   {1 type, 2 crc, 3 data}
//
// crc is a CRC-32C that runs over the data fields of the whole log. It covers neither the length nor the type.
// One record's stored crc is all that is needed to check the next, which is how the reader finds its way back.
package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// SegmentSize is what etcd preallocates for a segment (SegmentSizeBytes in server/storage/wal/wal.go).
const SegmentSize = 64_000_000

// MaxStateFrame is the largest frame that a HardState needs. No entry that holds a request is as small.
const MaxStateFrame = 40

const (
	metadataType = 1
	entryType    = 2
	stateType    = 3
	crcType      = 4
	snapshotType = 5

	wordSize   = 8
	sectorSize = 512
	readSize   = 512 << 10
	// maxRecord is far above etcd's advised 10 MiB limit on a request.
	maxRecord = 256 << 20
)

var zeros [4096]byte

// File is one segment to read.
type File struct {
	Name string
	Size int64
	io.ReaderAt
}

// ParseName splits a segment's file name into its sequence number and first index.
func ParseName(name string) (seq uint64, index etcd.Index, ok bool) {
	_, err := fmt.Sscanf(name, "%016x-%016x.wal", &seq, &index)
	return seq, index, err == nil && name == Name(seq, index)
}

// Name is the file name of a segment.
func Name(seq uint64, index etcd.Index) string {
	return fmt.Sprintf("%016x-%016x.wal", seq, uint64(index))
}

// DamageKind says why a frame could not be read.
type DamageKind string

// The faults that a frame can have.
const (
	ZeroWord    DamageKind = "zeros where a record should start"
	BadLength   DamageKind = "a length that runs past the end of the file"
	CutShort    DamageKind = "the file ends inside a length word"
	Undecodable DamageKind = "a record that does not decode"
	BadCRC      DamageKind = "a record with a wrong checksum"
	// BadSeed means that a segment does not continue the checksum of the one before it.
	BadSeed DamageKind = "a segment that does not continue the one before"
	// Mislabelled records have sound data under a wrong type, so nothing in them is lost.
	Mislabelled DamageKind = "a record with a wrong type"
	Foreign     DamageKind = "a segment of another member or cluster"
)

// frame is one decoded frame. data points into the reader's buffer.
type frame struct {
	kind      uint64
	crc       uint32
	data      []byte
	dataAt    int64
	length    int64
	end       int64
	fault     DamageKind
	truncated bool // the record ends inside one of its fields
	carved    bool
}

// reader buffers one segment.
type reader struct {
	File
	buf   []byte
	start int64
	err   error
	// hole is the size of the stretch at the end that is known never to have been written.
	hole int64
}

// bytes returns n bytes at off, or nil if the file ends first or a read fails.
func (r *reader) bytes(off, n int64) []byte {
	if off+n > r.Size || r.err != nil {
		return nil
	}
	if off < r.start || off+n > r.start+int64(len(r.buf)) {
		want := min(max(n, readSize), r.Size-off)
		if int64(cap(r.buf)) < want {
			r.buf = make([]byte, want)
		}
		r.buf, r.start = r.buf[:want], off
		if got, err := r.ReadAt(r.buf, off); got < len(r.buf) {
			r.err = fmt.Errorf("read %s: %w", r.Name, errors.Join(err))
			return nil
		}
	}
	return r.buf[off-r.start:][:n]
}

func splitWord(word uint64) (length, padding int64) {
	length = int64(word & (1<<56 - 1))
	if word>>63 == 1 {
		padding = int64(word>>56) & 7
	}
	return length, padding
}

// frameAt decodes the frame at off, without checking its crc.
func (r *reader) frameAt(off int64) frame {
	head := r.bytes(off, wordSize)
	if head == nil {
		return frame{fault: CutShort}
	}
	word := binary.LittleEndian.Uint64(head)
	if word == 0 {
		return frame{fault: ZeroWord}
	}
	length, padding := splitWord(word)
	f := frame{length: length, end: off + wordSize + length + padding}
	if f.end > r.Size || length > maxRecord {
		f.fault = BadLength
		return f
	}
	m := protoscan.Read(r.bytes(off+wordSize, length))
	for m.Next() {
		switch m.Field {
		case 1:
			f.kind = m.Uint()
		case 2:
			f.crc = uint32(m.Uint())
		case 3:
			f.data = m.Bytes()
			f.dataAt = off + wordSize + length - int64(m.Rest()+len(f.data))
		case markField:
			f.carved = m.IsBytes() && string(m.Bytes()) == carvedMark
		}
	}
	if !m.OK() {
		f.fault, f.truncated = Undecodable, m.Short()
	}
	return f
}

// torn applies etcd's test for an unfinished write: some sector of the record is all zeros (isTornEntry in
// server/storage/wal/decoder.go).
func (r *reader) torn(from, to int64) bool {
	for from < to {
		n := min(sectorSize-from%sectorSize, to-from)
		if bytes.Equal(r.bytes(from, n), zeros[:n]) {
			return true
		}
		from += n
	}
	return false
}

// sparseFile says where its next byte is that may not be zero.
type sparseFile interface{ NextData(off int64) int64 }

// skipZeros returns the offset of the first word at or after off that is not zero, or the file's size.
func (r *reader) skipZeros(off int64) int64 {
	for off < r.Size-r.hole && r.err == nil {
		if sparse, ok := r.ReaderAt.(sparseFile); ok && off >= r.start+int64(len(r.buf)) {
			off = max(off, sparse.NextData(off)&^(wordSize-1))
			if off >= r.Size {
				break
			}
		}
		chunk := r.bytes(off, min(int64(len(zeros))-off%int64(len(zeros)), r.Size-off))
		if !bytes.Equal(chunk, zeros[:len(chunk)]) {
			return off + int64(len(chunk)-len(bytes.TrimLeft(chunk, "\x00")))&^(wordSize-1)
		}
		off += int64(len(chunk))
	}
	return r.Size
}

// filledTo returns the offset just past the filler at off, which is off itself if there is none.
func (r *reader) filledTo(off int64) int64 {
	for off < r.Size && off%sectorSize == 0 {
		n := min(sectorSize, r.Size-off)
		if !badsector.IsFiller(r.bytes(off, n), off) {
			break
		}
		off += n
	}
	return off
}

// unreadable reports whether any sector of a damaged stretch is filler. It goes by the bytes, and so holds for a copy too.
func (r *reader) unreadable(from, to int64) bool {
	for at := from - from%sectorSize; at < to; at += sectorSize {
		if r.filledTo(at) > at {
			return true
		}
	}
	return false
}

// endsAt reports whether the zeros at off are the end of the segment. An unreadable range that lies behind them changes
// nothing: the zeros themselves were read, and etcd writes no record after such a word.
func (r *reader) endsAt(off int64) bool {
	for at := r.skipZeros(off); at < r.Size; {
		past := r.filledTo(at)
		if past == at || at == off {
			return false
		}
		at = r.skipZeros(past)
	}
	return true
}

// plausible is a cheap test of whether a frame could start at off.
func (r *reader) plausible(off int64) bool {
	head := r.bytes(off, wordSize+3)
	if head == nil || head[8] != 0x08 || head[10] != 0x10 {
		return false
	}
	word := binary.LittleEndian.Uint64(head)
	length, padding := splitWord(word)
	return length > 0 && (length+padding)%wordSize == 0 && (word>>56 == 0 || word>>59 == 0x10)
}

// resync finds the first frame after off that checks out, given the checksums that the damaged record may have left.
// seen counts the frames passed on the way that decode but cannot be checked.
func (r *reader) resync(off int64, seeds ...uint32) (at int64, seed uint32, seen int) {
	// Bytes made to look like many long frames must not make this quadratic.
	budget := 8*r.Size + 1<<20
	for at = r.skipZeros(off&^(wordSize-1) + wordSize); at < r.Size && r.err == nil && budget > 0; at = r.skipZeros(at + wordSize) {
		if !r.plausible(at) {
			continue
		}
		f := r.frameAt(at)
		if f.fault != BadLength {
			budget -= f.length
		}
		if f.fault != "" || len(f.data) == 0 {
			continue
		}
		for _, seed := range seeds {
			if crc.Update(seed, f.data) == f.crc {
				return at, seed, seen
			}
		}
		seen++
		if next := r.frameAt(f.end); next.fault == "" && len(next.data) > 0 && crc.Update(f.crc, next.data) == next.crc {
			return f.end, f.crc, seen
		}
	}
	return r.Size, 0, seen
}

// lastData is the offset just past the last byte that is not zero, searching from off.
func (r *reader) lastData(off int64) int64 {
	end := off
	for at := r.skipZeros(off); at < r.Size && r.err == nil; at = r.skipZeros(end) {
		end = min(at+wordSize, r.Size)
	}
	return end
}
