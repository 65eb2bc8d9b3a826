package bykey

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// walk takes the keys from their newest rows through the steps.
type walk struct {
	*Past
	reader   *wal.Reader
	versions []version
	// byName holds every key in order, once a range has needed that.
	byName []mvcc.KeyID
	leased map[int64][]mvcc.KeyID
	// refused holds the entries that an alarm, auth or a revoked lease has most likely stopped.
	refused map[etcd.Index]bool
	// revision is the store's, as far as it can be told.
	revision etcd.Revision
}

// startWalk sets out from the rows through a revision.
func (p *Past) startWalk(through etcd.Revision, refused map[etcd.Index]bool) *walk {
	w := &walk{
		Past: p, reader: p.Log.Reader(), versions: p.newestRows(through), leased: map[int64][]mvcc.KeyID{},
		refused: refused, revision: p.Whole.Revision(),
	}
	for key, v := range w.versions {
		if v.present && v.Lease != 0 {
			w.leased[v.Lease] = append(w.leased[v.Lease], mvcc.KeyID(key))
		}
	}
	return w
}

func (w *walk) through(ctx context.Context, index etcd.Index) error {
	steps := w.stepsThrough(index)
	for i := range steps {
		if err := w.take(&steps[i]); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// take carries out one step.
func (w *walk) take(st *step) error {
	writes, err := w.outcome(st)
	if err != nil {
		return err
	}
	next := max(w.revision+1, st.Lo)
	if st.Form == solve.Swap {
		next = max(next, st.Compare+1)
	}
	next = min(next, st.Hi)

	changed, proven := false, st.MadeEveryWrite() || st.Unconditional()
	if st.Form == solve.Revoke && !w.refused[st.Index] {
		changed = w.revoke(st, next)
	}
	for nth, a := range st.Writes {
		happened := slices.Contains(writes, nth)
		changed = changed || happened && !a.Remove
		for _, key := range w.keysOf(a) {
			v := &w.versions[key]
			switch {
			case st.Index <= v.since: // its row is later
			case happened && a.Remove:
				changed = changed || v.present
				w.remove(v, st, next, proven)
			case happened:
				if err := w.put(v, st, nth, next, proven); err != nil {
					return err
				}
			case st.Fate != solve.Failed && v.present:
				v.doubt = max(v.doubt, guessed(a))
			}
		}
	}
	if changed {
		w.revision = next
	}
	w.revision = min(max(w.revision, st.Lo), st.Hi)
	return nil
}

func guessed(a solve.Attempt) doubt {
	if a.Remove {
		return guessedDelete
	}
	return guessedPut
}

// outcome returns the positions of the writes that a step has made, or has most likely made.
func (w *walk) outcome(st *step) ([]int, error) {
	all := make([]int, len(st.Writes))
	for nth := range all {
		all[nth] = nth
	}
	switch {
	case st.Unconditional(), st.MadeEveryWrite():
		return all, nil // a delete that made no revision still shows that its keys were gone
	case st.Fate == solve.Failed, st.Fate == solve.Open && w.refused[st.Index]:
		return nil, nil
	case st.Form == solve.Plain, st.Form == solve.Swap && w.swapLikelyWon(st):
		return all, nil
	case st.Form == solve.Branch, st.Form == solve.Opaque:
		return w.evaluate(st)
	}
	return nil, nil
}

// swapLikelyWon is for a swap that the solver has left open. A client that loses has read a revision that was since
// replaced, so a swap wins unless something shows its compare to be such a one, or to be one that the key never had.
func (w *walk) swapLikelyWon(st *step) bool {
	v := &w.versions[st.Writes[0].Key]
	inStretch := v.madeBy != nil && v.madeBy.stretch == st.stretch
	switch {
	case st.Index <= v.since:
		return true // only the count of revisions is at stake
	case st.Compare == 0:
		return !v.present || v.doubt >= unlikely
	case st.Compare < v.floor, st.Compare > st.before.Hi:
		return false
	case inStretch && v.doubt == noDoubt:
		return v.present && st.Compare <= v.madeBy.Hi
	}
	return true
}

func (w *walk) remove(v *version, st *step, revision etcd.Revision, proven bool) {
	gone := version{madeBy: st, since: st.Index - 1, floor: max(v.floor, st.Lo, st.Compare+1), inDB: v.inDB}
	gone.Main = revision
	if !proven && v.present {
		gone.doubt = guessedDelete
	}
	*v = gone
}

// revoke deletes the keys of a lease. A revoke that made no revision shows that they had left it by then, and nothing
// that the log holds has given them another version.
func (w *walk) revoke(st *step, revision etcd.Revision) (changed bool) {
	for _, key := range w.leased[st.Lease] {
		if v := &w.versions[key]; v.present && v.Lease == st.Lease && st.Index > v.since {
			w.remove(v, st, revision, true)
			changed = true
		}
	}
	return changed && st.Fate != solve.Failed
}

func (w *walk) put(v *version, st *step, nth int, revision etcd.Revision, proven bool) error {
	a := st.Writes[nth]
	next := version{
		Row:     mvcc.Row{Key: a.Key, Main: max(revision, v.Main+1), Sub: int32(nth), Lease: a.Lease, ValueSum: a.Sum},
		present: true, madeBy: st, value: valueAt{index: st.Index, nth: nth},
		since: st.Index - 1, floor: max(v.floor, st.Lo, st.Compare+1), inDB: v.inDB,
	}
	if st.Revision() != 0 {
		next.Main = st.Revision()
	}
	if !proven {
		next.doubt = guessedPut
	}
	if a.Inherits {
		if !v.present {
			return nil // etcd refuses that, or the version that it keeps from is lost
		}
		if err := w.inherit(&next, v); err != nil {
			return err
		}
	}
	w.count(&next, v)
	if next.Lease != 0 && next.Lease != v.Lease {
		w.leased[next.Lease] = append(w.leased[next.Lease], a.Key)
	}
	*v = next
	return nil
}

func (w *walk) inherit(next, old *version) error {
	asked, err := w.request(next.value.index)
	if err != nil {
		return err
	}
	write := asked.Writes[next.value.nth]
	if write.KeepsValue {
		next.value, next.ValueSum = old.value, old.ValueSum
	}
	if write.KeepsLease {
		next.Lease = old.Lease
	}
	if !w.standsUntil(old, next.madeBy) {
		next.doubt = guessedPut
	}
	return nil
}

// count gives a new version its create revision and its number. Where versions before it are lost, the first is the
// earliest revision that the key is known to have had, and the second counts the versions that are known.
func (w *walk) count(next, old *version) {
	st := next.madeBy
	isSwap := st.Form == solve.Swap
	follows := w.standsUntil(old, st) || isSwap && old.madeBy == nil && old.Main == st.Compare
	switch {
	case isSwap && st.Compare == 0, !isSwap && !old.present:
		next.Create, next.Version, next.counted = next.Main, 1, isSwap || follows
	case old.present:
		next.Create, next.Version, next.counted = old.Create, old.Version+1, old.counted && follows
		if isSwap && !follows && st.Compare > old.Main {
			next.Version++
		}
	default:
		next.Create, next.Version = st.Compare, 2
	}
	next.Create = min(next.Create, next.Main)
	next.counted = next.counted && st.Revision() != 0 && next.doubt == noDoubt
}

// standsUntil reports whether nothing unseen can have changed a key between a version and a step.
func (w *walk) standsUntil(v *version, st *step) bool {
	inStretch := v.madeBy != nil && v.madeBy.stretch == st.stretch
	return v.doubt == noDoubt && (inStretch || w.knownThrough(v) >= st.before.Hi)
}

// knownThrough is the revision through which the sources would show any change to a version's key.
func (w *walk) knownThrough(v *version) etcd.Revision {
	switch {
	case v.madeBy != nil:
		return w.covered.from(w.reach(v.madeBy.stretch))
	case v.inDB:
		return w.covered.from(v.asOf)
	}
	return w.covered.from(w.Whole.Revision())
}

func (w *walk) request(index etcd.Index) (wal.Request, error) {
	entry, _ := w.Log.At(index)
	payload, err := w.reader.Payload(entry)
	return wal.DecodeRequest(payload), err
}

// valueOf reads a version's value, which is valid until the next read.
func (w *walk) valueOf(v *version) ([]byte, error) {
	if v.value.row != nil {
		return w.pool.Value(*v.value.row)
	}
	asked, err := w.request(v.value.index)
	if err != nil {
		return nil, err
	}
	return asked.Writes[v.value.nth].Value, nil
}

func (w *walk) keysOf(a solve.Attempt) []mvcc.KeyID {
	if len(a.End) == 0 {
		return []mvcc.KeyID{a.Key}
	}
	return w.keysIn(wal.Write{Key: w.pool.Key(a.Key), End: a.End})
}

// keysIn lists, in order, the keys that any source names and that are in a range.
func (w *walk) keysIn(keys wal.Write) []mvcc.KeyID {
	all := w.sortedKeys()
	rest := all[sort.Search(len(all), func(i int) bool { return bytes.Compare(w.pool.Key(all[i]), keys.Key) >= 0 }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return !keys.Covers(w.pool.Key(rest[i])) })]
}

func (w *walk) sortedKeys() []mvcc.KeyID {
	if w.byName == nil {
		w.byName = make([]mvcc.KeyID, len(w.versions))
		for key := range w.byName {
			w.byName[key] = mvcc.KeyID(key)
		}
		slices.SortFunc(w.byName, func(a, b mvcc.KeyID) int { return bytes.Compare(w.pool.Key(a), w.pool.Key(b)) })
	}
	return w.byName
}
