package mvcc

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// Carving is what a scan of every page finds, live or freed.
type Carving struct {
	// Rows holds each row once, in order.
	Rows []Row

	// spots has the places of the rows of one leaf after another, and leaves says which are whose.
	spots  []spot
	leaves []extent
	// pointers has the elements of one branch page after another.
	pointers []pointer
	// nodes is by page.
	nodes []carved
	// pages counts those that the leaves take.
	pages int64
	// lists holds the copies of the bucket list, if the db has lost a small bucket.
	lists [][]bolt.Bucket
}

// spot is what a leaf shows of a row, besides its bytes.
type spot struct {
	main      etcd.Revision
	sub       int32
	tombstone bool
}

func (s spot) place() RevKey { return RevKey{s.main, int64(s.sub)} }

type extent struct{ from, to uint32 }

// carved is a page's part of the spots if it is a leaf, and of the pointers if it is a branch.
type carved struct {
	extent
	leaf bool
}

// Carve scans every page of the file for leaves.
func (db *DB) Carve(ctx context.Context) (*Carving, error) { return db.carve(ctx, nil) }

// LooseRows scans every page of the file, and returns in order the rows at places where the tree has none.
func (db *DB) LooseRows(ctx context.Context) ([]Row, error) {
	c, err := db.carve(ctx, db.Rows)
	if err != nil {
		return nil, err
	}
	memory.Free(c.spots)
	memory.Free(c.leaves)
	memory.Free(c.pointers)
	memory.Free(c.nodes)
	return c.Rows, nil
}

// carve leaves the places of some known rows out of Rows. Those are nearly all, and it need not even decode them.
func (db *DB) carve(ctx context.Context, known []Row) (*Carving, error) {
	c := &Carving{nodes: memory.Table[carved](int(db.file.Pages())), spots: memory.Empty[spot](len(known))}
	err := db.file.Carve(ctx, func(id bolt.PageID, leaf bool, items []bolt.Item) {
		if leaf {
			c.nodes[id] = carved{c.addLeaf(db, items, known), true}
		} else {
			c.nodes[id] = carved{c.addBranch(items), false}
		}
	})
	c.Rows = distinct(c.Rows)
	return c, err
}

func (c *Carving) addLeaf(db *DB, items []bolt.Item, known []Row) extent {
	from, finder := len(c.spots), finder{rows: known}
	var size int64
	var buckets []bolt.Bucket
	for _, item := range items {
		size += int64(len(item.Value))
		if b, ok := item.Bucket(); ok {
			buckets = append(buckets, b)
			continue
		}
		if len(item.Key) < revisionLen {
			continue
		}
		at, found := finder.find(DecodeRevKey(item.Key))
		if found && known[at].file == db.fileID && known[at].offset == item.Offset && int(known[at].Size) == len(item.Value) {
			c.addSpot(&known[at])
		} else if row, name, flaw := db.row(item); flaw == "" {
			if c.addSpot(&row); !found {
				row.Key = db.Pool.Intern(name)
				c.Rows = memory.Append(c.Rows, row)
			}
		}
	}
	c.pages += 1 + size/int64(db.file.PageSize)
	if len(buckets) > 0 && len(db.Lost) > 0 {
		c.lists = append(c.lists, buckets)
	}
	return c.endLeaf(from)
}

func (c *Carving) addSpot(row *Row) {
	c.spots = memory.Append(c.spots, spot{row.Main, row.Sub, row.Tombstone})
}

// endLeaf makes a leaf of the spots from a position on, if there are any.
func (c *Carving) endLeaf(from int) extent {
	leaf := extent{uint32(from), uint32(len(c.spots))}
	if from < len(c.spots) {
		c.leaves = memory.Append(c.leaves, leaf)
	}
	return leaf
}

// finder searches rows for places, each of which most often follows the one before.
type finder struct {
	rows []Row
	next int
}

// find returns where a place belongs, and whether a row is there.
func (f *finder) find(p RevKey) (at int, found bool) {
	at = f.next
	if at >= len(f.rows) || f.rows[at].Main != p.Main || int64(f.rows[at].Sub) != p.Sub {
		at = Search(f.rows, p)
	}
	found = at < len(f.rows) && f.rows[at].Main == p.Main && int64(f.rows[at].Sub) == p.Sub
	if f.next = at; found {
		f.next++
	}
	return at, found
}

// pointer is one element of a branch of the key bucket.
type pointer struct {
	first RevKey
	child bolt.PageID
}

func (c *Carving) addBranch(items []bolt.Item) extent {
	from := len(c.pointers)
	for _, item := range items {
		if len(item.Key) >= revisionLen {
			c.pointers = memory.Append(c.pointers, pointer{DecodeRevKey(item.Key), item.Child()})
		}
	}
	return extent{uint32(from), uint32(len(c.pointers))}
}

func (c *Carving) leafAt(id bolt.PageID) []spot {
	if id >= bolt.PageID(len(c.nodes)) || !c.nodes[id].leaf {
		return nil
	}
	return c.spots[c.nodes[id].from:c.nodes[id].to]
}

func (c *Carving) branchAt(id bolt.PageID) []pointer {
	if id >= bolt.PageID(len(c.nodes)) || c.nodes[id].leaf {
		return nil
	}
	return c.pointers[c.nodes[id].from:c.nodes[id].to]
}

// gaps yields the stretches between neighbours in a branch, live or stale, whose leaves are both still there. The
// branch shows that they had no leaf.
func (c *Carving) gaps() iter.Seq[Hole] {
	return func(yield func(Hole) bool) {
		for id := range bolt.PageID(len(c.nodes)) {
			var left []spot
			for _, p := range c.branchAt(id) {
				leaf := c.leafAt(p.child)
				if len(leaf) == 0 || leaf[0].place() != p.first {
					leaf = nil
				}
				if leaf != nil && left != nil && !yield(Hole{left[len(left)-1].place(), p.first}) {
					return
				}
				left = leaf
			}
		}
	}
}

// distinct sorts rows and keeps one for each place: the version found most often, should copies differ.
func distinct(rows []Row) []Row {
	slices.SortFunc(rows, func(a, b Row) int {
		if a.Main != b.Main {
			return cmp.Compare(a.Main, b.Main)
		}
		return cmp.Or(cmp.Compare(a.Sub, b.Sub), cmp.Compare(a.Sum, b.Sum))
	})
	out, best := rows[:0], 0
	for len(rows) > 0 {
		row, n := rows[0], 1
		for n < len(rows) && rows[n].Same(row) {
			n++
		}
		switch last := len(out) - 1; {
		case last < 0 || out[last].RevKey() != row.RevKey():
			out, best = append(out, row), n
		case n > best:
			out[last], best = row, n
		}
		rows = rows[n:]
	}
	return out
}

// lostBranches returns the pages that have their first row in a hole, and were branches. Their siblings are, if so, since
// all of a tree's leaves are at one depth.
func (c *Carving) lostBranches(holes []Hole) map[bolt.PageID]bool {
	isBranch := func(p pointer) bool { child := c.branchAt(p.child); return len(child) > 0 && child[0].first == p.first }
	lost := map[bolt.PageID]bool{}
	for id := range bolt.PageID(len(c.nodes)) {
		if parent := c.branchAt(id); slices.ContainsFunc(parent, isBranch) {
			for _, p := range parent {
				if InHoles(holes, p.first) {
					lost[p.child] = true
				}
			}
		}
	}
	return lost
}
