package pages

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// A node's blocks after the first have no header, and the fragment of its file may end before any of them. Some can
// still be recognised, and are its anchors: those in which the node's table puts a row's key, and the last, in which it
// says where the zeros begin. The blocks between two anchors are placed from those.

// state is what is known of one block of a node.
type state uint8

const (
	lost state = iota
	certain
	// inferred blocks are the only ones that could be found to fit, which is no proof.
	inferred
)

// puzzle is one node, whose blocks are being looked for.
type puzzle struct {
	*heap
	node *Node
	// next is the following node of its file, or nil.
	next *Node
	// inTree is set unless it is a free node. limit is a revision that none of its rows is past, or 0.
	inTree bool
	limit  int64
	// grain is the size of a block.
	grain int
	head  bolt.Head
	// data holds the blocks, at where each lies, and states what is known of each.
	data   []byte
	at     []int64
	states []state
	// scratch and window are for blocks that are being tried.
	scratch, window []byte
}

// solve finds the blocks of a node. It reports false if the node can no longer be read at all, or is a free one whose
// later pages were used again.
func (p *puzzle) solve(t *tree, node, next *Node) bool {
	p.node, p.next, p.inTree, p.limit = node, next, t.nodes[node.id] == node, t.promised[node.id].limit
	if reused := next != nil && next.id < node.end(); reused && !p.inTree {
		return false
	}
	blocks := (int(node.used) + p.grain - 1) / p.grain
	p.data = slices.Grow(p.data[:0], blocks*p.grain)[:blocks*p.grain]
	readable := p.image.Read(p.data, node.at)
	if !p.head.Read(p.data) || p.head.Used() != int(node.used) {
		return false
	}
	p.at, p.states = p.at[:0], p.states[:0]
	for i := range blocks {
		p.at, p.states = append(p.at, node.at+int64(i*p.grain)), append(p.states, certain)
	}
	// The table and the first key have been read as they lie.
	anchor := (p.head.Elements[0].Value - 1) / p.grain
	if asItLies := readable && next != nil && next.extent == node.extent && p.fitsAsItLies(anchor+1); !asItLies {
		p.placeAfter(anchor)
	}
	p.doubtReplaced(anchor + 1)
	return true
}

// placeAfter looks for the blocks after the last one of the table.
func (p *puzzle) placeAfter(anchor int) {
	blocks := len(p.at)
	clear(p.states[anchor+1:])
	unbroken := true
	for i := anchor + 1; i < blocks; i++ {
		if !p.isAnchor(i) {
			continue
		}
		if p.placeAnchor(i, anchor); p.states[i] == lost {
			unbroken = false
			continue
		}
		if unbroken {
			p.bridge(anchor, i, p.at[i])
		}
		anchor, unbroken = i, true
	}
	if unbroken && anchor < blocks-1 {
		p.bridge(anchor, blocks, p.beforeNext(blocks))
	}
}

// doubtReplaced looks for blocks inside a value that were written over after the file was deleted, or that a copy of a
// failing disk has filled in.
func (p *puzzle) doubtReplaced(from int) {
	for i := from; i < len(p.at); i++ {
		if p.states[i] == lost || p.states[i-1] == lost || p.isAnchor(i) {
			continue
		}
		before, block := p.block(i-1), p.block(i)
		switch {
		case badsector.IsFiller(block, 0), fileio.IsZero(block) && before[len(before)-1] != 0:
			p.states[i] = lost
		case !endsInZeros(before) && !canAdjoin(before, block):
			p.states[i] = inferred
		}
	}
}

func (p *puzzle) block(i int) []byte { return p.data[i*p.grain : (i+1)*p.grain] }

func (p *puzzle) fitsAsItLies(from int) bool {
	for i := from; i < len(p.at); i++ {
		if p.isAnchor(i) && !p.fits(i, p.block(i)) {
			return false
		}
	}
	return true
}

// after is where a block lies if it is in one fragment with an earlier one.
func (p *puzzle) after(earlier, i int) int64 { return p.at[earlier] + int64((i-earlier)*p.grain) }

// beforeNext is where a block lies if it is in one fragment with the next node, or with no such node in the first.
func (p *puzzle) beforeNext(i int) int64 {
	if p.next == nil {
		return p.node.at + int64(i*p.grain)
	}
	return p.origin(p.next) + int64(p.node.id)*p.pageSize + int64(i*p.grain)
}

