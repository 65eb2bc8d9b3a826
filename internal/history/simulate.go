package history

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
	w := &world{pool: s.pool, keys: map[mvcc.KeyID]keyState{}, leased: map[int64][]mvcc.KeyID{}, budget: rangeBudget}
	for i := range s.steps {
		st := &s.steps[i]
		if f := w.predict(st); f != open {
			s.decide(i, f)
		}
		w.apply(st, s.trustCompares)
	}
}

// covered lists the tracked keys that a write touches.
func (w *world) covered(a attempt) []mvcc.KeyID {
	if len(a.end) == 0 {
		return []mvcc.KeyID{a.key}
	}
	w.budget -= len(w.keys)
	if w.budget < 0 {
		clear(w.keys) // knowing less is always safe
	}
	var keys []mvcc.KeyID
	write := wal.Write{Key: w.pool.Key(a.key), End: a.end}
	for key := range w.keys {
		if write.Covers(w.pool.Key(key)) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (w *world) predict(s *step) fate {
	succeeds := made
	if s.refusable {
		succeeds = open
	}
	present := func(key mvcc.KeyID) bool { return w.keys[key].present }
	switch s.form {
	case swap:
		k := w.keys[s.writes[0].key]
		absent := k.known && !k.present
		switch {
		case s.compare == 0 && (k.present || s.writes[0].remove): // a create of what exists, or a delete of what does not
			return failed
		case s.compare != 0 && (s.compare < k.floor || absent), k.mod != 0 && k.mod != s.compare:
			return failed
		case absent, k.mod != 0:
			return succeeds
		}
	case plain:
		if slices.ContainsFunc(s.writes, func(a attempt) bool { return !a.remove || slices.ContainsFunc(w.covered(a), present) }) {
			return succeeds
		} else if !slices.ContainsFunc(s.writes, func(a attempt) bool { return len(a.end) > 0 || !w.keys[a.key].known }) {
			return failed
		}
	case revoke:
		if slices.ContainsFunc(w.leased[s.lease], func(key mvcc.KeyID) bool { return present(key) && w.keys[key].lease == s.lease }) {
			return succeeds
		} else if s.fresh && len(w.leased[s.lease]) == 0 {
			return failed
		}
	default:
	}
	return open
}

func (w *world) apply(s *step, trustCompares bool) {
	if s.form == revoke && s.fate != failed {
		for _, key := range w.leased[s.lease] {
			if k := w.keys[key]; k.present && k.lease == s.lease {
				w.keys[key] = keyState{known: s.fate == made, floor: k.floor}
			}
		}
	}
	happened := s.madeEveryWrite() || s.unconditional()
	for _, a := range s.writes {
		if s.fate != failed && a.lease != 0 {
			w.leased[a.lease] = append(w.leased[a.lease], a.key)
		}
		for _, key := range w.covered(a) {
			k := w.keys[key]
			switch {
			case happened && a.remove:
				k = keyState{known: true, floor: k.floor}
			case s.fate == failed:
			case happened && !a.inherit:
				k = keyState{known: true, present: true, mod: s.revision(), floor: max(k.floor, s.lo), lease: a.lease}
			default:
				k = keyState{floor: k.floor}
			}
			if trustCompares && s.isUpdate() && !s.refusable {
				k.floor = max(k.floor, s.compare+1) // it won, or that revision was already stale
			}
			w.keys[key] = k
		}
	}
}
