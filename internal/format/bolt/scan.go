package bolt

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
)

const (
	// readSize stays inside a core's cache, so that a page is still there when it is checksummed.
	readSize = 512 << 10
	// batchLeaves is how many neighbouring leaves a worker takes at a time.
	batchLeaves = 1024
)

// Leaves is the leaf level of one bucket, in key order, not yet read.
type Leaves struct {
	tree   *Tree
	bucket Bucket
	// ids holds each leaf's page. 0 stands for a subtree that is lost.
	ids []PageID
	// firsts holds the keys that the branches promise, back to back, and ends says where each stops.
	firsts []byte
	ends   []int
}

// Len is the number of leaves, counting each lost subtree as one.
func (l *Leaves) Len() int { return len(l.ids) }

func (l *Leaves) add(id PageID, first []byte) {
	if n := len(l.ids); n == cap(l.ids) { // append grows large slices by a quarter, and so copies them many times
		l.ids, l.ends, l.firsts = slices.Grow(l.ids, n), slices.Grow(l.ends, n), slices.Grow(l.firsts, len(l.firsts))
	}
	l.ids, l.firsts = append(l.ids, id), append(l.firsts, first...)
	l.ends = append(l.ends, len(l.firsts))
}

// first is the key that a leaf must start with, or nil.
func (l *Leaves) first(ordinal int) []byte {
	if ordinal == l.Len() || l.ends[ordinal] == l.ends[ordinal+1] {
		return nil
	}
	return l.firsts[l.ends[ordinal]:l.ends[ordinal+1]]
}

// Leaves reads a bucket's branch pages.
func (t *Tree) Leaves(b Bucket) (*Leaves, error) {
	l := &Leaves{tree: t, bucket: b, ends: []int{0}}
	if b.inline != nil {
		l.add(0, nil)
		return l, nil
	}
	height, err := t.height(b.root, 0, new(int))
	if err != nil {
		return nil, err
	}
	if height < 0 {
		height = 1 // no leaf was found, so the root's children are as deep as it is worth going
	}
	return l, l.list(b.root, bounds{}, make([]level, height))
}

// height is the distance from a page to the first sound leaf under it, or -1. All leaves are equally deep.
func (t *Tree) height(id PageID, depth int, visits *int) (int, error) {
	var n node
	*visits++
	fault, err := (&window{file: t.file}).load(&n, id, t.Meta.HighWater, 1)
	if err != nil || fault != "" || depth > maxDepth {
		return -1, err
	}
	if n.leaf {
		return 0, nil
	}
	for _, item := range n.items {
		if *visits > 1<<14 {
			break
		}
		var child node
		// A pointer that leads to the wrong level must not set the height for the whole tree.
		fault, err := (&window{file: t.file}).load(&child, item.child, t.Meta.HighWater, 1)
		*visits++
		if err != nil {
			return -1, err
		}
		if fault != "" || (bounds{first: item.Key}).check(&child) != "" {
			continue
		}
		if h, err := t.height(item.child, depth+1, visits); h >= 0 || err != nil {
			return h + 1, err
		}
	}
	return -1, nil
}

// level is the buffers for the branch in hand at one height.
type level struct {
	window
	node
}

func (l *Leaves) list(id PageID, b bounds, levels []level) error {
	if len(levels) == 0 {
		l.add(max(id, 1), b.first)
		return nil
	}
	w, n := &levels[0].window, &levels[0].node
	w.file = l.tree.file
	fault, err := l.tree.visit(w, n, l.bucket.Name, id, b, 1)
	if err != nil {
		return err
	}
	if fault == "" && n.leaf {
		fault = l.tree.claim(l.bucket.Name, id, &node{}, Misshapen)
	}
	if fault != "" {
		l.add(0, b.first)
		return nil
	}
	if len(levels) > 1 {
		// Branches lie all over the file. Asked for together, a cold disk fetches them in one sweep.
		for _, item := range n.items {
			w.file.prefetch(item.child, 1)
		}
	}
	for i, item := range n.items {
		if err := l.list(item.child, b.child(n.items, i), levels[1:]); err != nil {
			return err
		}
	}
	return nil
}

