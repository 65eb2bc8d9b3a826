package sqlite

import (
	"context"
	"math"
)

// strictWalk is a pass over a tree that stops at anything that SQLite would not have written.
type strictWalk struct {
	*proof
	table bool
	take  func(*Row) bool

	levels []*level
	// leafDepth is that of the first leaf, or -1 until then.
	leafDepth int
	// last is the highest row ID that a table has had so far, in a row or as a bound.
	last int64
	row  Row
}

// level is the page that a walk is in at one depth.
type level struct {
	buf []byte
	space
}

// walk shows take each row of a tree in order, and marks its pages as used.
func (p *proof) walk(ctx context.Context, root uint32, table bool, take func(*Row) bool) error {
	w := &strictWalk{proof: p, table: table, take: take, leafDepth: -1}
	return w.descend(ctx, root, 0)
}

func (w *strictWalk) descend(ctx context.Context, number uint32, depth int) error {
	if !w.use(number) || depth >= maxDepth-1 {
		return errUnproven
	}
	if depth == len(w.levels) {
		w.levels = append(w.levels, &level{make([]byte, w.file.usable), space{taken: make([]uint64, w.file.usable/64+1)}})
	}
	l := w.levels[depth]
	p, err := w.file.load(number, l.buf)
	if err != nil {
		return err
	}
	if p.leaf() && w.leafDepth < 0 {
		w.leafDepth = depth
	}
	mayBeEmpty := depth == 0 && p.leaf()
	if p.table() != w.table || p.leaf() != (depth == w.leafDepth) || p.cells() == 0 && !mayBeEmpty || !l.open(&p) {
		return errUnproven
	}
	for i := range p.cells() {
		child, rest := p.cell(i)
		if !p.leaf() {
			if err := w.descend(ctx, child, depth+1); err != nil {
				return err
			}
		}
		size, err := w.cell(&p, i, rest)
		if err != nil {
			return err
		}
		if !l.claim(p.offset(i), len(p.data)-len(rest)+size) {
			return errUnproven
		}
	}
	if l.left != 0 || p.leaf() {
		return provenIf(l.left == 0)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return w.descend(ctx, p.right, depth+1)
}

// cell checks the next cell in order, and returns how many bytes of rest it takes.
func (w *strictWalk) cell(p *page, i int, rest []byte) (size int, err error) {
	if p.kind == tableInterior {
		bound, n := varint(rest)
		inOrder := bound >= w.last
		w.last = bound
		return n, provenIf(n > 0 && inOrder)
	}
	row := &w.row
	if err := w.file.readRow(p, i, row); err != nil {
		return 0, err
	}
	for _, page := range row.overflow {
		if !w.use(page) {
			return 0, errUnproven
		}
	}
	if w.table {
		if row.ID <= w.last {
			return 0, errUnproven
		}
		w.last = row.ID
	}
	return row.cellSize, provenIf(rest[0] != padding && plainHeader(row.record) && w.take(row))
}

// padding at the start of a varint adds nothing to it.
const padding = 0x80

// plainHeader reports whether the header of a record that decodes is short, and has no padding. SQLite's quick ways of
// comparing records take both for granted.
func plainHeader(record []byte) bool {
	const longest = 63
	if record[0] > longest {
		return false
	}
	for i := 1; i < int(record[0]); i++ {
		if record[i] == padding && record[i-1] < padding {
			return false
		}
	}
	return true
}

// space accounts for the bytes of a page's content area, which holds cells, free blocks, and as many bytes between
// them as the header says:
//
//	header      1 first free block   5 start of the content area   7 bytes between
//	free block  0 next, further on   2 size
type space struct {
	// taken has a bit for each byte of the page.
	taken      []uint64
	start, end int
	// left counts the bytes that cells have yet to claim.
	left int
}

// open starts on a page, and claims its free blocks.
func (s *space) open(p *page) bool {
	const leastBlock = 4
	head := p.header()
	clear(s.taken)
	s.start, s.end = int(be.Uint16(head[5:])), len(p.data)
	if s.start == 0 {
		s.start = math.MaxUint16 + 1
	}
	s.left = s.end - s.start - int(head[7])
	if s.start < p.offsetsEnd || s.start > s.end {
		return false
	}
	for at := int(be.Uint16(head[1:])); at != 0; {
		if at+leastBlock > s.end {
			return false
		}
		next, end := int(be.Uint16(p.data[at:])), at+int(be.Uint16(p.data[at+2:]))
		// SQLite joins blocks that have no room for a cell between them.
		if next != 0 && next < end+leastBlock || !s.claim(at, end) {
			return false
		}
		at = next
	}
	return true
}

// claim reports whether some bytes lie in the content area, are enough for a cell, and belong to nothing else.
func (s *space) claim(from, to int) bool {
	if from < s.start || to > s.end || to-from < 4 {
		return false
	}
	s.left -= to - from
	for at, end := uint(from), uint(to); at < end; {
		count := min(64-at%64, end-at)
		mask := ^uint64(0) >> (64 - count) << (at % 64)
		if s.taken[at/64]&mask != 0 {
			return false
		}
		s.taken[at/64] |= mask
		at += count
	}
	return true
}
