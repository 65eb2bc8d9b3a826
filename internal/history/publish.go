package history

import (
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// sweep is a request that deletes whichever keys it finds, so that its entry does not say which went.
type sweep struct {
	index        etcd.Index
	at, revision etcd.Revision
	// certain is set if it was carried out.
	certain bool
	keys    wal.Write
}

// precedes reports whether the request came before a change: by index where the change has one, else by revision.
func (w sweep) precedes(c *Change) bool {
	if c.Index != 0 {
		return w.index < c.Index
	}
	return w.at < c.at
}

type sweeps struct {
	byKey   map[mvcc.KeyID][]sweep
	byLease map[int64][]sweep
	ranges  []sweep
}

// publish adds to the timeline what the steps are shown to have done.
func (s *solver) publish() {
	if s.sweeps.byKey == nil {
		s.sweeps = sweeps{byKey: map[mvcc.KeyID][]sweep{}, byLease: map[int64][]sweep{}}
	}
	madeBy := map[etcd.Revision]etcd.Index{}
	var added []*Change
	for i := range s.steps {
		st := &s.steps[i]
		if st.fate == failed {
			continue
		}
		madeBy[st.revision()] = st.index
		certain := st.madeEveryWrite() || st.unconditional() && !s.contradicted
		w := sweep{index: st.index, at: max(st.lo, s.steps[i-1].lo+1), revision: st.revision(), certain: certain}
		if st.form == revoke {
			s.sweeps.byLease[st.lease] = append(s.sweeps.byLease[st.lease], w)
		}
		for nth, a := range st.writes {
			if !a.remove {
				s.lastPut[a.key] = st.index
			}
			switch {
			case len(a.end) > 0:
				w.keys = wal.Write{Key: s.pool.Key(a.key), End: a.end}
				s.sweeps.ranges = append(s.sweeps.ranges, w)
			case a.remove && (st.form != swap || !certain):
				s.sweeps.byKey[a.key] = append(s.sweeps.byKey[a.key], w)
				if !certain {
					s.undecided[a.key]++
				}
			case s.recorded(st, a):
			case !certain || a.inherit:
				s.undecided[a.key]++
			default:
				added = append(added, &Change{
					Revision: st.revision(),
					Index:    st.index,
					Deleted:  a.remove,
					Lease:    a.lease,
					key:      a.key,
					at:       st.lo,
					sub:      int32(nth),
					nth:      int32(nth),
					created:  st.form == swap && st.compare == 0, replaces: st.compare,
				})
			}
		}
	}
	for _, c := range s.changes {
		if c.Index == 0 && c.Revision != 0 {
			c.Index = madeBy[c.Revision]
		}
	}
	for _, c := range added {
		s.add(c)
	}
	s.order()
}

// recorded reports whether a row already stands for an attempt, or may.
func (s *solver) recorded(st *step, a attempt) bool {
	_, later := split(s.byKey[a.key], &Change{at: st.lo - 1})
	for _, c := range later {
		if c.at > st.hi {
			break
		}
		if c.row == nil {
			continue
		}
		if st.revision() != 0 {
			c.replaces = st.compare
			return true
		}
		sameWrite := c.Deleted == a.remove && (a.remove || c.row.ValueSum == a.sum)
		if c.Index == 0 && sameWrite {
			return true
		}
	}
	return false
}

// presumeDeletes adds a delete after each version that is shown to have ended, though no row records its end.
func (b *builder) presumeDeletes() {
	live := map[mvcc.KeyID]bool{}
	if b.final != nil {
		for _, row := range b.final.Live(b.final.Revision()) {
			live[row.Key] = true
		}
	}
	var added []*Change
	for _, c := range b.changes {
		if c.Deleted {
			continue
		}
		var next *Change
		if _, future := split(b.byKey[c.key], c); len(future) > 0 {
			next = future[0]
		}
		// by is the last revision at which the delete can have come.
		by, gone := unbounded, false
		switch {
		case next == nil && live[c.key], next != nil && next.Deleted, next != nil && next.row != nil && next.row.Create <= c.at:
			continue
		case next == nil && b.final != nil:
			by, gone = b.final.Compacted(), true
		case next == nil:
		case next.row != nil && c.row != nil:
			by, gone = next.row.Create-1, true
		case next.replaces != 0 && next.replaces == c.Revision:
			continue
		default:
			by, gone = next.at-1, next.created
		}
		end := &Change{Deleted: true, key: c.key, at: max(by, c.at), sub: math.MaxInt32, presumed: true}
		if w, ok := b.sweepAfter(c, next, gone); ok {
			if next != nil {
				w.at = min(w.at, next.at-1) // both may be mere bounds, and equal
			}
			end.Revision, end.Index, end.at = w.revision, w.index, max(w.at, c.at)
		} else if !gone {
			continue
		}
		added = append(added, end)
	}
	for _, c := range added {
		b.add(c)
	}
}

// sweepAfter finds the first request after a version, and before the key's next change, that deletes the key. One that
// may have failed counts only if the key is known to have gone, and no other fits.
func (b *builder) sweepAfter(c, next *Change, gone bool) (first sweep, found bool) {
	var doubtful []sweep
	for n, list := range [][]sweep{b.sweeps.ranges, b.sweeps.byKey[c.key], b.sweeps.byLease[c.Lease]} {
		from, _ := slices.BinarySearchFunc(list, c, func(w sweep, c *Change) int {
			if c.Index != 0 && w.index > c.Index || c.Index == 0 && w.at > c.at {
				return 1
			}
			return -1
		})
		for _, w := range list[from:] {
			if next != nil && !w.precedes(next) || found && w.index > first.index {
				break
			}
			if n == 0 && !w.keys.Covers(b.pool.Key(c.key)) {
				continue
			}
			if w.certain {
				first, found = w, true
				break
			}
			doubtful = append(doubtful, w)
		}
	}
	if !found && gone && len(doubtful) == 1 {
		return doubtful[0], true
	}
	return first, found
}
