package solve

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// keyState is what is known of a key at one step. The zero value knows nothing.
type keyState struct {
	// mod is its revision, or 0 if that is not known. It is never again at one below floor.
	mod, floor     etcd.Revision
	lease          int64
	known, present bool
	tracked        bool
}

// world is what is known of all keys.
type world struct {
	*solver
	// states is by slot. tracking lists the slots that have been set.
	states   []keyState
	tracking []uint32
	leases   *Leases
	// byName holds the keys in order, once a range has needed that.
	byName []mvcc.KeyID
	// budget is how many more keys may be tested against ranges.
	budget int
	found  []uint32
}

const rangeBudget = 20_000_000

func newWorld(s *solver) *world {
	n := len(s.keys)
	return &world{solver: s, states: memory.Table[keyState](n), tracking: memory.Empty[uint32](n), leases: NewLeases(s.steps)}
}

func (w *world) free() {
	memory.Free(w.states)
	memory.Free(w.tracking)
	memory.Free(w.byName)
	memory.Free(w.found)
	w.leases.Free()
}

func (w *world) set(slot uint32, k keyState) {
	if !w.states[slot].tracked {
		w.tracking = append(w.tracking, slot)
	}
	k.tracked = true
	w.states[slot] = k
}

func (w *world) forget() {
	for _, slot := range w.tracking {
		w.states[slot] = keyState{}
	}
	w.tracking = w.tracking[:0]
}

func (s *solver) simulate() {
	w := s.world
	w.forget()
	w.leases.reset()
	w.budget = rangeBudget
	for i := range s.steps {
		st := &s.steps[i]
		if f := w.predict(st); f != Open {
			s.decide(i, f)
		}
		w.apply(st)
		if i > 0 {
			w.learn(s.liveAt(st))
		}
	}
}

// learn takes in the versions that a db shows, as far as a step can ask about them.
func (w *world) learn(live []mvcc.Row) {
	for i := range live {
		row := &live[i]
		if slot := w.slot(row.Key); row.Lease != 0 || len(w.onKey.At(int(slot))) > 0 {
			w.leases.Attach(row.Lease, slot)
			w.set(slot, keyState{known: true, present: true, mod: row.Main, floor: row.Main, lease: row.Lease})
		}
	}
}

// covered lists, until the next call, the slots of the tracked keys that a write touches.
func (w *world) covered(a Attempt) []uint32 {
	if !a.IsRange() {
		w.found = append(w.found[:0], w.slot(a.Key))
		return w.found
	}
	w.budget -= len(w.tracking)
	if w.budget < 0 {
		w.forget() // knowing less is always safe
	}
	if w.byName == nil {
		w.byName = memory.Clone(w.keys)
		w.Pool.Sort(w.byName)
	}
	w.found = w.found[:0]
	keys := w.Range(a)
	if from, to := KeysIn(w.Pool, w.byName, keys); to-from <= len(w.tracking) {
		for _, key := range w.byName[from:to] {
			if slot := w.slot(key); w.states[slot].tracked {
				w.found = memory.Append(w.found, slot)
			}
		}
		return w.found
	}
	for _, slot := range w.tracking {
		if keys.Covers(w.Pool.Key(w.keys[slot])) {
			w.found = memory.Append(w.found, slot)
		}
	}
	return w.found
}

func (w *world) predict(s *Step) Fate {
	succeeds, writes := Made, w.Writes(s)
	if s.refusable {
		succeeds = Open
	}
	present := func(slot uint32) bool { return w.states[slot].present }
	switch s.Form {
	case Swap:
		k := w.states[w.slot(writes[0].Key)]
		absent := k.known && !k.present
		switch {
		case s.Compare == 0 && (k.present || writes[0].Remove): // a create of what exists, or a delete of what does not
			return Failed
		case s.Compare != 0 && (s.Compare < k.floor || absent), k.mod != 0 && k.mod != s.Compare:
			return Failed
		case absent, k.mod != 0:
			return succeeds
		}
	case Plain:
		if slices.ContainsFunc(writes, func(a Attempt) bool { return !a.Remove || slices.ContainsFunc(w.covered(a), present) }) {
			return succeeds
		} else if !slices.ContainsFunc(writes, func(a Attempt) bool { return a.IsRange() || !w.states[w.slot(a.Key)].known }) {
			return Failed
		}
	case Revoke:
		for slot := range w.leases.Detach(s.Lease) {
			if present(slot) && w.states[slot].lease == s.Lease {
				return succeeds
			}
		}
		if s.fresh && !w.leases.everUsed(s.Lease) {
			return Failed
		}
	default:
	}
	return Open
}

func (w *world) apply(s *Step) {
	if s.Form == Revoke && s.Fate != Failed {
		for slot := range w.leases.Detach(s.Lease) {
			if k := w.states[slot]; k.present && k.lease == s.Lease {
				w.set(slot, keyState{known: s.Fate == Made, floor: k.floor})
			}
		}
	}
	happened := s.MadeEveryWrite() || s.Unconditional()
	for _, a := range w.Writes(s) {
		if s.Fate != Failed && a.Lease != 0 {
			w.leases.Attach(a.Lease, w.slot(a.Key))
		}
		for _, slot := range w.covered(a) {
			k := w.states[slot]
			switch {
			case happened && a.Remove:
				k = keyState{known: true, floor: k.floor}
			case s.Fate == Failed:
			case happened && !a.Inherits:
				k = keyState{known: true, present: true, mod: s.Revision(), floor: max(k.floor, s.Lo), lease: a.Lease}
			default:
				k = keyState{floor: k.floor}
			}
			if s.isUpdate() && !s.refusable {
				k.floor = max(k.floor, s.Compare+1) // it won, or that revision was already stale
			}
			w.set(slot, k)
		}
	}
}