// keysIn returns the rows whose keys lie wholly in a block.
func (p *puzzle) keysIn(i int) []bolt.Element {
	if p.node.holds != rows {
		return nil
	}
	all := p.head.Elements
	from, _ := slices.BinarySearchFunc(all, i*p.grain, func(e bolt.Element, off int) int { return e.Key - off })
	to := from
	for to < len(all) && all[to].Value <= (i+1)*p.grain {
		to++
	}
	return all[from:to]
}

// usedOf is how much of a block is the node's.
func (p *puzzle) usedOf(i int) int { return min(p.grain, p.head.Used()-i*p.grain) }

func (p *puzzle) isAnchor(i int) bool {
	const enoughZeros = 4
	return len(p.keysIn(i)) > 0 || p.grain-p.usedOf(i) >= enoughZeros
}

// fits reports whether some bytes have what is known of a block.
func (p *puzzle) fits(i int, block []byte) bool {
	if !fileio.IsZero(block[p.usedOf(i):]) {
		return false
	}
	for _, e := range p.keysIn(i) {
		key := block[e.Key-i*p.grain : e.Value-i*p.grain]
		if !isRevision(key) {
			return false
		}
		first := p.head.Elements[0]
		revision := mvcc.DecodeRevKey(key)
		if revision.Compare(mvcc.DecodeRevKey(p.data[first.Key:])) <= 0 || p.limit != 0 && int64(revision.Main) > p.limit {
			return false
		}
	}
	return len(p.keysIn(i)) > 0 || endsThere(block, p.usedOf(i))
}

// endsThere reports whether the zeros at the end of a block start about where the node ends, and not long before. A
// value may itself end in some, as every one in Kubernetes' protobuf does.
func endsThere(block []byte, used int) bool {
	const slack = 8
	return used <= 1 || !fileio.IsZero(block[max(used-slack, 0):used])
}

// try reads the block at an offset, unless that is known to be something else.
func (p *puzzle) try(at int64) ([]byte, bool) {
	p.scratch = slices.Grow(p.scratch[:0], p.grain)[:p.grain]
	return p.scratch, p.isFree(at) && p.image.Read(p.scratch, at)
}

func (p *puzzle) isFree(at int64) bool {
	nodes := p.node.extent.nodes
	inOwnExtent := p.node.at < at && at < min(nodes[len(nodes)-1].at, p.node.at+int64(len(p.data))) && p.nodeBefore(at+1) == p.node
	return inOwnExtent || !p.occupied.Overlaps(disk.Range{Start: at, End: at + int64(p.grain)})
}

// nodeBefore returns the last node that starts before an offset, or nil.
func (h *heap) nodeBefore(at int64) *Node {
	i, _ := slices.BinarySearchFunc(h.nodes, at, func(n *Node, at int64) int { return cmp.Compare(n.at, at) })
	if i == 0 {
		return nil
	}
	return h.nodes[i-1]
}

// couldContinueAnother reports whether a block lies where the node before it on the disk would end.
func (p *puzzle) couldContinueAnother(at int64) bool {
	n := p.nodeBefore(at)
	return n != nil && n != p.node && n.at+int64(n.used) == at+int64(p.usedOf(len(p.at)-1))
}

func (p *puzzle) place(i int, at int64, how state) {
	p.image.Read(p.block(i), at)
	p.at[i], p.states[i] = at, how
}

// placeAnchor looks for an anchor: after the one before it, then before the next node, and then around both.
func (p *puzzle) placeAnchor(i, earlier int) {
	onward, back := p.after(earlier, i), p.beforeNext(i)
	var found []int64
	for _, at := range slices.Compact([]int64{onward, back}) {
		if block, ok := p.try(at); ok && p.fits(i, block) {
			found = append(found, at)
		}
	}
	how := certain
	if len(found) == 0 {
		found = p.search(i, onward, back)
	}
	if len(p.keysIn(i)) == 0 && (len(found) != 1 || found[0] != onward && found[0] != back) {
		// Values of one length end alike. The end of another node is left to it.
		how = inferred
		found = slices.DeleteFunc(found, func(at int64) bool { return at != onward && p.couldContinueAnother(at) })
		if len(found) == 2 && found[0] == onward {
			found = found[1:]
		}
	}
	if len(found) > 0 && p.allEqual(found) {
		p.place(i, found[0], how)
	}
}

