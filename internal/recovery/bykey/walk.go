package bykey

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// walk takes the keys from their newest rows through the steps.
type walk struct {
	*Past
	reader *wal.Reader
	// asked is the request of the last entry that was read, which is askedAt. It points into payload.
	asked   wal.Request
	askedAt wal.Entry
	payload []byte
	pointer *mvcc.Pointer
	// versions is by key. While the steps are being taken, one is up to date only as versionOf gives it.
	versions []version
	// byName holds every key in order, once that has been needed.
	byName  []mvcc.KeyID
	sweeper *sweeper
	leases  *solve.Leases
	// refused holds, in order, the entries that an alarm, auth or a revoked lease has most likely stopped.
	refused []etcd.Index
	// revision is the store's, as far as it can be told.
	revision etcd.Revision
}

// startWalk sets out from the rows through a revision.
func (p *Past) startWalk(through etcd.Revision, refused []etcd.Index) *walk {
	w := &walk{
		Past: p, reader: p.Log.Reader(), versions: p.newestRows(through), leases: solve.NewLeases(p.steps),
		pointer: p.pool.Pointer(), refused: refused, revision: p.wholeRevision,
	}
	var leased []uint32
	for key := range w.versions {
		if v := &w.versions[key]; v.present && v.Lease != 0 {
			leased = memory.Append(leased, uint32(key))
		}
	}
	// A revoke then meets the keys that it comes too early for last.
	slices.SortFunc(leased, func(a, b uint32) int { return cmp.Compare(w.versions[b].since, w.versions[a].since) })
	for _, key := range leased {
		w.leases.Attach(w.versions[key].Lease, key)
	}
	memory.Free(leased)
	return w
}

func (w *walk) free() {
	memory.Free(w.versions)
	memory.Free(w.byName)
	w.leases.Free()
}

func (w *walk) through(ctx context.Context, index etcd.Index) error {
	for id := range w.stepsThrough(index) {
		if err := w.take(w.step(stepID(id))); err != nil {
			return err
		}
	}
	if w.sweeper != nil {
		w.sweeper.finish()
		w.sweeper = nil
	}
	return ctx.Err()
}

func (w *walk) versionOf(key mvcc.KeyID) *version {
	if w.sweeper != nil {
		w.sweeper.catchUp(key)
	}
	return &w.versions[key]
}

func (w *walk) isRefused(st step) bool {
	_, found := slices.BinarySearch(w.refused, st.Index)
	return found
}

// turn is a step that is being carried out.
type turn struct {
	step
	// revision is the one that it makes, if it has changed anything.
	revision        etcd.Revision
	changed, proven bool
}

// take carries out one step.
func (w *walk) take(st step) error {
	all, some, err := w.outcome(st)
	if err != nil {
		return err
	}
	t := turn{step: st, revision: max(w.revision+1, st.Lo), proven: st.MadeEveryWrite() || st.Unconditional()}
	if st.Form == solve.Swap {
		t.revision = max(t.revision, st.Compare+1)
	}
	t.revision = min(t.revision, st.Hi)

	if st.Form == solve.Revoke && !w.isRefused(st) {
		t.changed = w.revoke(st, t.revision)
	}
	for nth, a := range w.writes(st) {
		_, chosen := slices.BinarySearch(some, nth)
		if happened := all || chosen; happened || st.Fate != solve.Failed {
			if err := w.write(&t, nth, a, happened); err != nil {
				return err
			}
		}
	}
	if t.changed {
		w.revision = t.revision
	}
	w.revision = min(max(w.revision, st.Lo), st.Hi)
	return nil
}

// write carries out a write, or if it has most likely not happened, casts doubt on the keys that it would have changed.
func (w *walk) write(t *turn, nth int, a solve.Attempt, happened bool) error {
	if a.IsRange() {
		if w.sweeper == nil {
			w.sweeper = newSweeper(w)
		}
		w.sweeper.delete(t, a, happened)
		return nil
	}
	t.changed = t.changed || happened && !a.Remove
	switch v := w.versionOf(a.Key); {
	case a.Remove:
		t.delete(v, happened)
	case t.Index <= v.since: // its row is later
	case happened:
		return w.put(v, t, nth, a)
	case v.present:
		v.doubt = max(v.doubt, guessedPut)
	}
	return nil
}

func (t *turn) delete(v *version, happened bool) {
	switch {
	case t.Index <= v.since:
	case happened:
		t.changed = t.changed || v.present
		v.remove(t.step, t.revision, t.proven)
	case v.present:
		v.doubt = max(v.doubt, guessedDelete)
	}
}

// outcome says which writes a step has made, or has most likely made: all, or those at some positions, which are in order.
func (w *walk) outcome(st step) (all bool, some []int, err error) {
	switch {
	case st.Unconditional(), st.MadeEveryWrite():
		all = true // a delete that made no revision still shows that its keys were gone
	case st.Fate == solve.Failed, st.Fate == solve.Open && w.isRefused(st):
	case st.Form == solve.Plain, st.Form == solve.Swap && w.swapLikelyWon(st):
		all = true
	case st.Form == solve.Branch, st.Form == solve.Opaque:
		some, err = w.evaluate(st)
	}
	return all, some, err
}

// inStretch reports whether a version was made by a step of the same stretch as another.
func (w *walk) inStretch(v *version, st step) bool {
	return v.madeBy != 0 && w.places[v.madeBy].stretch == st.stretch
}

