package mvcc

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// Carving is what a scan of every page finds, live or freed.
type Carving struct {
	// Rows holds each row once, in order.
	Rows []Row

	leaves [][]Row
	// gaps are stretches that some branch page shows to have had no leaf.
	gaps []Hole
	// branches holds each branch page's elements.
	branches map[bolt.PageID][]pointer
	// pages counts those that the leaves take.
	pages int64
	// lists holds the copies of the bucket list, newest first.
	lists []*Image
}

// Carve scans every page of the file for leaves.
func (db *DB) Carve(ctx context.Context) (*Carving, error) {
	c := &Carving{branches: map[bolt.PageID][]pointer{}}
	var lists [][]bolt.Bucket
	leafAt := map[bolt.PageID][]Row{}
	err := db.file.Carve(ctx, func(id bolt.PageID, leaf bool, items []bolt.Item) {
		if !leaf {
			c.branches[id] = pointers(items)
			return
		}
		var rows []Row
		var size int64
		var buckets []bolt.Bucket
		for _, item := range items {
			size += int64(len(item.Value))
			if b, ok := item.Bucket(); ok {
				buckets = append(buckets, b)
			} else if row, name, flaw := db.row(item); flaw == "" {
				row.Key = db.Pool.Intern(name)
				rows = append(rows, row)
			}
		}
		c.pages += 1 + size/int64(db.file.PageSize)
		if len(rows) > 0 {
			c.leaves, leafAt[id] = append(c.leaves, rows), rows
		}
		if len(buckets) > 0 {
			lists = append(lists, buckets)
		}
	})
	if err != nil {
		return nil, err
	}
	for _, buckets := range lists {
		list := &DB{Image: Empty(db.Pool)}
		tree := db.file.Tree(bolt.Meta{HighWater: db.file.Pages()})
		for _, b := range buckets {
			if b.Name != KeyBucket {
				if err := list.loadSmall(tree, b); err != nil {
					return nil, err
				}
			}
		}
		c.lists = append(c.lists, list.Image)
	}
	slices.SortStableFunc(c.lists, func(a, b *Image) int {
		return cmp.Or(cmp.Compare(b.Index(), a.Index()), cmp.Compare(b.Compacted(), a.Compacted()), cmp.Compare(b.Finished(), a.Finished()))
	})
	c.Rows, c.gaps = distinct(slices.Concat(c.leaves...)), gapsBetween(c.branches, leafAt)
	return c, nil
}

// pointer is one element of a branch of the key bucket.
type pointer struct {
	first RevKey
	child bolt.PageID
}

func pointers(items []bolt.Item) (out []pointer) {
	for _, item := range items {
		if len(item.Key) >= revisionLen {
			out = append(out, pointer{DecodeRevKey(item.Key), item.Child()})
		}
	}
	return out
}

// gapsBetween finds the stretches between neighbours in a branch, live or stale, whose leaves are both still there.
func gapsBetween(branches map[bolt.PageID][]pointer, leafAt map[bolt.PageID][]Row) []Hole {
	intact := func(p pointer) bool { return len(leafAt[p.child]) > 0 && leafAt[p.child][0].RevKey() == p.first }
	seen := map[Hole]bool{}
	for _, branch := range branches {
		for i := 1; i < len(branch); i++ {
			if intact(branch[i-1]) && intact(branch[i]) {
				left := leafAt[branch[i-1].child]
				seen[Hole{left[len(left)-1].RevKey(), branch[i].first}] = true
			}
		}
	}
	return slices.Collect(maps.Keys(seen))
}

// distinct sorts rows and keeps one for each place: the version found most often, should copies differ.
func distinct(rows []Row) []Row {
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(a.RevKey().Compare(b.RevKey()), cmp.Compare(a.Sum, b.Sum)) })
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

// wasBranch reports whether a lost page with its first row in a hole was a branch. Its siblings are, if so, since all
// of a tree's leaves are at one depth.
func (c *Carving) wasBranch(lost bolt.PageID, holes []Hole) bool {
	isLost := func(p pointer) bool { return p.child == lost && InHoles(holes, p.first) }
	isBranch := func(p pointer) bool { return len(c.branches[p.child]) > 0 && c.branches[p.child][0].first == p.first }
	for _, parent := range c.branches {
		if slices.ContainsFunc(parent, isLost) && slices.ContainsFunc(parent, isBranch) {
			return true
		}
	}
	return false
}
