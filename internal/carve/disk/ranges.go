package disk

import (
	"slices"
	"sort"
)

// Range is some bytes of an image. End is outside it.
type Range struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Ranges is a set of bytes, as ranges that are in order and do not touch.
type Ranges []Range

// after returns the position of the first range that ends past an offset.
func (rs Ranges) after(off int64) int {
	return sort.Search(len(rs), func(i int) bool { return rs[i].End > off })
}

// Add returns the set with one more range. That is fastest in ascending order.
func (rs Ranges) Add(r Range) Ranges {
	from := rs.after(r.Start - 1)
	to := from
	for ; to < len(rs) && rs[to].Start <= r.End; to++ {
		r = Range{min(r.Start, rs[to].Start), max(r.End, rs[to].End)}
	}
	return slices.Replace(rs, from, to, r)
}

// First returns the first range of the set that overlaps r.
func (rs Ranges) First(r Range) (Range, bool) {
	if at := rs.after(r.Start); at < len(rs) && rs[at].Start < r.End {
		return rs[at], true
	}
	return Range{}, false
}

// Overlaps reports whether the set has any byte of r.
func (rs Ranges) Overlaps(r Range) bool {
	_, found := rs.First(r)
	return found
}

// Size is the number of bytes in the set.
func (rs Ranges) Size() (size int64) {
	for _, r := range rs {
		size += r.End - r.Start
	}
	return size
}

// Distance is how far apart two offsets are.
func Distance(a, b int64) int64 { return max(a-b, b-a) }