// swapLikelyWon is for a swap that the solver has left open. A client that loses has read a revision that was since
// replaced, so a swap wins unless something shows its compare to be such a one, or to be one that the key never had.
func (w *walk) swapLikelyWon(st step) bool {
	switch v := w.versionOf(w.writes(st)[0].Key); {
	case st.Index <= v.since:
		return true // only the count of revisions is at stake
	case st.Compare == 0:
		return !v.present || v.doubt >= unlikely
	case st.Compare < v.floor, st.Compare > st.beforeHi:
		return false
	case w.inStretch(v, st) && v.doubt == noDoubt:
		return v.present && st.Compare <= w.steps[v.madeBy].Hi
	}
	return true
}

func (v *version) remove(st step, revision etcd.Revision, proven bool) {
	gone := version{Main: revision, madeBy: st.id, since: st.Index - 1, floor: max(v.floor, st.Lo, st.Compare+1), inDB: v.inDB}
	if !proven && v.present {
		gone.doubt = guessedDelete
	}
	*v = gone
}

// revoke deletes the keys of a lease. A revoke that made no revision shows that they had left it by then, and nothing
// that the log holds has given them another version.
func (w *walk) revoke(st step, revision etcd.Revision) (changed bool) {
	for key := range w.leases.Detach(st.Lease) {
		if v := w.versionOf(mvcc.KeyID(key)); v.present && v.Lease == st.Lease {
			if st.Index <= v.since {
				break
			}
			v.remove(st, revision, true)
			changed = true
		}
	}
	return changed && st.Fate != solve.Failed
}

func (w *walk) put(v *version, t *turn, nth int, a solve.Attempt) error {
	next := version{
		Main: max(t.revision, v.Main+1), Sub: int32(nth), Lease: a.Lease, present: true, madeBy: t.id, value: valueAt{t.id, uint32(nth)},
		since: t.Index - 1, floor: max(v.floor, t.Lo, t.Compare+1), inDB: v.inDB,
	}
	if t.Revision() != 0 {
		next.Main = t.Revision()
	}
	if !t.proven {
		next.doubt = guessedPut
	}
	if a.Inherits {
		if !v.present {
			return nil // etcd refuses that, or the version that it keeps from is lost
		}
		if err := w.inherit(&next, v, t.step); err != nil {
			return err
		}
	}
	w.count(&next, v, t.step)
	if next.Lease != v.Lease {
		w.leases.Attach(next.Lease, uint32(a.Key))
	}
	if *v = next; w.sweeper != nil {
		w.sweeper.note(a.Key)
	}
	return nil
}

func (w *walk) inherit(next, old *version, st step) error {
	asked, err := w.request(st.Index)
	if err != nil {
		return err
	}
	write := asked.Writes[next.value.nth]
	if write.KeepsValue {
		next.value = old.value
	}
	if write.KeepsLease {
		next.Lease = old.Lease
	}
	if !w.standsUntil(old, st) {
		next.doubt = guessedPut
	}
	return nil
}

// count gives a new version its create revision and its number. Where versions before it are lost, the first is the
// earliest revision that the key is known to have had, and the second counts the versions that are known.
func (w *walk) count(next, old *version, st step) {
	isSwap := st.Form == solve.Swap
	follows := w.standsUntil(old, st) || isSwap && old.madeBy == 0 && old.Main == st.Compare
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
func (w *walk) standsUntil(v *version, st step) bool {
	return v.doubt == noDoubt && (w.inStretch(v, st) || w.knownThrough(v) >= st.beforeHi)
}

// knownThrough is the revision through which the sources would show any change to a version's key.
func (w *walk) knownThrough(v *version) etcd.Revision {
	switch {
	case v.madeBy != 0:
		return w.covered.from(w.reach(int(w.places[v.madeBy].stretch)))
	case v.inDB:
		return w.covered.from(v.asOf)
	}
	return w.covered.from(w.wholeRevision)
}

// request reads an entry, which is valid until another is read.
func (w *walk) request(index etcd.Index) (*wal.Request, error) {
	if index != w.askedAt.Index {
		entry, _ := w.Log.At(index)
		w.askedAt = wal.Entry{}
		payload, err := w.reader.Payload(entry)
		if err != nil {
			return nil, err
		}
		w.asked, w.askedAt, w.payload = wal.DecodeRequest(payload), entry, payload
	}
	return &w.asked, nil
}

// valueOf reads a version's value, which is valid until the next read.
func (w *walk) valueOf(v *version) ([]byte, error) {
	if v.value.by == 0 {
		return w.pool.Value(w.rows[v.value.nth])
	}
	asked, err := w.request(w.steps[v.value.by].Index)
	if err != nil {
		return nil, err
	}
	return asked.Writes[v.value.nth].Value, nil
}

// keysIn lists, in order, the keys that any source names and that are in a range.
func (w *walk) keysIn(keys wal.Write) []mvcc.KeyID {
	from, to := solve.KeysIn(w.pool, w.sortedKeys(), keys)
	return w.byName[from:to]
}

func (w *walk) sortedKeys() []mvcc.KeyID {
	if w.byName == nil {
		w.byName = memory.Table[mvcc.KeyID](len(w.versions))
		for key := range w.byName {
			w.byName[key] = mvcc.KeyID(key)
		}
		w.pool.Sort(w.byName)
	}
	return w.byName
}
