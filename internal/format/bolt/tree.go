package bolt

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
)

// Tree is the buckets of one commit. It gathers the damage that its walks meet, so walk each bucket once.
type Tree struct {
	Meta Meta

	file   *File
	mu     sync.Mutex
	used   []atomic.Uint64 // a bit for each page reached
	damage []Damage
}

// Bucket is a top-level bucket; etcd nests none.
type Bucket struct {
	Name string

	root   PageID
	inline []byte
	offset int64
}

// Tree starts a walk of one commit.
func (f *File) Tree(m Meta) *Tree {
	return &Tree{Meta: m, file: f, used: make([]atomic.Uint64, f.Pages()/64+1)}
}

// Damage lists the bad pages met so far, in file order.
func (t *Tree) Damage() []Damage {
	slices.SortStableFunc(t.damage, func(a, b Damage) int { return cmp.Compare(a.Page, b.Page) })
	return t.damage
}

// Damage describes a fault of a page.
func (f *File) Damage(id PageID, bucket string, fault DamageKind) Damage {
	return Damage{id, f.offset(min(id, 1<<40)), bucket, fault}
}

// InUse is the size of the pages reached so far, with the two metas.
func (t *Tree) InUse() int64 {
	pages := 2
	for i := range t.used {
		pages += bits.OnesCount64(t.used[i].Load())
	}
	return int64(pages) * int64(t.file.PageSize)
}

// Reached reports whether a walk has met this page.
func (t *Tree) Reached(id PageID) bool {
	return id < t.file.Pages() && t.used[id/64].Load()&(1<<(id%64)) != 0
}

// claim marks a loaded page as reached, and records its fault, if any.
func (t *Tree) claim(bucket string, id PageID, n *node, fault DamageKind) DamageKind {
	if fault == "" || fault == Misshapen || fault == Overlaid {
		for p := id; p < id+PageID(n.pages); p++ {
			if bit := uint64(1) << (p % 64); t.used[p/64].Or(bit)&bit != 0 {
				fault = Repeated
				break
			}
		}
	}
	if fault != "" {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.damage = append(t.damage, t.file.Damage(id, bucket, fault))
	}
	return fault
}

// bounds is what a parent promises of a child: its first key, and a key above all of its keys.
type bounds struct{ first, limit []byte }

func (b bounds) check(n *node) DamageKind {
	switch {
	case b.first == nil:
		return ""
	case len(n.items) == 0:
		return Misshapen
	case b.excludes(n.items):
		return Disordered
	case !bytes.Equal(n.items[0].Key, b.first):
		return Misshapen
	}
	return ""
}

func (b bounds) child(items []Item, i int) bounds {
	if i+1 < len(items) {
		return bounds{items[i].Key, items[i+1].Key}
	}
	return bounds{items[i].Key, b.limit}
}

// visit loads a page and holds it to its parent's promise.
func (t *Tree) visit(w *window, n *node, bucket string, id PageID, b bounds, ahead int) (DamageKind, error) {
	fault, err := w.load(n, id, t.Meta.HighWater, ahead)
	if err != nil {
		return "", err
	}
	if fault == "" {
		fault = b.check(n)
	}
	return t.claim(bucket, id, n, fault), nil
}

// Buckets lists the buckets in name order. whole is false if some may be missing.
func (t *Tree) Buckets() (buckets []Bucket, whole bool, err error) {
	sound := true
	whole, err = t.Walk(Bucket{root: t.Meta.Root}, func(item Item) {
		b, ok := item.Bucket()
		if !ok {
			sound = false
			return
		}
		buckets = append(buckets, b)
	})
	if !sound {
		t.claim("", t.Meta.Root, &node{}, Misshapen)
	}
	return buckets, whole && sound, err
}

// Root is the page at the top of the bucket's tree, or else the page that holds the whole bucket.
func (t *Tree) Root(b Bucket) PageID {
	if b.inline != nil {
		return PageID(b.offset / int64(t.file.PageSize))
	}
	return b.root
}

// Bucket reads the item as an entry of the bucket list.
func (item Item) Bucket() (Bucket, bool) {
	if !item.bucket || len(item.Value) < bucketHeaderSize {
		return Bucket{}, false
	}
	b := Bucket{Name: string(item.Key), root: PageID(le.Uint64(item.Value)), offset: item.Offset + bucketHeaderSize}
	if b.root == 0 {
		b.inline = bytes.Clone(item.Value[bucketHeaderSize:])
	}
	return b, b.root != 0 || len(b.inline) >= headerSize
}

// Walk gives a bucket's items in key order. whole is false if damage hid any.
func (t *Tree) Walk(b Bucket, each func(Item)) (whole bool, err error) {
	if b.inline != nil {
		return t.walkInline(b, each), nil
	}
	return t.walk(b.Name, b.root, bounds{}, 0, each)
}

func (t *Tree) walkInline(b Bucket, each func(Item)) bool {
	var n node
	used, fault := n.decode(b.inline, b.offset)
	switch {
	case !n.leaf:
		fault = WrongType
	case fault == "" && used != len(b.inline):
		fault = Misshapen
	}
	if fault != "" {
		t.claim(b.Name, t.Root(b), &node{}, fault)
		return false
	}
	for _, item := range n.items {
		each(item)
	}
	return true
}

func (t *Tree) walk(bucket string, id PageID, b bounds, depth int, each func(Item)) (bool, error) {
	var n node
	fault, err := t.visit(&window{file: t.file}, &n, bucket, id, b, 1)
	if fault != "" || err != nil || depth > maxDepth {
		return false, err
	}
	whole := true
	for i, item := range n.items {
		if n.leaf {
			each(item)
			continue
		}
		ok, err := t.walk(bucket, item.child, b.child(n.items, i), depth+1, each)
		if err != nil {
			return false, err
		}
		whole = whole && ok
	}
	return whole, nil
}

// LastKey returns the highest key of a bucket from one descent. ok is false if damage hides it.
func (t *Tree) LastKey(b Bucket) (key []byte, ok bool, err error) {
	if b.inline != nil {
		ok = t.walkInline(b, func(item Item) { key = item.Key })
		return key, ok, nil
	}
	w, id := &window{file: t.file}, b.root
	var n node
	for range maxDepth {
		if fault, err := t.visit(w, &n, b.Name, id, bounds{}, 1); fault != "" || err != nil || len(n.items) == 0 {
			return nil, fault == "", err
		}
		last := n.items[len(n.items)-1]
		if n.leaf {
			return last.Key, true, nil
		}
		id = last.child
	}
	return nil, false, nil
}