// search returns the blocks that fit an anchor, around two offsets. Filesystems keep the fragments of a file near each other.
func (p *puzzle) search(i int, onward, back int64) (found []int64) {
	if !p.inTree {
		return nil
	}
	keyed := len(p.keysIn(i)) > 0
	const far, near = 4 << 20, 1 << 20
	windows := disk.Ranges{}.Add(disk.Range{Start: onward, End: onward + near}).Add(disk.Range{Start: back - near, End: back})
	if keyed {
		windows = windows.Add(disk.Range{Start: onward - far, End: onward + far}).Add(disk.Range{Start: back - far, End: back + far})
	}
	for _, w := range windows {
		p.window = slices.Grow(p.window[:0], int(w.End-w.Start))[:w.End-w.Start]
		p.image.Read(p.window, w.Start)
		for off := 0; off+p.grain <= len(p.window); off += p.grain {
			block, at := p.window[off:off+p.grain], w.Start+int64(off)
			if p.fits(i, block) && p.isFree(at) && (keyed || p.resembles(i, block)) {
				found = append(found, at)
			}
		}
	}
	return found
}

// resembles reports whether the last block of a node ends exactly where it should, and is like the block before it.
func (p *puzzle) resembles(i int, block []byte) bool {
	used := p.usedOf(i)
	exact := !fileio.IsZero(block[max(used-2, 0):used])
	return exact && (p.states[i-1] == lost || canAdjoin(p.block(i-1), block[:used]))
}

func (p *puzzle) allEqual(offsets []int64) bool {
	first := make([]byte, p.grain)
	p.image.Read(first, offsets[0])
	return !slices.ContainsFunc(offsets[1:], func(at int64) bool {
		block, _ := p.try(at)
		return !bytes.Equal(block, first)
	})
}

// bridge places the blocks between an anchor and a later one, which lies at an offset and may be past the node's end.
func (p *puzzle) bridge(from, to int, toAt int64) {
	before := func(i int) int64 { return toAt - int64((to-i)*p.grain) }
	if oneFragment := toAt == p.after(from, to); oneFragment {
		for i := from + 1; i < to; i++ {
			if _, ok := p.try(before(i)); ok {
				p.place(i, before(i), certain)
			}
		}
		return
	}
	// The second fragment starts somewhere in between. That is known if the two can only just meet, or if another file
	// is seen to end right before it.
	latest, earliest := p.reachOnward(from, to), p.reachBack(from, to, before)
	if earliest > latest || earliest < latest && !p.endsAFile(before(earliest-1)) {
		return
	}
	for i := from + 1; i < to; i++ {
		if i < earliest {
			p.place(i, p.after(from, i), inferred)
		} else {
			p.place(i, before(i), inferred)
		}
	}
}

// reachOnward returns the first block after an anchor that cannot be in its fragment, or else to.
func (p *puzzle) reachOnward(from, to int) int {
	edge := slices.Clone(p.block(from))
	for i := from + 1; i < to; i++ {
		block, ok := p.try(p.after(from, i))
		if !ok || endsInZeros(block[:p.usedOf(i)]) || !canAdjoin(edge, block[:p.usedOf(i)]) {
			return i
		}
		copy(edge, block)
	}
	return to
}

// reachBack returns the first block after from that can be in the fragment of the anchor to.
func (p *puzzle) reachBack(from, to int, at func(int) int64) int {
	var edge []byte
	if to < len(p.at) {
		edge = slices.Clone(p.block(to)[:p.usedOf(to)])
	}
	for i := to - 1; i > from; i-- {
		block, ok := p.try(at(i))
		block = block[:p.usedOf(i)]
		if !ok || endsInZeros(block) || !canAdjoin(block, edge) || i == from+1 && !canAdjoin(p.block(from), block) {
			return i + 1
		}
		edge = append(edge[:0], block...)
	}
	return from + 1
}

// endsAFile reports whether a block is filled up with zeros, as the last of a file is.
func (p *puzzle) endsAFile(at int64) bool {
	block, ok := p.try(at)
	return ok && endsInZeros(block)
}

// stateOf is what is known of some bytes of the node.
func (p *puzzle) stateOf(from, to int) state {
	states := p.states[from/p.grain : (to+p.grain-1)/p.grain]
	switch {
	case slices.Contains(states, lost):
		return lost
	case slices.Contains(states, inferred):
		return inferred
	}
	return certain
}
