package pages

import (
	"cmp"
	"context"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// promise is what a node says of one that it points to.
type promise struct {
	id    bolt.PageID
	holds content
	// first is a hash of its first key, or 0 for the top of a bucket, of which nothing is promised.
	first uint64
	// limit is, for rows, a revision that none of them is past, or 0.
	limit int64
	// near is where the node that points to it lies.
	near int64
}

func (p promise) keptBy(n *Node) bool {
	return n.holds == p.holds && (p.first == 0 || p.first == n.first)
}

// promises returns what a branch or a bucket list points to.
func (h *heap) promises(n *Node) []promise {
	if n.leaf && n.holds != bucketList {
		return nil
	}
	if all, known := h.children[n]; known {
		return all
	}
	data := make([]byte, n.used)
	h.image.Read(data, n.at)
	items, sound := bolt.Items(data)
	var all []promise
	for i, item := range items {
		p := promise{id: item.Child(), holds: n.holds, first: xxhash.Sum64(item.Key), near: n.at}
		if bucket, ok := item.Bucket(); ok {
			p = promise{id: bucket.RootPage(), holds: records, near: n.at}
			if bucket.Name == mvcc.KeyBucket {
				p.holds = rows
			}
		}
		if i+1 < len(items) && isRevision(items[i+1].Key) {
			p.limit = int64(mvcc.DecodeRevKey(items[i+1].Key).Main)
		}
		if sound && p.id != 0 {
			all = append(all, p)
		}
	}
	h.children[n] = all
	return all
}

// tally counts the promises of one tree that an extent keeps, and those that it breaks.
type tally struct{ kept, broken int }

// score is high for an extent of the tree's own file. One of a backup or a peer keeps many promises, and breaks some.
func (t tally) score() int { return t.kept - 4*t.broken }

// tree is the nodes that one bucket list leads to.
type tree struct {
	list *Node
	// top is the node that is to be the top of the key bucket, or nil if that is lost.
	top      *Node
	limit    bolt.PageID
	nodes    map[bolt.PageID]*Node
	promised map[bolt.PageID]promise
	tallies  map[*extent]tally
	// revision is the last in sight.
	revision uint64
}

func (t *tree) whole() bool { return t.list != nil && len(t.nodes) == len(t.promised) }

// walk follows a bucket list's promises, a level at a time. Where several nodes keep one, it goes by the record of their
// extents: in an earlier walk if there was one, and otherwise so far.
func (h *heap) walk(ctx context.Context, list, top *Node, limit bolt.PageID, earlier map[*extent]tally) *tree {
	t := &tree{
		list: list, top: top, limit: limit,
		nodes: map[bolt.PageID]*Node{}, promised: map[bolt.PageID]promise{}, tallies: map[*extent]tally{},
	}
	if earlier == nil {
		earlier = t.tallies
	}
	for level := []promise{{id: list.id, holds: bucketList}}; len(level) > 0 && ctx.Err() == nil; {
		var fresh, below []promise
		for _, p := range level {
			if _, repeated := t.promised[p.id]; !repeated {
				t.promised[p.id], fresh = p, append(fresh, p)
				h.count(t, p)
			}
		}
		for _, p := range fresh {
			n := h.choose(t, p, earlier)
			if n == nil {
				continue
			}
			t.nodes[p.id] = n
			if n.holds == rows {
				t.revision = max(t.revision, n.age)
			}
			for _, child := range h.promises(n) {
				child.limit = cmp.Or(child.limit, p.limit)
				below = append(below, child)
			}
		}
		level = below
	}
	return t
}

// admits reports whether a node can be the one that a tree has promised.
func (t *tree) admits(p promise, n *Node) bool {
	for _, fixed := range []*Node{t.list, t.top} {
		if fixed != nil && fixed.id == p.id {
			return n == fixed
		}
	}
	topLost := t.list.leaf && p.holds == rows && p.first == 0
	return !topLost && p.keptBy(n) && n.end() <= t.limit
}

func (h *heap) count(t *tree, p promise) {
	for _, n := range h.byID[p.id] {
		tally := t.tallies[n.extent]
		switch {
		case !t.admits(p, n):
			tally.broken++
		case p.first != 0:
			tally.kept++
		}
		t.tallies[n.extent] = tally
	}
}

// choose returns the node that keeps a promise, or nil. Dbs are put together newest first, so that of two versions of a
// node, which a db and its backup may have, each gets its own.
func (h *heap) choose(t *tree, p promise, tallies map[*extent]tally) (best *Node) {
	rank := func(a, b *Node) int {
		ofA, ofB := tallies[a.extent], tallies[b.extent]
		return cmp.Or(
			falseFirst(ofA.broken > 0, ofB.broken > 0), falseFirst(a.taken, b.taken), newestFirst(a, b),
			cmp.Compare(ofB.score(), ofA.score()), cmp.Compare(disk.Distance(a.at, p.near), disk.Distance(b.at, p.near)),
		)
	}
	for _, n := range h.byID[p.id] {
		// Young dbs of different clusters use the same numbers and revisions, so a few promises are kept by chance.
		tally := tallies[n.extent]
		stranger := tally.broken > 1 && tally.broken > tally.kept && n != t.list && n != t.top
		if t.admits(p, n) && !stranger && (best == nil || rank(n, best) < 0) {
			best = n
		}
	}
	return best
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// maxTrials bounds the bucket lists, and the tops of the key bucket, that are tried for one db.
const maxTrials = 8

// untaken returns the newest nodes that keep a promise, and that no db has.
func (h *heap) untaken(p promise) []*Node {
	nodes := slices.DeleteFunc(slices.Clone(h.byID[p.id]), func(n *Node) bool { return n.taken || !p.keptBy(n) })
	slices.SortStableFunc(nodes, newestFirst)
	return nodes[:min(len(nodes), maxTrials)]
}

// topOf returns what a bucket list promises of the key bucket, unless that is small enough to lie in the list.
func (h *heap) topOf(list *Node) (top promise, paged bool) {
	for _, p := range h.promises(list) {
		if p.holds == rows {
			return p, true
		}
	}
	return top, false
}

// bestTree finds the tree under one of some bucket lists. Nothing but its number is promised of a list, or of the top
// of the key bucket, so each is tried. meta may be nil.
func (h *heap) bestTree(ctx context.Context, meta *Node, lists []*Node, limit bolt.PageID) *tree {
	var best *tree
	for _, list := range lists {
		for _, t := range h.treesUnder(ctx, list, limit) {
			if best == nil || compareTrees(t, best, meta) < 0 {
				best = t
			}
		}
	}
	if best == nil || best.disowns(meta) || best.disowns(best.list) {
		return nil
	}
	return h.walk(ctx, best.list, best.top, limit, best.tallies)
}

// treesUnder returns a tree for each node that can be the top of a list's key bucket, or else one without that bucket.
func (h *heap) treesUnder(ctx context.Context, list *Node, limit bolt.PageID) (trees []*tree) {
	if top, paged := h.topOf(list); paged {
		compacted := h.compactRevision(list)
		for _, top := range h.untaken(top) {
			if t := h.walk(ctx, list, top, limit, nil); !t.endsBefore(compacted) {
				trees = append(trees, t)
			}
		}
	}
	if trees == nil {
		trees = append(trees, h.walk(ctx, list, nil, limit, nil))
	}
	return trees
}

// compactRevision reads that from the meta bucket in a bucket list, or returns 0.
func (h *heap) compactRevision(list *Node) uint64 {
	data := make([]byte, list.used)
	h.image.Read(data, list.at)
	return metaValue(data, "finishedCompactRev")
}

// endsBefore reports whether a tree stops well short of the compact revision, as a mere part of some other tree may. The
// last few revisions may be out of sight, or have been deletions.
func (t *tree) endsBefore(compacted uint64) bool {
	const slack = 16
	return t.whole() && t.revision+slack < compacted
}

// disowns reports whether the nodes around one that the tree starts from are another tree's.
func (t *tree) disowns(n *Node) bool { return n != nil && t.tallies[n.extent].score() < 0 }

// compareTrees puts first the tree that the nodes around its start bear out, then the more complete, then the newer.
func compareTrees(a, b *tree, meta *Node) int {
	broken := func(t *tree) (n int) {
		for _, start := range []*Node{meta, t.list, t.top} {
			if start != nil {
				n += t.tallies[start.extent].broken
			}
		}
		return n
	}
	return cmp.Or(
		cmp.Compare(broken(a), broken(b)), cmp.Compare(len(b.nodes)*len(a.promised), len(a.nodes)*len(b.promised)),
		newestFirst(a.list, b.list), cmp.Compare(b.revision, a.revision),
	)
}
