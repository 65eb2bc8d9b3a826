package bolt

import (
	"slices"
	"strings"
)

// Table is the entries of one bucket, in key order. No key is empty.
type Table struct {
	Name string
	Len  int
	// Size is that of an entry's key and value together.
	Size func(i int) int
	// Key appends an entry's key.
	Key func(buf []byte, i int) []byte
	// Values gives the value of each entry in [from, to). It is called from several goroutines.
	Values func(from, to int, each func(value []byte)) error
}

// Layout is a new file with no free pages, placed from the sizes of its entries alone. Its parts can then be made side
// by side, and written out as a stream.
//
//	two metas | an empty freelist | for each bucket, and last the bucket list: its leaves, then each level of branches
type Layout struct {
	// parts follow the first three pages.
	parts []part
	root  PageID
	end   PageID
}

// part is neighbouring nodes of one tier.
type part struct {
	tier     *tier
	from, to int
}

// partPages keeps a part inside a core's cache.
const partPages = 96

// tier is the nodes at one height of a tree.
type tier struct {
	table Table
	// below is nil for the leaves.
	below   *tier
	buckets bool
	// starts holds each node's first element, and pages its first page. Both have one more, for the end.
	starts []int32
	pages  []PageID
}

// Lay places tables. It reads no value.
func Lay(tables []Table) *Layout {
	l := &Layout{end: firstFreePage}
	tables = slices.SortedFunc(slices.Values(tables), func(a, b Table) int { return strings.Compare(a.Name, b.Name) })
	roots, inline := make([]PageID, len(tables)), make([]int, len(tables))
	for i, table := range tables {
		inline[i] = table.inlineSize()
		if inline[i] == 0 {
			roots[i] = l.place(&tier{table: table})
		}
	}
	l.root = l.place(&tier{buckets: true, table: Table{
		Len:  len(tables),
		Size: func(i int) int { return len(tables[i].Name) + bucketHeaderSize + inline[i] },
		Key:  func(buf []byte, i int) []byte { return append(buf, tables[i].Name...) },
		Values: func(from, to int, each func([]byte)) error {
			for i := from; i < to; i++ {
				value, err := tables[i].encode(roots[i])
				if err != nil {
					return err
				}
				each(value)
			}
			return nil
		},
	}})
	return l
}

// Size is that of the whole file.
func (l *Layout) Size() int64 { return int64(l.end) * defaultPageSize }

// place gives pages to leaves and to the branches above them, and returns the root.
func (l *Layout) place(t *tier) PageID {
	for ; ; t = (&tier{table: t.table, below: t}) {
		l.end = t.split(l.end)
		for from, to := 0, 0; from < t.nodes(); from = to {
			for to < t.nodes() && t.pages[to] < t.pages[from]+partPages {
				to++
			}
			l.parts = append(l.parts, part{t, from, to})
		}
		if t.nodes() == 1 {
			return t.pages[0]
		}
	}
}

func (t *tier) nodes() int { return len(t.starts) - 1 }

// entry is the table's entry that an element starts with.
func (t *tier) entry(element int) int {
	for ; t.below != nil; t = t.below {
		element = int(t.below.starts[element])
	}
	return element
}

// minElements is the fewest that bbolt leaves in a node when it splits one (splitIndex in node.go). It panics on a
// branch with fewer.
const minElements = 2

// split fills nodes as bbolt's own defragmentation does, from a page on, and returns the page after them.
func (t *tier) split(page PageID) PageID {
	elements, sizeOf := t.table.Len, t.table.Size
	if t.below != nil {
		var key []byte
		elements, sizeOf = t.below.nodes(), func(i int) int { key = t.table.Key(key[:0], t.entry(i)); return len(key) }
	}
	t.starts, t.pages = []int32{0}, []PageID{page}
	used, count := headerSize, 0
	finish := func(next int) {
		page += PageID((used + defaultPageSize - 1) / defaultPageSize)
		t.starts, t.pages, used, count = append(t.starts, int32(next)), append(t.pages, page), headerSize, 0
	}
	for i := range elements {
		size := elementSize + sizeOf(i)
		if count >= minElements && elements-i >= minElements && used+size > defaultPageSize {
			finish(i)
		}
		used, count = used+size, count+1
	}
	finish(elements)
	return page
}

// inlineSize is the size of a bucket that bbolt would keep inside its entry in the bucket list, or else 0.
func (t Table) inlineSize() int {
	used := headerSize
	for i := range t.Len {
		used += elementSize + t.Size(i)
		if used > defaultPageSize/4 {
			return 0
		}
	}
	return used
}
