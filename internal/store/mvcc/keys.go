package mvcc

import (
	"bytes"
	"hash/maphash"
)

// KeyID stands for a key. IDs from one Pool are equal exactly when the keys are.
type KeyID uint32

// keyTable gives keys their IDs. It has no pointers for the collector to follow, since there can be millions of keys.
type keyTable struct {
	seed  maphash.Seed
	arena []byte
	ends  []int
	slots []slot
}

// slot keeps the hash, so that neither a search nor growth has to look at other keys.
type slot struct {
	hash uint32
	id   KeyID // ID+1, or 0 when free
}

func newKeyTable() keyTable { return keyTable{seed: maphash.MakeSeed(), slots: make([]slot, 1024)} }

func (t *keyTable) hash(key []byte) uint32 { return uint32(maphash.Bytes(t.seed, key)) }

func (t *keyTable) key(id KeyID) []byte {
	start := 0
	if id > 0 {
		start = t.ends[id-1]
	}
	return t.arena[start:t.ends[id]:t.ends[id]]
}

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
	t.arena = append(t.arena, key...)
	t.ends = append(t.ends, len(t.arena))
	t.slots[at] = slot{hash, KeyID(len(t.ends))}
	if 4*len(t.ends) > 3*len(t.slots) {
		t.grow()
	}
	return KeyID(len(t.ends) - 1)
}

func (t *keyTable) grow() {
	old := t.slots
	t.slots = make([]slot, 2*len(old))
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

// name is a key that waits for its ID, as the place where it ends among others.
type name struct {
	end  int
	hash uint32
	// guess is what its home slot held.
	guess slot
}

// internAll gives rows their keys' IDs. A table this large misses the processor's cache at every step, so each step is
// taken for all the keys before the next, and the misses overlap.
func (t *keyTable) internAll(rows []Row, names []name, text []byte) {
	for i := range names {
		names[i].guess = t.slots[t.home(names[i].hash)]
	}
	var likely [batchRows][]byte
	for from, start := 0, 0; from < len(names); from += len(likely) {
		part := names[from:min(from+len(likely), len(names))]
		for i, n := range part {
			likely[i] = nil
			if n.guess.hash == n.hash && n.guess.id != 0 {
				likely[i] = t.key(n.guess.id - 1)
			}
		}
		for i, n := range part {
			if key := text[start:n.end]; likely[i] != nil && bytes.Equal(likely[i], key) {
				rows[from+i].Key = n.guess.id - 1
			} else {
				rows[from+i].Key = t.intern(key, n.hash)
			}
			start = n.end
		}
	}
}
