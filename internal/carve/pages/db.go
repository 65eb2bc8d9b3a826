package pages

import (
	"context"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// DB is what was found of one db file.
type DB struct {
	heap *heap
	// tree is empty if no bucket list was found.
	tree *tree
	// nodes holds the tree's, the free ones and the metas.
	nodes map[bolt.PageID]*Node
	// reserved has every page that is the tree's, whether or not it was found, and ends the page after each node.
	reserved, ends map[bolt.PageID]bool
	samples        samples
	// spares are leaves of the same history for which the file has no place.
	spares []*Node
}

func (h *heap) newDB(t *tree) *DB {
	return &DB{
		heap: h, tree: t, nodes: map[bolt.PageID]*Node{},
		reserved: map[bolt.PageID]bool{}, ends: map[bolt.PageID]bool{}, samples: samples{},
	}
}

// Offset is where in the image the db's bucket list is, or 0.
func (db *DB) Offset() int64 {
	if db.tree.list == nil {
		return 0
	}
	return db.tree.list.at
}

func (h *heap) readMeta(n *Node) bolt.Meta {
	page := make([]byte, leastBlock)
	h.image.Read(page, n.at)
	meta, _, _ := bolt.ReadMeta(page)
	return meta
}

// fromMetas puts together the db that some metas lead to, the newest first. It returns nil if they lead nowhere.
func (h *heap) fromMetas(ctx context.Context, metas []*Node) *DB {
	for _, n := range metas {
		meta := h.readMeta(n)
		if meta.HighWater > h.limit {
			continue
		}
		if db := h.fromTree(h.bestTree(ctx, n, h.untaken(promise{id: meta.Root, holds: bucketList}), meta.HighWater)); db != nil {
			db.tree.limit = max(meta.HighWater, min(h.readMeta(metas[0]).HighWater, h.limit))
			for _, meta := range metas {
				db.add(meta)
			}
			return db
		}
	}
	return nil
}

// noLimit stands for the size of a db that has lost its metas.
const noLimit = bolt.PageID(math.MaxInt64)

// fromList puts together a db that has lost its metas, or returns nil.
func (h *heap) fromList(ctx context.Context, list *Node) *DB {
	// Most such lists are earlier commits of a db that has been found, and it has all that they lead to.
	if top, paged := h.topOf(list); list.taken || paged && len(h.untaken(top)) == 0 {
		return nil
	}
	return h.fromTree(h.bestTree(ctx, nil, []*Node{list}, noLimit))
}

// fromTree makes a db of a tree, unless that is nil or mostly another db's, as an earlier commit of that db is.
func (h *heap) fromTree(t *tree) *DB {
	if t == nil {
		return nil
	}
	own := 0
	for _, n := range t.nodes {
		if !n.taken {
			own++
		}
	}
	if onlyList := own == 1 && !t.whole(); onlyList && t.limit == noLimit || 2*own <= len(t.nodes) {
		return nil
	}
	db := h.newDB(t)
	for id := range t.promised {
		db.reserved[id] = true
	}
	for _, n := range t.nodes {
		db.add(n)
		for id := n.id; id < n.end(); id++ {
			db.reserved[id] = true
		}
	}
	for _, e := range h.extents {
		inTree := func(n *Node) bool { return t.nodes[n.id] == n }
		if !e.taken && t.tallies[e].broken == 0 && slices.ContainsFunc(e.nodes, inTree) {
			db.addFree(e)
		}
	}
	return db
}

func (db *DB) add(n *Node) {
	db.nodes[n.id], db.ends[n.end()], n.taken = n, true, true
	db.samples.add(n)
}

func (db *DB) hasRoomFor(n *Node) bool {
	return db.nodes[n.id] == nil && !db.reserved[n.id] && n.end() <= db.tree.limit
}

// addFree takes an extent, with those of its nodes that the tree does not lead to.
func (db *DB) addFree(e *extent) {
	e.taken = true
	for _, n := range e.loose() {
		if db.hasRoomFor(n) {
			db.add(n)
		}
	}
}

// loose lists the leaves and branches that no db has.
func (e *extent) loose() []*Node {
	return slices.DeleteFunc(slices.Clone(e.nodes), func(n *Node) bool { return n.taken || n.holds == commit })
}
