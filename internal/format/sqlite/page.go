package sqlite

import (
	"math/bits"
	"slices"
)

// A tree page has a header, the offsets of its cells, and the cells:
//
//	header          0 type   3 cells   8 rightmost child, on interior pages only
//	table interior  child, highest row ID in it
//	table leaf      size, row ID, record
//	index           child if interior, size, record whose last value is the row ID
//
// A long record goes on in overflow pages, each of which starts with the number of the next.
const (
	indexInterior = 2
	tableInterior = 5
	indexLeaf     = 10
	tableLeaf     = 13

	// maxRecord is far above a row with two values of the largest size that an API server stores.
	maxRecord = 256 << 20
)

// page is one page of a tree.
type page struct {
	number  uint32
	data    []byte
	kind    byte
	offsets []byte
	// offsetsEnd is where in data the offsets end.
	offsetsEnd int
	right      uint32
}

func (p *page) header() []byte {
	if p.number == 1 {
		return p.data[headerSize:]
	}
	return p.data
}

func (p *page) offset(i int) int { return int(be.Uint16(p.offsets[2*i:])) }

func (p *page) cells() int { return len(p.offsets) / 2 }

func (p *page) leaf() bool { return p.kind == tableLeaf || p.kind == indexLeaf }

func (p *page) table() bool { return p.kind == tableLeaf || p.kind == tableInterior }

// load reads a page into buf.
func (f *File) load(number uint32, buf []byte) (page, error) {
	p := page{number: number, data: buf[:f.usable]}
	if err := f.read(number, 0, p.data); err != nil {
		return p, err
	}
	head, start := p.header(), 8
	p.kind = head[0]
	if !p.leaf() {
		start, p.right = 12, be.Uint32(head[8:])
	}
	end := start + 2*int(be.Uint16(head[3:]))
	if !slices.Contains([]byte{indexInterior, tableInterior, indexLeaf, tableLeaf}, p.kind) || end > len(head) {
		return p, Damage{number, NoHeader}
	}
	p.offsets, p.offsetsEnd = head[start:end], len(p.data)-len(head)+end
	return p, nil
}

// cell returns the page from the start of a cell on, without the child that an interior one starts with.
func (p *page) cell(i int) (child uint32, rest []byte) {
	at := p.offset(i)
	switch {
	case at < 8+len(p.offsets) || at+4 > len(p.data):
		return 0, nil
	case p.leaf():
		return 0, p.data[at:]
	}
	return be.Uint32(p.data[at:]), p.data[at+4:]
}

// Locator says where a row is, for File.WithRow. It takes 48 bits.
type Locator int64

// Row is a row of a table or an entry of an index. It is valid only until the next is read.
type Row struct {
	// ID is set for a table's row.
	ID      int64
	At      Locator
	Columns []Value

	// record is the row as it is stored. It is in joined if it goes on in the overflow pages.
	record, joined []byte
	overflow       []uint32
	// cellSize is what it takes of its own page, apart from a child's number.
	cellSize int
}

// readRow decodes a cell into row, whose buffers it reuses. On BadOverflow, row has the columns that came before the break.
func (f *File) readRow(p *page, i int, row *Row) error {
	_, rest := p.cell(i)
	room := len(rest)
	size, n := varint(rest)
	rest, row.At, row.Columns, row.overflow = rest[n:], Locator(p.number)<<16|Locator(i), row.Columns[:0], row.overflow[:0]
	if p.table() && n > 0 {
		row.ID, n = varint(rest)
		rest = rest[n:]
	}
	if n == 0 || size < 1 || size > maxRecord {
		return Damage{p.number, BadCell}
	}
	local := f.localSize(size, p.table())
	overflows := int64(local) < size // the number of the first overflow page then follows
	if local > len(rest) || overflows && local+4 > len(rest) {
		return Damage{p.number, BadCell}
	}
	var broken error
	row.record, row.cellSize = rest[:local], room-len(rest)+local
	if overflows {
		broken = f.join(row, be.Uint32(rest[local:]), int(size))
		if err := unlessDamage(broken); err != nil {
			return err
		}
		row.record, row.cellSize = row.joined, row.cellSize+4
		if broken != nil {
			broken = Damage{p.number, BadOverflow}
		}
	}
	columns, ok := decode(row.Columns, row.record, size)
	if !ok {
		return Damage{p.number, BadCell}
	}
	row.Columns = columns
	return broken
}

// localSize is how much of a record stays on its own page.
func (f *File) localSize(size int64, table bool) int {
	most := (f.usable-12)*64/255 - 23
	if table {
		most = f.usable - 35
	}
	if size <= int64(most) {
		return int(size)
	}
	least := (f.usable-12)*32/255 - 23
	if local := least + int((size-int64(least))%int64(f.usable-4)); local <= most {
		return local
	}
	return least
}

// join adds the overflow pages to the start of a record. A page whose link is wrong is left out, since its bytes are then
// suspect too.
func (f *File) join(row *Row, next uint32, size int) error {
	row.joined = append(row.joined[:0], row.record...)
	for len(row.joined) < size {
		had, take := len(row.joined), min(size-len(row.joined), f.usable-4)
		buf := slices.Grow(row.joined, take+4)[:had+take+4]
		if err := f.read(next, 0, buf[had:]); err != nil {
			return err
		}
		row.overflow, next = append(row.overflow, next), be.Uint32(buf[had:])
		// A chain that loops comes back to the page that it had at the last power of two.
		loops := next == row.overflow[1<<(bits.Len(uint(len(row.overflow)))-1)-1]
		if last := had+take == size; last != (next == 0) || loops {
			return Damage{next, BadOverflow}
		}
		row.joined = append(buf[:had], buf[had+4:]...)
	}
	return nil
}

// revisit is a page that was read for one of its rows. It is kept, since rows are mostly asked for in order.
type revisit struct {
	page
	row Row
}

// WithRow reads a row again, and shows it to use. It may lack columns at its end, as it did the first time.
func (f *File) WithRow(at Locator, use func(*Row)) (err error) {
	r, _ := f.revisits.Get().(*revisit)
	if r == nil {
		r = &revisit{page: page{data: make([]byte, f.usable)}}
	}
	if number := uint32(at >> 16); r.number != number {
		if r.page, err = f.load(number, r.data); err != nil {
			return err
		}
	}
	defer f.revisits.Put(r)
	i := int(at & 0xffff)
	if i >= r.cells() {
		return Damage{r.number, BadCell}
	}
	if err = unlessDamage(f.readRow(&r.page, i, &r.row)); err == nil {
		use(&r.row)
	}
	return err
}
