package solve

import (
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
)

// Leases follows which keys may be attached to the leases that some steps revoke. It ignores all others.
type Leases struct {
	// revoked is in order, and stacks has the keys of each.
	revoked []int64
	stacks  []stack
	nodes   []node
}

type stack struct {
	// top, like below, is a position among the nodes plus one.
	top  uint32
	used bool
}

type node struct{ key, below uint32 }

// NewLeases starts with no key attached.
func NewLeases(steps []Step) *Leases {
	l := &Leases{}
	for i := range steps {
		if steps[i].Form == Revoke {
			l.revoked = memory.Append(l.revoked, steps[i].Lease)
		}
	}
	slices.Sort(l.revoked)
	l.revoked = slices.Compact(l.revoked)
	l.stacks = memory.Table[stack](len(l.revoked))
	return l
}

// stackOf returns nil for a lease that no step revokes.
func (l *Leases) stackOf(lease int64) *stack {
	if at, found := slices.BinarySearch(l.revoked, lease); found && lease != 0 {
		return &l.stacks[at]
	}
	return nil
}

// Attach records that a key, under whichever number the caller has for it, is put with a lease.
func (l *Leases) Attach(lease int64, key uint32) {
	if s := l.stackOf(lease); s != nil {
		l.nodes = memory.Append(l.nodes, node{key, s.top})
		*s = stack{uint32(len(l.nodes)), true}
	}
}

// Detach yields the keys of a lease, the last attached first. Each is forgotten unless the loop ends at it.
func (l *Leases) Detach(lease int64) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for s := l.stackOf(lease); s != nil && s.top != 0 && yield(l.nodes[s.top-1].key); {
			s.top = l.nodes[s.top-1].below
		}
	}
}

func (l *Leases) everUsed(lease int64) bool {
	s := l.stackOf(lease)
	return s != nil && s.used
}

func (l *Leases) reset() {
	clear(l.stacks)
	l.nodes = l.nodes[:0]
}

// Free gives back the tables.
func (l *Leases) Free() {
	memory.Free(l.revoked)
	memory.Free(l.stacks)
	memory.Free(l.nodes)
}
