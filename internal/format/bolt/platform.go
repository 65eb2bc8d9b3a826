package bolt

import (
	"encoding/binary"
	"errors"
	"io"
)

// bbolt writes in the byte order of its machine, and takes the size of a page from it.

// ErrBigEndian is what Open says of a file from a machine such as s390x.
var ErrBigEndian = errors.New("the db was written by a big-endian machine, such as s390x, and this tool reads only little-endian ones")

// bigEndian reports whether either meta page starts with the magic number and the format in that byte order.
func bigEndian(head []byte) bool {
	return anyMeta(head, func(meta []byte) bool {
		return binary.BigEndian.Uint32(meta) == magic && binary.BigEndian.Uint32(meta[4:]) == formatVersion
	})
}

// anyMeta tries each place at which a meta can lie.
func anyMeta(head []byte, is func(meta []byte) bool) bool {
	for off := 0; off+metaSize <= len(head) && off <= maxPageSize; off = max(2*off, minPageSize) {
		if is(head[off+headerSize:]) {
			return true
		}
	}
	return false
}

// enoughPages is how many pages settle the size of one.
const enoughPages = 16

// FindPageSize works out the size of a page without a meta page: a leaf or branch carries its number, and so fits its
// offset at one size only. It reads size bytes at most, and returns how many pages agree.
func FindPageSize(r io.ReaderAt, size int64) (pageSize, pages int, err error) {
	pageSize = defaultPageSize
	votes, buf := map[int]int{}, make([]byte, min(size, readSize))
	for start := int64(0); start < size && pages < enoughPages; start += readSize {
		chunk := buf[:min(size-start, readSize)]
		if _, err := r.ReadAt(chunk, start); err != nil {
			return 0, 0, err
		}
		for at := 0; at+minPageSize <= len(chunk); at += minPageSize {
			offset := start + int64(at)
			for n := minPageSize; n <= maxPageSize && offset%int64(n) == 0; n *= 2 {
				if id := PageID(offset / int64(n)); id < 2 || !startsNode(chunk[at:], id) {
					continue
				}
				votes[n]++
				if votes[n] > pages {
					pageSize, pages = n, votes[n]
				}
			}
		}
	}
	return pageSize, pages, nil
}
