// Package badsector reads files on a failing disk. A sector that the disk cannot return reads as filler, and its place is
// remembered, so that the readers of each format can take it for damage and carry on.
//
// The filler is never zeros, since zeros mean something in every format: the end of a log, or a write that was cut off.
package badsector

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sort"
)

// Size is the unit in which bytes are lost. It is the physical sector of today's disks, and a block of their filesystems.
const Size = 4096

// marker repeats from each multiple of its length in a file, as it does where `ddrescue --fill-mode` has been given it.
const marker = "UNREADABLESECTOR"

var filler = bytes.Repeat([]byte(marker), Size/len(marker))

// IsFiller reports whether up to a sector of bytes from an offset in a file are what an unreadable range reads as. A value
// may hold the same bytes, so ask this only of those that a checksum has rejected, or that the disk is known to have lost.
func IsFiller(data []byte, off int64) bool {
	return len(data) > 0 && bytes.HasPrefix(filler[off%int64(len(marker)):], data)
}

// HasFiller reports whether there is any filler among some bytes. It is to be asked as IsFiller is.
func HasFiller(data []byte) bool { return bytes.Contains(data, []byte(marker)) }

// Range is a stretch of a file that was not read.
type Range struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
	// Skipped is set if it was given up untried, since too many reads had failed.
	Skipped bool `json:"skipped,omitempty"`
}

// End is the offset just past the range.
func (r Range) End() int64 { return r.Offset + r.Length }

// Ranges are in order, and do not overlap.
type Ranges []Range

// Of returns what a reader has so far failed to read. That is nothing, unless it has a method Unreadable.
func Of(r io.ReaderAt) Ranges {
	if knows, ok := r.(interface{ Unreadable() Ranges }); ok {
		return knows.Unreadable()
	}
	return nil
}

// from drops the ranges that end at or before an offset.
func (rs Ranges) from(off int64) Ranges {
	return rs[sort.Search(len(rs), func(i int) bool { return rs[i].End() > off }):]
}

// First returns the first range that takes in any of n bytes from off.
func (rs Ranges) First(off, n int64) (Range, bool) {
	if rest := rs.from(off); len(rest) > 0 && n > 0 && rest[0].Offset < off+n {
		return rest[0], true
	}
	return Range{}, false
}

// Touch reports whether any of n bytes from off is in a range.
func (rs Ranges) Touch(off, n int64) bool {
	_, found := rs.First(off, n)
	return found
}

// Length is the sum of the lengths.
func (rs Ranges) Length() (n int64) {
	for _, r := range rs {
		n += r.Length
	}
	return n
}

// Append adds a range that lies past all the others, and joins it to the last if it continues that.
func (rs Ranges) Append(r Range) Ranges {
	if last := len(rs) - 1; last >= 0 && rs[last].End() == r.Offset && rs[last].Skipped == r.Skipped {
		rs[last].Length += r.Length
		return rs
	}
	return append(rs, r)
}

// with returns new Ranges that also hold some more, which overlap none of these.
func (rs Ranges) with(more Ranges) (all Ranges) {
	sorted := slices.Concat(rs, more)
	sort.Slice(sorted, func(a, b int) bool { return sorted[a].Offset < sorted[b].Offset })
	for _, r := range sorted {
		all = all.Append(r)
	}
	return all
}

// Error is the failure of a read that has no use for filler.
type Error struct{ Range }

func (e Error) Error() string {
	return fmt.Sprintf("the disk cannot read %d bytes at offset %d", e.Length, e.Offset)
}

// Check returns an Error if any of n bytes from off is in a range.
func (rs Ranges) Check(off, n int64) error {
	if r, found := rs.First(off, n); found {
		return Error{r}
	}
	return nil
}
