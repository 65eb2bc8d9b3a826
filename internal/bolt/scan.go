package bolt

import (
	"bytes"
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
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
	refs   []leafRef
}

type leafRef struct {
	id    PageID // 0 stands for a subtree that is lost
	first string
}

// Len is the number of leaves, counting each lost subtree as one.
func (l *Leaves) Len() int { return len(l.refs) }

// Leaves reads a bucket's branch pages.
func (t *Tree) Leaves(b Bucket) (*Leaves, error) {
	l := &Leaves{tree: t, bucket: b}
	if b.inline != nil {
		l.refs = []leafRef{{}}
		return l, nil
	}
	height, err := t.height(b.root, 0, new(int))
	if err != nil {
		return nil, err
	}
	if height < 0 {
		height = 1 // no leaf was found, so the root's children are as deep as it is worth going
	}
	return l, l.list(b.root, bounds{}, height)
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
		if *visits++; err != nil {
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

func (l *Leaves) list(id PageID, b bounds, height int) error {
	if height == 0 {
		l.refs = append(l.refs, leafRef{max(id, 1), string(b.first)})
		return nil
	}
	var n node
	fault, err := l.tree.visit(&window{file: l.tree.file}, &n, l.bucket.Name, id, b, 1)
	if err != nil {
		return err
	}
	if fault == "" && n.leaf {
		fault = l.tree.settle(l.bucket.Name, id, &node{}, Misshapen)
	}
	if fault != "" {
		l.refs = append(l.refs, leafRef{0, string(b.first)})
		return nil
	}
	for i, item := range n.items {
		if err := l.list(item.child, b.child(n.items, i), height-1); err != nil {
			return err
		}
	}
	return nil
}

// Visitor takes one leaf: its place in key order, and its items. sound is false for a damaged leaf, whose items, if
// there are any, are what bbolt would see there.
type Visitor func(ordinal int, items []Item, sound bool)

// Workers is how many visitors Scan asks for at most.
func Workers() int { return min(runtime.GOMAXPROCS(0), 8) }

// Scan reads the leaves in file order, on all cores. Each worker gets a visitor of its own from start.
func (l *Leaves) Scan(ctx context.Context, start func() Visitor, advance func(leaves int64)) error {
	if l.bucket.inline != nil {
		var items []Item
		sound := l.tree.walkInline(l.bucket, func(item Item) { items = append(items, item) })
		start()(0, items, sound)
		return nil
	}
	order := make([]int32, len(l.refs))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Or(cmp.Compare(l.refs[a].id, l.refs[b].id), cmp.Compare(a, b)) })
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(Workers(), len(order)/batchLeaves+1) {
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
	var first, limit []byte
	reach := PageID(readSize / l.tree.file.PageSize)
	far := 0
	for i, ordinal := range batch {
		ref := l.refs[ordinal]
		if ref.id == 0 {
			visit(int(ordinal), nil, false)
			continue
		}
		// Read ahead only as far as leaves lie close together: most of a bloated file is free pages.
		for far = max(far, i); far+1 < len(batch) && l.refs[batch[far+1]].id-ref.id < reach; {
			far++
		}
		var b bounds
		if ref.first != "" {
			first = append(first[:0], ref.first...)
			b.first = first
		}
		if int(ordinal)+1 < len(l.refs) {
			limit = append(limit[:0], l.refs[ordinal+1].first...)
			b.limit = limit
		}
		fault, err := l.tree.visit(w, &n, l.bucket.Name, ref.id, b, int(l.refs[batch[far]].id-ref.id)+4)
		if err != nil {
			return err
		}
		if fault == "" && (!n.leaf || slices.ContainsFunc(n.items, func(item Item) bool { return item.bucket })) {
			fault = l.tree.settle(l.bucket.Name, ref.id, &node{}, WrongType)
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
