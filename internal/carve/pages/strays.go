package pages

import (
	"cmp"
	"slices"
)

// Strays are the extents that no tree leads to: those of free pages, and those under a branch that is lost.

// kinship counts the signs that some nodes are from this db's file. It is negative if they cannot be.
func (db *DB) kinship(nodes []*Node) (signs int) {
	for _, n := range nodes {
		same, differs := db.samples.compare(n)
		later := n.holds == rows && db.tree.whole() && n.age > db.tree.revision
		if differs || later || !db.hasRoomFor(n) {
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

// adopt gives each stray to the db that it is from, if there are so many signs of that.
func (h *heap) adopt(dbs []*DB, least int) {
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

// gather gives all the strays of a disk with one history to its newest db, where they can fill holes. If that has lost
// even its bucket list, the strays are all that there is of it.
func (h *heap) gather(dbs []*DB) []*DB {
	var latest uint64
	for _, n := range h.nodes {
		if n.holds == rows && !n.taken {
			latest = max(latest, n.age)
		}
	}
	var newest *DB
	if len(dbs) > 0 {
		newest = slices.MinFunc(dbs, func(a, b *DB) int { return newestFirst(a.tree.list, b.tree.list) })
	}
	if latest > 0 && (newest == nil || newest.tree.whole() && latest > newest.tree.revision) {
		newest = h.newDB(&tree{limit: noLimit})
		dbs = append(dbs, newest)
	}
	if newest == nil {
		return dbs
	}
	h.adopt([]*DB{newest}, 1)
	if !newest.tree.whole() {
		h.adopt([]*DB{newest}, 0)
	}
	for _, e := range h.strays() {
		newest.spares = append(newest.spares, slices.DeleteFunc(e.loose(), func(n *Node) bool { return n.holds != rows || !n.leaf })...)
	}
	return dbs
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
