package pages

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

const commonPageSize = 4096

// extent is nodes that are neighbours on the disk, and as far apart there as their numbers say. They are of one file.
type extent struct {
	nodes []*Node
	taken bool
}

// following returns the next node of a node's extent, or nil.
func (n *Node) following() *Node {
	nodes := n.extent.nodes
	at, _ := slices.BinarySearchFunc(nodes, n.id+1, func(n *Node, id bolt.PageID) int { return cmp.Compare(n.id, id) })
	if at == len(nodes) {
		return nil
	}
	return nodes[at]
}

// heap is all the nodes on a disk.
type heap struct {
	image    *disk.Image
	pageSize int64
	// limit is past every page.
	limit   bolt.PageID
	nodes   []*Node
	byID    map[bolt.PageID][]*Node
	extents []*extent
	// occupied is what is known to be some other part of a db, or of a log.
	occupied disk.Ranges
	// children keeps what branches and bucket lists point to.
	children map[*Node][]promise
}

// Others is what else has been found on the disk.
type Others struct {
	// Occupied is where WAL records lie.
	Occupied []disk.Range
	// SeveralHistories is set if those may be of several clusters, or of one before and after a restore.
	SeveralHistories bool
}

// Assemble makes dbs of the nodes that Find has returned, which must be in the disk's order.
func Assemble(ctx context.Context, image *disk.Image, nodes []*Node, others Others) ([]*DB, error) {
	h := newHeap(image, nodes, others.Occupied)
	var dbs []*DB
	for _, metas := range h.commits() {
		if db := h.fromMetas(ctx, metas); db != nil {
			dbs = append(dbs, db)
		}
	}
	oneHistory := !others.SeveralHistories && h.oneHistory()
	for _, list := range h.strayLists() {
		// What an old list points to has mostly been used again, and may pass for a small, whole tree.
		supersedes := func(db *DB) bool { return db.tree.whole() && db.tree.list.age >= list.age }
		if oneHistory && slices.ContainsFunc(dbs, supersedes) {
			continue
		}
		if db := h.fromList(ctx, list); db != nil {
			dbs = append(dbs, db)
		}
	}
	if oneHistory {
		return h.gather(dbs), ctx.Err()
	}
	h.adopt(slices.DeleteFunc(slices.Clone(dbs), func(db *DB) bool { return db.tree.whole() }), 1)
	h.adopt(dbs, 1)
	return append(dbs, h.remains()...), ctx.Err()
}

func newHeap(image *disk.Image, nodes []*Node, occupied []disk.Range) *heap {
	h := &heap{image: image, pageSize: pageSizeOf(nodes), byID: map[bolt.PageID][]*Node{}, children: map[*Node][]promise{}}
	// The image may be a part of a disk, but a number far beyond it would only make a huge, empty file.
	h.limit = bolt.PageID(16 * image.Size / h.pageSize)
	for _, n := range nodes {
		if !n.fits(h.pageSize) || n.end() > h.limit || int64(n.used) > image.Size {
			continue
		}
		if last := len(h.nodes) - 1; last < 0 || h.origin(h.nodes[last]) != h.origin(n) {
			h.extents = append(h.extents, &extent{})
		}
		n.extent = h.extents[len(h.extents)-1]
		n.extent.nodes, h.nodes, h.byID[n.id] = append(n.extent.nodes, n), append(h.nodes, n), append(h.byID[n.id], n)
	}
	for _, e := range h.extents {
		occupied = append(occupied, disk.Range{Start: e.nodes[0].at, End: e.nodes[len(e.nodes)-1].at + disk.Sector})
	}
	slices.SortFunc(occupied, func(a, b disk.Range) int { return cmp.Compare(a.Start, b.Start) })
	for _, r := range occupied {
		h.occupied = h.occupied.Add(r)
	}
	return h
}

// origin is where on the disk a node's file would start, were it all in one piece.
func (h *heap) origin(n *Node) int64 { return n.at - int64(n.id)*h.pageSize }

// fits reports whether a node can be from a file with pages of this size. Old bbolt gives a full node one page more.
func (n *Node) fits(pageSize int64) bool {
	used, pages := int64(n.used), int64(n.pages)
	if n.holds == commit {
		return used == pageSize
	}
	return (pages-1)*pageSize <= used && used <= pages*pageSize
}

// pageSizeOf returns the size that most of etcd's nodes and metas fit. bbolt takes it from the machine.
func pageSizeOf(nodes []*Node) int64 {
	best, most := int64(commonPageSize), 0
	for size := best; size <= 64<<10; size *= 2 {
		fitting := 0
		for _, n := range nodes {
			if n.holds != records && n.fits(size) {
				fitting++
			}
		}
		if fitting > most {
			best, most = size, fitting
		}
	}
	return best
}

// commits pairs the meta pages. In each pair, and among the pairs, the newest comes first.
func (h *heap) commits() (all [][]*Node) {
	paired := map[*Node]bool{}
	for _, adjacent := range []bool{true, false} {
		for _, first := range h.byID[0] {
			at := slices.IndexFunc(h.byID[1], func(second *Node) bool {
				consecutive := first.age == second.age+1 || second.age == first.age+1
				return !paired[second] && (first.extent == second.extent || !adjacent && consecutive)
			})
			if at >= 0 && !paired[first] {
				all = append(all, slices.SortedFunc(slices.Values([]*Node{first, h.byID[1][at]}), newestFirst))
				paired[first], paired[h.byID[1][at]] = true, true
			}
		}
	}
	for _, meta := range slices.Concat(h.byID[0], h.byID[1]) {
		if !paired[meta] {
			all = append(all, []*Node{meta})
		}
	}
	slices.SortStableFunc(all, func(a, b []*Node) int { return newestFirst(a[0], b[0]) })
	return all
}

func newestFirst(a, b *Node) int { return cmp.Compare(b.age, a.age) }

// strayLists returns the newest bucket lists that no db has. Each may be the top of a db that has lost its metas.
func (h *heap) strayLists() (lists []*Node) {
	const most = 32
	for _, n := range h.nodes {
		if n.holds == bucketList && !n.taken {
			lists = append(lists, n)
		}
	}
	slices.SortStableFunc(lists, newestFirst)
	return lists[:min(len(lists), most)]
}

// oneHistory reports whether no two leaves hold different rows for one revision.
func (h *heap) oneHistory() bool {
	seen := samples{}
	for _, n := range h.nodes {
		if _, differs := seen.compare(n); differs {
			return false
		}
		seen.add(n)
	}
	return true
}

// samples holds the first rows of some leaves, by revision. Within one history, a revision's row never changes.
type samples map[uint64]uint32

func (s samples) add(n *Node) {
	if n.sample != 0 {
		s[n.first] = n.sample
	}
}

func (s samples) compare(n *Node) (same, differs bool) {
	known := s[n.first]
	return n.sample != 0 && known == n.sample, n.sample != 0 && known != 0 && known != n.sample
}
