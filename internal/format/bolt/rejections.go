package bolt

import (
	"bytes"
	"context"
)

// Rejections walks a commit as bbolt does when it opens a file with no stored freelist (freepages in db.go, tx_check.go),
// and returns the first fault of each kind that it meets. Our own walk stops at a page that bbolt cannot have written
// there. bbolt goes on, and what lies beneath decides whether etcd starts.
func (f *File) Rejections(ctx context.Context, m Meta) ([]Damage, error) {
	w := &bboltWalk{tree: f.Tree(m), found: map[DamageKind]bool{}}
	err := w.visit(ctx, "", m.Root, bounds{}, 0)
	return w.first, err
}

type bboltWalk struct {
	tree  *Tree
	found map[DamageKind]bool
	first []Damage
	// levels holds the buffers for each depth.
	levels [2 * maxDepth]level
}

func (w *bboltWalk) reject(bucket string, id PageID, fault DamageKind) {
	if !w.found[fault] {
		w.found[fault], w.first = true, append(w.first, w.tree.file.Damage(id, bucket, fault))
	}
}

func (w *bboltWalk) visit(ctx context.Context, bucket string, id PageID, b bounds, depth int) error {
	// Every release dies on a page that it reaches twice ("multiple references" in the same files), so nothing after
	// that matters.
	if w.found[Repeated] || depth == len(w.levels) {
		return ctx.Err()
	}
	buffers := &w.levels[depth]
	buffers.file = w.tree.file
	n := &buffers.node
	fault, err := buffers.load(n, id, w.tree.Meta.HighWater, 1)
	if err != nil {
		return err
	}
	switch fault {
	case "", Misshapen, Overlaid:
	case Disordered:
		w.reject(bucket, id, fault)
	default:
		w.reject(bucket, id, fault)
		return nil
	}
	if w.tree.claim(bucket, id, n, "") == Repeated {
		w.reject(bucket, id, Repeated)
		return nil
	}
	if b.excludes(n.items) {
		w.reject(bucket, id, Disordered)
	}
	for i, item := range n.items {
		if !n.leaf {
			err = w.visit(ctx, bucket, item.child, b.child(n.items, i), depth+1)
		} else if inner, ok := item.Bucket(); ok && inner.inline == nil {
			err = w.visit(ctx, inner.Name, inner.root, bounds{}, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// excludes reports whether keys, which are in order, reach outside the bounds.
func (b bounds) excludes(items []Item) bool {
	if len(items) == 0 {
		return false
	}
	return bytes.Compare(items[0].Key, b.first) < 0 || b.limit != nil && bytes.Compare(items[len(items)-1].Key, b.limit) >= 0
}
