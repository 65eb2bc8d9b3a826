// Package bolt reads bbolt files (format 2, as etcd 3.2 to 3.7 write them) with bounded reads and no mapping.
// Damage is a result, never a crash. It also lays out new files.
//
//	page    id u64 | flags u16 | count u16 | overflow u32 | elements | keys and values
//	meta    magic u32 | version u32 | page size u32 | flags u32 | root u64 | sequence u64 |
//	        freelist u64 | high-water mark u64 | txid u64 | FNV-1a-64 of all that
//	branch  pos u32 | key size u32 | child u64
//	leaf    flags u32 | pos u32 | key size u32 | value size u32
//	bucket  root u64 | sequence u64 | a leaf page, if root is 0
//
// Only the two meta pages have a checksum. Integers are little-endian, as on amd64 and arm64.
package bolt

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
)

const (
	magic         = 0xED0CDAED
	formatVersion = 2

	headerSize       = 16
	bucketHeaderSize = 16
	elementSize      = 16
	metaSize         = 80

	branchFlag   = 0x01
	leafFlag     = 0x02
	metaFlag     = 0x04
	freelistFlag = 0x10
	// bucketFlag marks an element of a leaf.
	bucketFlag = 0x01

	noFreelist = ^PageID(0)

	minPageSize     = 1 << 10
	maxPageSize     = 1 << 16
	defaultPageSize = 4096

	// maxNode bounds one page with its overflow. A leaf holds up to four values however large, and etcd's
	// default limit on a value is 1.5 MiB.
	maxNode = 512 << 20
	// maxDepth is far above what a 64-bit file can need.
	maxDepth = 32
)

var le = binary.LittleEndian

// PageID is a page's number in the file.
type PageID uint64

// Meta is one of the two commit records at the start of the file.
type Meta struct {
	Valid     bool   `json:"valid"`
	Txid      uint64 `json:"txid"`
	Root      PageID `json:"root"`
	Freelist  PageID `json:"-"`
	HighWater PageID `json:"high_water"`
	// BadHeader is set when the page header, which the checksum leaves out, is wrong.
	BadHeader bool `json:"bad_header,omitempty"`
}

// File is an open bbolt file.
type File struct {
	PageSize int
	Metas    [2]Meta
	// Carved is set if the file was carved from a disk image.
	Carved bool

	r    io.ReaderAt
	size int64
}

// HasMagic reports whether head, the start of a file, looks like a bbolt file.
func HasMagic(head []byte) bool {
	return bigEndian(head) || anyMeta(head, func(meta []byte) bool { return le.Uint32(meta) == magic })
}

// Open reads the meta pages. It fails only when reading does, or with ErrBigEndian.
func Open(r io.ReaderAt, size int64) (*File, error) {
	f := &File{r: r, size: size}
	head := make([]byte, min(size, maxPageSize+metaSize))
	if _, err := r.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	first, pageSize := decodeMeta(head, 0)
	f.Metas[0], f.Carved = first, IsCarved(head)
	if first.Valid {
		f.PageSize = pageSize
	}
	// The second meta is one page in, and only a meta knows the size of a page.
	for off := minPageSize; off <= maxPageSize && off < len(head); off *= 2 {
		second, n := decodeMeta(head[off:], 1)
		agreesWithFirst := !first.Valid || n == pageSize
		if second.Valid && n == off && agreesWithFirst {
			f.Metas[1], f.PageSize = second, n
		}
	}
	if len(f.Commits()) > 0 {
		return f, nil
	}
	if bigEndian(head) {
		return nil, ErrBigEndian
	}
	var err error
	f.PageSize, _, err = FindPageSize(r, size)
	return f, err
}

func decodeMeta(page []byte, id uint64) (Meta, int) {
	if len(page) < metaSize || le.Uint32(page[16:]) != magic || le.Uint32(page[20:]) != formatVersion {
		return Meta{}, 0
	}
	sum := fnv.New64a()
	sum.Write(page[16:72])
	pageSize := int(le.Uint32(page[24:]))
	highWater := le.Uint64(page[56:])
	if sum.Sum64() != le.Uint64(page[72:]) || pageSize < minPageSize || pageSize > maxPageSize || highWater > 1<<40 {
		return Meta{}, 0
	}
	return Meta{
		Valid: true, Root: PageID(le.Uint64(page[32:])), Freelist: PageID(le.Uint64(page[48:])),
		HighWater: PageID(highWater), Txid: le.Uint64(page[64:]),
		BadHeader: le.Uint64(page) != id || le.Uint16(page[8:]) != metaFlag,
	}, pageSize
}

// Commits returns the valid metas, the one that bbolt would use first.
func (f *File) Commits() []Meta {
	a, b := f.Metas[0], f.Metas[1]
	if b.Txid > a.Txid {
		a, b = b, a
	}
	var out []Meta
	for _, m := range []Meta{a, b} {
		if m.Valid {
			out = append(out, m)
		}
	}
	return out
}

// StoresFreelist reports whether the newest commit has a freelist. Without one, bbolt walks the whole tree at open.
func (f *File) StoresFreelist() bool {
	commits := f.Commits()
	return len(commits) > 0 && commits[0].Freelist != noFreelist
}

// Pages is the number of whole pages in the file.
func (f *File) Pages() PageID { return PageID(f.size / int64(f.PageSize)) }

func (f *File) offset(id PageID) int64 { return int64(id) * int64(f.PageSize) }

// Prefetcher is a file that can start to fetch bytes before they are read.
type Prefetcher interface{ Prefetch(offset, length int64) }

// prefetch announces that n pages from id will be read soon.
func (f *File) prefetch(id PageID, n int) {
	if p, ok := f.r.(Prefetcher); ok && id < f.Pages() {
		p.Prefetch(f.offset(id), int64(n)*int64(f.PageSize))
	}
}

// window reads pages through one buffer, so that a pass in file order makes few, large reads.
type window struct {
	file  *File
	buf   []byte
	start PageID
}

// pages returns n pages from id, which must lie in the file. On a miss it reads on as far as ahead pages.
func (w *window) pages(id PageID, n, ahead int) ([]byte, error) {
	size := w.file.PageSize
	if id < w.start || (int(id-w.start)+n)*size > len(w.buf) {
		want := int(min(PageID(max(n, ahead)), w.file.Pages()-id)) * size
		if cap(w.buf) < want {
			w.buf = make([]byte, want)
		}
		w.buf, w.start = w.buf[:want], id
		if _, err := w.file.r.ReadAt(w.buf, w.file.offset(id)); err != nil {
			w.buf = w.buf[:0]
			return nil, err
		}
	}
	from := int(id-w.start) * size
	return w.buf[from : from+n*size], nil
}
