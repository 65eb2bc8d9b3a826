package bykey

import (
	"math"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// sweeper carries out the deletes of ranges, at a cost that follows the keys that they remove and not those that they cover.
//
// It is a tree over the keys in order. A delete goes down only to the keys that are present. It must also leave its mark
// on those that are absent, so it leaves that on the nodes above them, and each key picks it up when it is next looked at.
type sweeper struct {
	*walk
	// rank is each key's position in order, and seen counts the sweeps that it has taken account of.
	rank, seen []uint32
	// nodes has the root at 1, and the children of n at 2n and 2n+1. Its second half are the leaves.
	nodes  []sweepNode
	sweeps []sweep
}

// leafKeys is how many keys a leaf stands for.
const leafKeys = 16

type sweepNode struct {
	// present is no later than the since of any key below that is present. undoubted is the same for those that no
	// open delete has met.
	present, undoubted etcd.Index
	// last is the number of the last sweep that has passed over all below.
	last uint32
}

var noKeyPresent = sweepNode{present: math.MaxUint64, undoubted: math.MaxUint64}

// sweep is a delete that has happened.
type sweep struct {
	by       stepID
	revision etcd.Revision
}

func newSweeper(w *walk) *sweeper {
	keys, leaves := w.sortedKeys(), 1
	for leaves*leafKeys < len(keys) {
		leaves *= 2
	}
	s := &sweeper{walk: w, rank: memory.Table[uint32](len(keys)), seen: memory.Table[uint32](len(keys))}
	s.nodes = memory.Table[sweepNode](2 * leaves)
	for n := range s.nodes {
		s.nodes[n] = noKeyPresent
	}
	for rank, key := range keys {
		s.rank[key] = uint32(rank)
	}
	for key := range mvcc.KeyID(len(keys)) { // in the order of the versions, which may be in scratch space
		s.note(key)
	}
	return s
}

func (s *sweeper) leafOf(key mvcc.KeyID) int { return len(s.nodes)/2 + int(s.rank[key])/leafKeys }

// note must be called once a key has been put.
func (s *sweeper) note(key mvcc.KeyID) {
	for n := s.leafOf(key); n > 0; n /= 2 {
		s.nodes[n].admit(&s.versions[key])
	}
}

func (n *sweepNode) admit(v *version) {
	if v.present {
		n.present = min(n.present, v.since)
	}
	if v.present && v.doubt < guessedDelete {
		n.undoubted = min(n.undoubted, v.since)
	}
}

// catchUp applies the sweeps that have passed over a key. Of several, only the last leaves a trace.
func (s *sweeper) catchUp(key mvcc.KeyID) {
	if int(s.seen[key]) == len(s.sweeps) {
		return
	}
	var last uint32
	for n := s.leafOf(key); n > 0; n /= 2 {
		last = max(last, s.nodes[n].last)
	}
	if last > s.seen[key] {
		v, passed := &s.versions[key], s.sweeps[last-1]
		if st := s.step(passed.by); st.Index > v.since {
			v.remove(st, passed.revision, true)
		}
	}
	s.seen[key] = uint32(len(s.sweeps))
}

// delete carries out the delete of a range, or if it has not happened, casts doubt on the keys that are present.
func (s *sweeper) delete(t *turn, a solve.Attempt, happened bool) {
	if happened {
		s.sweeps = memory.Append(s.sweeps, sweep{t.id, t.revision})
	}
	from, to := solve.KeysIn(s.pool, s.byName, s.solution.Range(a))
	var visit func(n, start, end int)
	visit = func(n, start, end int) {
		node, within := &s.nodes[n], from <= start && end <= to
		switch {
		case end <= from || to <= start, !happened && node.undoubted >= t.Index:
		case happened && within && node.present >= t.Index:
			node.last = uint32(len(s.sweeps))
		case n >= len(s.nodes)/2:
			node.present, node.undoubted = noKeyPresent.present, noKeyPresent.undoubted
			for rank := start; rank < min(end, len(s.byName)); rank++ {
				if from <= rank && rank < to {
					t.delete(s.versionOf(s.byName[rank]), happened)
				}
				node.admit(&s.versions[s.byName[rank]])
			}
		default:
			visit(2*n, start, (start+end)/2)
			visit(2*n+1, (start+end)/2, end)
			left, right := s.nodes[2*n], s.nodes[2*n+1]
			node.present, node.undoubted = min(left.present, right.present), min(left.undoubted, right.undoubted)
		}
	}
	visit(1, 0, len(s.nodes)/2*leafKeys)
}

// finish brings every key up to date, and gives back the tables.
func (s *sweeper) finish() {
	for key := range s.versions {
		s.catchUp(mvcc.KeyID(key))
	}
	memory.Free(s.rank)
	memory.Free(s.seen)
	memory.Free(s.nodes)
	memory.Free(s.sweeps)
}
