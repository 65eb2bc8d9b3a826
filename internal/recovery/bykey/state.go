package bykey

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// State is a result. Its history is compacted, and its revision is not below any that the sources point to.
type State struct {
	*mvcc.Image
	Census verdict.Census
}

// Through builds the state after an entry. That must be the log's last, or one that Find has returned.
func (p *Past) Through(ctx context.Context, index etcd.Index) (*State, error) {
	im, refused, err := p.partsThrough(ctx, index)
	if err != nil {
		return nil, err
	}
	if err := p.markRefused(refused); err != nil {
		return nil, err
	}
	w := p.startWalk(solve.Unbounded, refused)
	if err := w.through(ctx, index); err != nil {
		return nil, err
	}
	state := &State{Image: im}
	var kept []*version
	fromDBs := 0
	for _, key := range w.sortedKeys() {
		v := &w.versions[key]
		currency, asOf := w.currencyOf(v)
		if currency == "" {
			continue
		}
		state.Census.Keys = append(state.Census.Keys, verdict.KeyCurrency{
			Key: string(p.pool.Key(key)), Currency: currency, AsOf: asOf, Unconfirmed: v.present && v.madeBy != nil && v.doubt != noDoubt,
		})
		if currency == verdict.LeftOut {
			continue
		}
		kept = append(kept, v)
		if v.inDB {
			fromDBs++
		}
		if v.madeBy == nil || v.madeBy.Revision() != 0 {
			state.Census.TrueRevisions++
		}
	}
	anyDBMostlyThere := slices.ContainsFunc(p.Damaged, func(d Damaged) bool { return !d.MostlyGone })
	state.Census.Remnant = len(p.Whole.Rows) == 0 && (!anyDBMostlyThere || 2*fromDBs <= len(kept))
	if im.Rows, err = w.rowsOf(kept); err != nil {
		return nil, err
	}
	if state.Census.Auth, err = p.authState(im, index); err != nil {
		return nil, err
	}
	if err := state.finish(w.ceiling(index)); err != nil {
		return nil, err
	}
	return state, p.date(state)
}

// currencyOf sorts a key. It returns "" for one that is proven deleted, or that no source has a version of.
func (w *walk) currencyOf(v *version) (verdict.Currency, etcd.Revision) {
	known := w.knownThrough(v)
	switch {
	case !v.present && v.doubt == guessedDelete, v.doubt == unlikely:
		return verdict.LeftOut, 0
	case !v.present:
		return "", 0
	case v.doubt == removed, v.madeBy != nil && w.compactedAway(v):
		// Free pages are full of such rows, and nearly all are of keys that were deleted long ago.
		onLoosePage := v.madeBy == nil && v.Main > w.Whole.Revision()
		if successorMayBeLost := known < w.lostBefore; successorMayBeLost && !onLoosePage {
			return verdict.LeftOut, 0
		}
		return "", 0
	case v.doubt == guessedPut:
		return verdict.PossiblyStale, v.Main
	case v.doubt != noDoubt:
		return verdict.PossiblyDeleted, max(v.Main, v.asOf)
	case known >= w.end():
		return verdict.Current, 0
	}
	return verdict.PossiblyStale, known
}

// rowsOf stores the versions that steps have made, and returns all in order. Two whose revisions are only estimates may
// fall in one place, and then the later moves on.
func (w *walk) rowsOf(versions []*version) ([]mvcc.Row, error) {
	rows, taken := make([]mvcc.Row, 0, len(versions)), map[mvcc.RevKey]bool{}
	slices.SortStableFunc(versions, func(a, b *version) int { return cmp.Compare(a.value.index, b.value.index) })
	for _, v := range versions {
		if v.madeBy == nil {
			rows, taken[v.RevKey()] = append(rows, v.Row), true
		}
	}
	for _, v := range versions {
		if v.madeBy == nil {
			continue
		}
		value, err := w.valueOf(v)
		if err != nil {
			return nil, err
		}
		for taken[v.RevKey()] {
			v.Sub++
		}
		row, err := w.pool.Put(v.Row, w.pool.Key(v.Key), value)
		if err != nil {
			return nil, err
		}
		rows, taken[v.RevKey()] = append(rows, row), true
	}
	slices.SortFunc(rows, func(a, b mvcc.Row) int { return a.RevKey().Compare(b.RevKey()) })
	return rows, nil
}

// restoreBump is twice what etcd's documentation has a restore add to the revision, and what this program adds.
const restoreBump = 2_000_000_000

// ceiling is a revision that the store had not passed after an entry, as far as the sources can tell.
func (w *walk) ceiling(index etcd.Index) etcd.Revision {
	known := w.revision
	if n := len(w.rows); n > 0 {
		known = max(known, w.rows[n-1].Main)
	}
	for _, d := range w.Damaged {
		known = max(known, d.Revision())
	}
	steps := w.stepsThrough(index)
	if len(steps) == 0 {
		return known
	}
	if hi := steps[len(steps)-1].Hi; hi != solve.Unbounded {
		return max(known, hi)
	}
	// Nothing ties the log to a revision. An entry makes one at most.
	known += etcd.Revision(index - w.WholeIndex)
	if mayBeBumped := w.Log.Restored || w.Seed || len(w.rows) == 0; mayBeBumped {
		known += restoreBump
	}
	return known
}

// finish makes the image one that etcd could have written: compacted, with a lease for every key that names one.
func (s *State) finish(revision etcd.Revision) error {
	var last etcd.Revision = 1
	if n := len(s.Rows); n > 0 {
		last = s.Rows[n-1].Main
	}
	if revision > last {
		bump, err := s.Pool.Put(mvcc.Row{Main: revision}, nil, nil)
		if err != nil {
			return err
		}
		s.Rows, last = append(s.Rows, bump), revision
	}
	if last > 1 {
		s.MarkCompacted(last)
	}
	s.Census.GuessedLeases = s.AdoptOrphans(last)
	return nil
}

// datingRows is how many rows before a revision are searched for a time. Heartbeats make most of them.
const datingRows = 64

// date gives each key that is not current the time of its revision. etcd records none, but Kubernetes objects do.
func (p *Past) date(s *State) error {
	rows, times, stamps := mvcc.Merge(s.Rows, p.rows), map[etcd.Revision]time.Time{}, map[mvcc.RevKey]time.Time{}
	for i := range s.Census.Keys {
		k := &s.Census.Keys[i]
		if _, dated := times[k.AsOf]; !dated {
			before := mvcc.Through(rows, k.AsOf)
			var latest time.Time
			for _, row := range before[max(0, len(before)-datingRows):] {
				stamp, read := stamps[row.RevKey()]
				if !read {
					var err error
					if stamp, err = p.stampOf(row); err != nil {
						return err
					}
					stamps[row.RevKey()] = stamp
				}
				if stamp.After(latest) {
					latest = stamp
				}
			}
			times[k.AsOf] = latest
		}
		k.Time = times[k.AsOf]
	}
	return nil
}

func (p *Past) stampOf(row mvcc.Row) (time.Time, error) {
	key := p.pool.Key(row.Key)
	if row.Tombstone || !kube.IsKey(key) {
		return time.Time{}, nil
	}
	value, err := p.pool.Value(row)
	if err != nil {
		return time.Time{}, err
	}
	if o, _ := new(kube.Keyring).Open(key, value); o != nil { // one that does not open has no time to give
		return o.Stamp(), nil
	}
	return time.Time{}, nil
}
