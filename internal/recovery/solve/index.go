package solve

import (
	"cmp"
	"iter"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/lists"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// sighting is a position among rows or steps, under the checksum of the value there. They sort by checksum first.
type sighting uint64

func sight(sum uint32, at int) sighting { return sighting(sum)<<32 | sighting(uint32(at)) }

func (s sighting) sum() uint32 { return uint32(s >> 32) }

func (s sighting) at() int { return int(uint32(s)) }

// rowIndex is what the solvers of all stretches share.
type rowIndex struct {
	// byValue holds, sorted, the rows of each key that some step puts.
	byValue lists.Lists[sighting]
	// next has the position of the same key's next row for each, or 0. It is made only if there is a final state.
	next []uint32
	// slots has each key's slot, plus one, in the stretch at hand.
	slots []uint32
}

func newRowIndex(k Known, attempts []Attempt) *rowIndex {
	x := &rowIndex{slots: memory.Table[uint32](k.Pool.Len())}
	put := x.slots
	for i := range attempts {
		if !attempts[i].Remove {
			put[attempts[i].Key] = 1
		}
	}
	x.byValue = lists.Of(len(put), func(yield func(int, sighting) bool) {
		for i := range k.Rows {
			if row := &k.Rows[i]; !row.Tombstone && put[row.Key] != 0 && !yield(int(row.Key), sight(row.ValueSum, i)) {
				return
			}
		}
	})
	for key := range put {
		slices.Sort(x.byValue.At(key))
	}
	clear(put)
	if k.Final != nil {
		x.next = memory.Table[uint32](len(k.Rows))
		later := x.slots
		for i := range slices.Backward(k.Rows) {
			x.next[i], later[k.Rows[i].Key] = later[k.Rows[i].Key], uint32(i)
		}
		clear(later)
	}
	return x
}

func (x *rowIndex) free() {
	x.byValue.Free()
	memory.Free(x.next)
	memory.Free(x.slots)
}

// link is a row, and the steps of a stretch that put its key and value. Those are the solver's putters from first on.
type link struct{ row, first, count uint32 }

// slot is a key's number among those of one stretch, so that a short stretch needs no table of all keys.
func (s *solver) slot(key mvcc.KeyID) uint32 { return s.slots[key] - 1 }

func (s *solver) admit(key mvcc.KeyID) {
	if s.slots[key] == 0 {
		s.keys = memory.Append(s.keys, key)
		s.slots[key] = uint32(len(s.keys))
	}
}

// eachWrite yields each write that the stretch asks for, with the position of its step.
func (s *solver) eachWrite() iter.Seq2[int, *Attempt] {
	return func(yield func(int, *Attempt) bool) {
		for i := range s.steps {
			writes := s.Writes(&s.steps[i])
			for n := range writes {
				if !yield(i, &writes[n]) {
					return
				}
			}
		}
	}
}

func (s *solver) index() {
	for _, a := range s.eachWrite() {
		if !a.IsRange() {
			s.admit(a.Key)
		}
	}
	lastOn := memory.Table[int32](len(s.keys))
	defer memory.Free(lastOn)
	s.onKey = lists.Of(len(s.keys), func(yield func(int, int32) bool) {
		clear(lastOn)
		for i, a := range s.eachWrite() {
			if slot := s.slot(a.Key); !a.IsRange() && lastOn[slot] != int32(i) {
				if lastOn[slot] = int32(i); !yield(int(slot), int32(i)) {
					return
				}
			}
		}
	})
	if len(s.Rows) > 0 {
		s.findLinks()
	}
	for i := 1; i < len(s.steps); i++ {
		for _, row := range s.liveAt(&s.steps[i]) {
			if row.Lease != 0 {
				s.admit(row.Key)
			}
		}
	}
	s.world = newWorld(s)
}

// liveAt returns the rows that a db shows to have been live at a step.
func (s *solver) liveAt(st *Step) []mvcc.Row {
	if st.Form != Marker {
		return nil
	}
	return s.Marks[st.Index].Live
}

func (s *solver) findLinks() {
	// A step that keeps a value does not say what it stored, so any row of its key may be its work.
	inherits := memory.Table[bool](len(s.keys))
	puts := lists.Of(len(s.keys), func(yield func(int, sighting) bool) {
		for i, a := range s.eachWrite() {
			if a.Remove {
				continue
			}
			slot := s.slot(a.Key)
			inherits[slot] = inherits[slot] || a.Inherits
			if len(s.byValue.At(int(a.Key))) > 0 && !yield(int(slot), sight(a.Sum, i)) {
				return
			}
		}
	})
	for slot, key := range s.keys {
		if !inherits[slot] {
			s.linkKey(puts.At(slot), s.byValue.At(int(key)))
		}
	}
	slices.SortFunc(s.links, func(a, b link) int { return cmp.Compare(a.row, b.row) })
	puts.Free()
	memory.Free(inherits)
}

func (s *solver) linkKey(puts, rows []sighting) {
	slices.Sort(puts)
	for len(puts) > 0 {
		sum, n := puts[0].sum(), 1
		for n < len(puts) && puts[n].sum() == sum {
			n++
		}
		from, _ := slices.BinarySearch(rows, sight(sum, s.firstRow))
		if rows = rows[from:]; n <= maxLookBack && len(rows) > 0 && rows[0].sum() == sum {
			first := uint32(len(s.putters))
			for _, put := range puts[:n] {
				s.putters = memory.Append(s.putters, int32(put.at()))
			}
			for ; len(rows) > 0 && rows[0].sum() == sum; rows = rows[1:] {
				s.links = memory.Append(s.links, link{uint32(rows[0].at()), first, uint32(n)})
			}
		}
		puts = puts[n:]
	}
}

// release gives back the solver's tables, and clears its slots for the next.
func (s *solver) release() {
	for _, key := range s.keys {
		s.slots[key] = 0
	}
	s.onKey.Free()
	s.world.free()
	memory.Free(s.keys)
	memory.Free(s.links)
	memory.Free(s.putters)
}
