package solve

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// keyState is what is known of a key at one step. The zero value knows nothing.
type keyState struct {
	known, present bool
	// mod is its revision, or 0 if that is not known. It is never again at one below floor.
	mod, floor etcd.Revision
	lease      int64
}

// world is what is known of all keys.
type world struct {
	pool   *mvcc.Pool
	keys   map[mvcc.KeyID]keyState
	leased map[int64][]mvcc.KeyID
	// budget is how many more keys may be tested against ranges.
	budget int
}

const rangeBudget = 20_000_000

func (s *solver) simulate() {
	w := &world{pool: s.Pool, keys: map[mvcc.KeyID]keyState{}, leased: map[int64][]mvcc.KeyID{}, budget: rangeBudget}
	for i := range s.steps {
		st := &s.steps[i]
		if f := w.predict(st); f != Open {
			s.decide(i, f)
		}
		w.apply(st)
		if st.Form == Marker && i > 0 {
			s.learn(w, s.Marks[st.Index].Live)
		}
	}
}

// learn takes in the versions that a db shows, as far as a step can ask about them.
func (s *solver) learn(w *world, live []mvcc.Row) {
	for _, row := range live {
		if row.Lease != 0 {
			w.leased[row.Lease] = append(w.leased[row.Lease], row.Key)
		}
		if row.Lease != 0 || len(s.onKey[row.Key]) > 0 {
			w.keys[row.Key] = keyState{known: true, present: true, mod: row.Main, floor: row.Main, lease: row.Lease}
		}
	}
}

// covered lists the tracked keys that a write touches.
func (w *world) covered(a Attempt) []mvcc.KeyID {
	if len(a.End) == 0 {
		return []mvcc.KeyID{a.Key}
	}
	w.budget -= len(w.keys)
	if w.budget < 0 {
		clear(w.keys) // knowing less is always safe
	}
	var keys []mvcc.KeyID
	write := wal.Write{Key: w.pool.Key(a.Key), End: a.End}
	for key := range w.keys {
		if write.Covers(w.pool.Key(key)) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (w *world) predict(s *Step) Fate {
	succeeds := Made
	if s.refusable {
		succeeds = Open
	}
	present := func(key mvcc.KeyID) bool { return w.keys[key].present }
	switch s.Form {
	case Swap:
		k := w.keys[s.Writes[0].Key]
		absent := k.known && !k.present
		switch {
		case s.Compare == 0 && (k.present || s.Writes[0].Remove): // a create of what exists, or a delete of what does not
			return Failed
		case s.Compare != 0 && (s.Compare < k.floor || absent), k.mod != 0 && k.mod != s.Compare:
			return Failed
		case absent, k.mod != 0:
			return succeeds
		}
	case Plain:
		if slices.ContainsFunc(s.Writes, func(a Attempt) bool { return !a.Remove || slices.ContainsFunc(w.covered(a), present) }) {
			return succeeds
		} else if !slices.ContainsFunc(s.Writes, func(a Attempt) bool { return len(a.End) > 0 || !w.keys[a.Key].known }) {
			return Failed
		}
	case Revoke:
		if slices.ContainsFunc(w.leased[s.Lease], func(key mvcc.KeyID) bool { return present(key) && w.keys[key].lease == s.Lease }) {
			return succeeds
		} else if s.fresh && len(w.leased[s.Lease]) == 0 {
			return Failed
		}
	default:
	}
	return Open
}

func (w *world) apply(s *Step) {
	if s.Form == Revoke && s.Fate != Failed {
		for _, key := range w.leased[s.Lease] {
			if k := w.keys[key]; k.present && k.lease == s.Lease {
				w.keys[key] = keyState{known: s.Fate == Made, floor: k.floor}
			}
		}
	}
	happened := s.MadeEveryWrite() || s.Unconditional()
	for _, a := range s.Writes {
		if s.Fate != Failed && a.Lease != 0 {
			w.leased[a.Lease] = append(w.leased[a.Lease], a.Key)
		}
		for _, key := range w.covered(a) {
			k := w.keys[key]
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
			w.keys[key] = k
		}
	}
}
