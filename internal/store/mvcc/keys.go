package mvcc

import (
	"bytes"
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
)

// KeyID stands for a key. IDs from one Pool are equal exactly when the keys are.
type KeyID uint32

// keyTable gives keys their IDs. It has no pointers for the collector to follow, since there can be millions of keys.
type keyTable struct {
	seed maphash.Seed
	keyList
	slots []slot
	// shared is the list to its full capacity. It is replaced only when the list moves, so that reading takes no lock.
	shared atomic.Pointer[keyList]
}

// keyList holds keys back to back. The one with an ID starts and ends at that item of bounds and the next.
type keyList struct {
	arena  []byte
	bounds []int
}

func (l *keyList) key(id KeyID) []byte { return l.arena[l.bounds[id]:l.bounds[id+1]:l.bounds[id+1]] }

func (l *keyList) count() int { return len(l.bounds) - 1 }

// slot keeps the hash, so that neither a search nor growth has to look at other keys.
type slot struct {
	hash uint32
	id   KeyID // ID+1, or 0 when free
}

func newKeyTable() *keyTable {
	return &keyTable{seed: maphash.MakeSeed(), keyList: keyList{bounds: []int{0}}, slots: make([]slot, 1024)}
}

func (t *keyTable) hash(key []byte) uint32 { return uint32(maphash.Bytes(t.seed, key)) }

// home is the slot at which the search for a hash starts.
func (t *keyTable) home(hash uint32) int { return int(hash) & (len(t.slots) - 1) }

func (t *keyTable) next(at int) int { return (at + 1) & (len(t.slots) - 1) }

func (t *keyTable) intern(key []byte, hash uint32) KeyID {
	at := t.home(hash)
	for ; t.slots[at].id != 0; at = t.next(at) {
		if s := t.slots[at]; s.hash == hash && bytes.Equal(t.key(s.id-1), key) {
			return s.id - 1
		}
	}
	if len(t.bounds) == cap(t.bounds) || len(t.arena)+len(key) > cap(t.arena) {
		t.makeRoom(1, len(key))
	}
	t.arena = append(t.arena, key...)
	t.bounds = append(t.bounds, len(t.arena))
	t.slots[at] = slot{hash, KeyID(t.count())}
	if 4*t.count() > 3*len(t.slots) {
		t.rehash(2 * len(t.slots))
	}
	return KeyID(t.count() - 1)
}

// makeRoom lets the list take so many more keys and bytes without moving.
func (t *keyTable) makeRoom(keys, bytes int) {
	t.arena, t.bounds = memory.Grow(t.arena, bytes), memory.Grow(t.bounds, keys)
	t.shared.Store(&keyList{t.arena[:cap(t.arena)], t.bounds[:cap(t.bounds)]})
}

func (t *keyTable) rehash(slots int) {
	old := t.slots
	defer memory.Free(old)
	t.slots = memory.Table[slot](slots)
	for _, s := range old {
		if s.id != 0 {
			at := t.home(s.hash)
			for t.slots[at].id != 0 {
				at = t.next(at)
			}
			t.slots[at] = s
		}
	}
}

// Names gathers keys, to be given their IDs together. That is several times as fast as one by one.
type Names struct {
	pool  *Pool
	names []name
	text  []byte
	ids   []KeyID
}

// name is a key that waits for its ID, as the place where it ends among others.
type name struct {
	end  int
	hash uint32
	// guess is what its home slot held.
	guess slot
}

// Names starts an empty list, for one goroutine.
func (p *Pool) Names() *Names { return &Names{pool: p} }

// Add copies a key, and returns its position among those that wait.
func (n *Names) Add(key []byte) KeyID {
	n.text = append(n.text, key...)
	n.names = append(n.names, name{end: len(n.text), hash: n.pool.keys.hash(key)})
	return KeyID(len(n.names) - 1)
}

// bulky says that the list should not wait for more keys. It cannot spill, and one key may be as large as a request.
func (n *Names) bulky() bool { return len(n.text) >= 1<<20 }

// Intern returns the IDs by those positions, and empties the list. They are valid until the next call.
//
// A large table misses the processor's cache at every step, so each step is taken for many keys before the next, and
// the misses overlap.
func (n *Names) Intern() []KeyID {
	n.pool.mu.Lock()
	return n.internLocked()
}

// internIfFree is Intern, unless another goroutine is at it.
func (n *Names) internIfFree() (_ []KeyID, done bool) {
	if !n.pool.mu.TryLock() {
		return nil, false
	}
	return n.internLocked(), true
}

func (n *Names) internLocked() []KeyID {
	defer n.pool.mu.Unlock()
	t, start := n.pool.keys, 0
	var likely [batchRows][]byte
	n.ids = n.ids[:0]
	for part := range slices.Chunk(n.names, len(likely)) {
		for i := range part {
			part[i].guess = t.slots[t.home(part[i].hash)]
		}
		for i, name := range part {
			likely[i] = nil
			if name.guess.hash == name.hash && name.guess.id != 0 {
				likely[i] = t.key(name.guess.id - 1)
			}
		}
		for i, name := range part {
			if key := n.text[start:name.end]; likely[i] != nil && bytes.Equal(likely[i], key) {
				n.ids = append(n.ids, name.guess.id-1)
			} else {
				n.ids = append(n.ids, t.intern(key, name.hash))
			}
			start = name.end
		}
	}
	n.names, n.text = n.names[:0], n.text[:0]
	return n.ids
}