// Visitor takes one leaf: its place in key order, and its items. sound is false for a damaged leaf, whose items, if
// there are any, are what bbolt would see there.
type Visitor func(ordinal int, items []Item, sound bool)

// Scan reads the leaves in file order, on all cores. Each worker gets a visitor of its own from start.
func (l *Leaves) Scan(ctx context.Context, start func() Visitor, advance func(leaves int64)) error {
	if l.bucket.inline != nil {
		var items []Item
		sound := l.tree.walkInline(l.bucket, func(item Item) { items = append(items, item) })
		start()(0, items, sound)
		return nil
	}
	order := make([]int32, l.Len())
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int {
		if l.ids[a] != l.ids[b] {
			return cmp.Compare(l.ids[a], l.ids[b])
		}
		return cmp.Compare(a, b)
	})
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(parallel.Workers(), len(order)/batchLeaves+1) {
		visit := start()
		group.Go(func() error {
			w := &window{file: l.tree.file}
			for ctx.Err() == nil {
				from := int(next.Add(batchLeaves)) - batchLeaves
				if from >= len(order) {
					return nil
				}
				batch := order[from:min(from+batchLeaves, len(order))]
				if err := l.scanBatch(w, batch, visit); err != nil {
					return err
				}
				advance(int64(len(batch)))
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

func (l *Leaves) scanBatch(w *window, batch []int32, visit Visitor) error {
	var n node
	reach := PageID(readSize / l.tree.file.PageSize)
	far := 0
	for i, ordinal := range batch {
		id := l.ids[ordinal]
		if id == 0 {
			visit(int(ordinal), nil, false)
			continue
		}
		// Read ahead only as far as leaves lie close together: most of a bloated file is free pages.
		for far = max(far, i); far+1 < len(batch) && l.ids[batch[far+1]]-id < reach; {
			far++
		}
		b := bounds{l.first(int(ordinal)), l.first(int(ordinal) + 1)}
		fault, err := l.tree.visit(w, &n, l.bucket.Name, id, b, int(l.ids[batch[far]]-id)+4)
		if err != nil {
			return err
		}
		if fault == "" && (!n.leaf || slices.ContainsFunc(n.items, func(item Item) bool { return item.bucket })) {
			fault = l.tree.claim(l.bucket.Name, id, &node{}, Misshapen)
		}
		if !n.leaf {
			n.items = n.items[:0]
		}
		visit(int(ordinal), n.items, fault == "")
	}
	return nil
}

// Child is the page that an element of a branch points to.
func (item Item) Child() PageID { return item.child }

// Carve gives every well-formed leaf and branch in the file, whether or not a tree leads to it.
func (f *File) Carve(ctx context.Context, each func(id PageID, leaf bool, items []Item)) error {
	w := &window{file: f}
	var n node
	for id := PageID(2); id < f.Pages() && ctx.Err() == nil; id++ {
		// A stale leaf's overflow may have been reused, so every page is tried as a start.
		fault, err := w.load(&n, id, f.Pages(), readSize/f.PageSize)
		if err != nil {
			return err
		}
		if fault == "" && len(n.items) > 0 && !overwritten(w, id, n.pages) {
			each(id, n.leaf, n.items)
		}
	}
	return ctx.Err()
}

// overwritten reports whether a page that should continue the leaf at id starts a node of its own.
func overwritten(w *window, id PageID, pages int) bool {
	data, err := w.pages(id, pages, pages)
	if err != nil {
		return true
	}
	var want [8]byte
	for i := 1; i < pages; i++ {
		le.PutUint64(want[:], uint64(id)+uint64(i))
		if bytes.HasPrefix(data[i*w.file.PageSize:], want[:]) {
			return true
		}
	}
	return false
}
