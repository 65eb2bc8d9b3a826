package history

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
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

// inferAround solves the parts of the log that were not replayed. A step that stays open is never reported as a version.
func (b *builder) inferAround(ctx context.Context, replayed []measure.Replay) error {
	var covered, spans []etcd.Span
	for _, r := range replayed {
		covered = append(covered, etcd.Span{First: r.From.Index + 1, Last: r.To.Index})
	}
	for _, present := range b.log.Runs() {
		spans = append(spans, wal.Missing(covered, present)...)
	}
	known := solve.Known{
		Pool: b.pool, Log: b.log, Final: b.final, Marks: b.marks, Ring: b.ring, RefusalsPossible: b.refusalsPossible, Trust: solve.APIServers,
	}
	if len(spans) == 0 {
		return nil
	}
	known.Rows = memory.Empty[mvcc.Row](len(b.changes))
	defer memory.Free(known.Rows)
	for _, c := range b.changes {
		known.Rows = append(known.Rows, *c.row)
	}
	solution, err := solve.Run(ctx, known, spans)
	if err != nil {
		return err
	}
	defer solution.Free()
	b.sweeps = sweeps{byKey: map[mvcc.KeyID][]sweep{}, byLease: map[int64][]sweep{}}
	var added []*Change
	for _, s := range solution.Stretches {
		if s.Contradicted {
			b.Notes = append(b.Notes, fmt.Sprintf("Entries %s of the log do not fit the revisions in the db, "+
				"so nothing is taken from them.", s.Indices))
		}
		added = append(added, b.publish(solution, s)...)
	}
	for _, c := range added {
		b.add(c)
	}
	return nil
}

// publish records what the steps are shown to have done, and returns the changes that no row stands for.
func (b *builder) publish(solution *solve.Solution, stretch solve.Stretch) (added []*Change) {
	for i := range stretch.Steps {
		st := &stretch.Steps[i]
		if st.Fate == solve.Failed {
			continue
		}
		certain := st.MadeEveryWrite() || st.Unconditional() && !stretch.Contradicted
		w := sweep{index: st.Index, at: max(st.Lo, stretch.Steps[i-1].Lo+1), revision: st.Revision(), certain: certain}
		if st.Form == solve.Revoke {
			b.sweeps.byLease[st.Lease] = append(b.sweeps.byLease[st.Lease], w)
		}
		for nth, a := range solution.Writes(st) {
			if !a.Remove {
				b.lastPut[a.Key] = st.Index
			}
			switch {
			case a.IsRange():
				w.keys = solution.Range(a)
				b.sweeps.ranges = append(b.sweeps.ranges, w)
			case a.Remove && (st.Form != solve.Swap || !certain):
				b.sweeps.byKey[a.Key] = append(b.sweeps.byKey[a.Key], w)
				if !certain {
					b.undecided[a.Key]++
				}
			case b.recorded(st, a):
			case a.Inherits:
				b.undecided[a.Key]++
			case certain:
				added = append(added, changeOf(st, a, nth))
			default:
				b.undecided[a.Key]++
				attempt := changeOf(st, a, nth)
				attempt.Unproven, attempt.at = true, w.at
				b.attempts[a.Key] = append(b.attempts[a.Key], attempt)
			}
		}
	}
	for i := range stretch.Steps {
		b.credit(&stretch.Steps[i])
	}
	return added
}

// credit gives the rows of a step's revision its index.
func (b *builder) credit(st *solve.Step) {
	if st.Revision() == 0 {
		return
	}
	from := sort.Search(len(b.changes), func(i int) bool { return b.changes[i].at >= st.Revision() })
	for _, c := range b.changes[from:] {
		if c.at != st.Revision() {
			break
		}
		c.Index = cmp.Or(c.Index, st.Index)
	}
}

func changeOf(st *solve.Step, a solve.Attempt, nth int) *Change {
	return &Change{
		Revision: st.Revision(),
		Index:    st.Index,
		Deleted:  a.Remove,
		Lease:    a.Lease,
		key:      a.Key,
		at:       st.Lo,
		sub:      int32(nth),
		nth:      int32(nth),
		created:  st.Form == solve.Swap && st.Compare == 0,
		replaces: st.Compare,
	}
}

// recorded reports whether a row already stands for an attempt, or may.
func (b *builder) recorded(st *solve.Step, a solve.Attempt) bool {
	_, later := split(b.byKey[a.Key], &Change{at: st.Lo - 1})
	for _, c := range later {
		if c.at > st.Hi {
			break
		}
		if c.row == nil {
			continue
		}
		if st.Revision() != 0 {
			c.replaces = st.Compare
			return true
		}
		sameWrite := c.Deleted == a.Remove && (a.Remove || c.row.ValueSum == a.Sum)
		if c.Index == 0 && sameWrite {
			return true
		}
	}
	return false
}

// liveAtEnd marks the keys that the exact state at the end has, if there is one.
func (b *builder) liveAtEnd() map[mvcc.KeyID]bool {
	live := map[mvcc.KeyID]bool{}
	if b.final != nil {
		for _, row := range b.final.Live(b.final.Revision()) {
			live[row.Key] = true
		}
	}
	return live
}

// presumeDeletes adds a delete after each version that is shown to have ended, though no row records its end.
func (b *builder) presumeDeletes() {
	live := b.liveAtEnd()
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
		by, gone := solve.Unbounded, false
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
		} else if gone {
			end.at = b.goneBy(c, end.at)
		} else {
			continue
		}
		added = append(added, end)
	}
	for _, c := range added {
		b.add(c)
	}
}

// goneBy narrows the revision by which a key's last version was deleted, to the start of the first db that lacks it.
func (b *builder) goneBy(version *Change, by etcd.Revision) etcd.Revision {
	if version.row == nil {
		return by
	}
	seen := b.seenUntil(version, by)
	for _, db := range b.dbs {
		if db.after > seen {
			by = min(by, db.after)
		}
	}
	return by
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
