package pages

import (
	"cmp"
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
	if onlyList := own == 1 && !t.whole(); onlyList || 2*own <= len(t.nodes) {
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

// kinship counts the signs that some nodes are from this db's file. It is negative if they cannot be.
func (db *DB) kinship(nodes []*Node) (signs int) {
	for _, n := range nodes {
		same, differs := db.samples.compare(n)
		if differs || !db.hasRoomFor(n) {
			return -1
		}
		if same {
			signs++
		}
	}
	if db.ends[nodes[0].id] {
		signs++
	}
	if db.nodes[nodes[len(nodes)-1].end()] != nil {
		signs++
	}
	return signs
}

// strays lists the extents of etcd's that no db has, in the order of their numbers.
func (h *heap) strays() (all []*extent) {
	for _, e := range h.extents {
		if !e.taken && slices.ContainsFunc(e.loose(), func(n *Node) bool { return n.holds != records }) {
			all = append(all, e)
		}
	}
	slices.SortStableFunc(all, func(a, b *extent) int { return cmp.Compare(a.nodes[0].id, b.nodes[0].id) })
	return all
}

// nearestKin returns the db that an extent has the most signs of being from, if that is at least so many.
func nearestKin(dbs []*DB, e *extent, least int) (best *DB) {
	nodes := e.loose()
	for _, db := range dbs {
		if signs := db.kinship(nodes); signs >= least {
			best, least = db, signs+1
		}
	}
	return best
}

// adopt gives the extents that no tree leads to, such as those under a lost branch, to the dbs that they are from.
// Unless the disk is known to hold one history, that takes some sign of it.
func (h *heap) adopt(dbs []*DB, oneHistory bool) {
	least := 1
	if oneHistory {
		least = 0
	}
	// One extent leads on to the next, from either end.
	upwards := h.strays()
	downwards := slices.Clone(upwards)
	slices.Reverse(downwards)
	for _, e := range slices.Concat(upwards, downwards) {
		if e.taken {
			continue
		}
		if db := nearestKin(dbs, e, least); db != nil {
			db.addFree(e)
		}
	}
}

// remains puts the rows that are left into as few dbs as can hold them.
func (h *heap) remains() (dbs []*DB) {
	for _, e := range h.strays() {
		db := nearestKin(dbs, e, 0)
		if db == nil {
			db = h.newDB(&tree{limit: noLimit})
			dbs = append(dbs, db)
		}
		db.addFree(e)
	}
	return slices.DeleteFunc(dbs, func(db *DB) bool { return len(db.samples) == 0 })
}
