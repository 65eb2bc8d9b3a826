package bykey

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// State is a result. Its history is compacted, and its revision is not below any that the sources point to.
type State struct {
	*mvcc.Image
	Census verdict.Census
}

// Through builds the state after an entry. That must be the log's last, or one that Find has returned.
func (p *Past) Through(ctx context.Context, index etcd.Index) (*State, error) {
	im, denied, err := p.partsThrough(ctx, index)
	if err != nil {
		return nil, err
	}
	refused, err := p.findRefused(denied)
	if err != nil {
		return nil, err
	}
	w := p.startWalk(solve.Unbounded, refused)
	defer w.free()
	if err := w.through(ctx, index); err != nil {
		return nil, err
	}
	var count verdict.Count
	var kept []mvcc.KeyID
	var dated []etcd.Revision
	defer func() { memory.Free(kept); memory.Free(dated) }()
	fromDBs, trueRevisions, end := 0, 0, p.end()
	for key := range mvcc.KeyID(len(w.versions)) {
		v := &w.versions[key]
		currency, asOf := w.currencyOf(v, end)
		if currency == "" {
			continue
		}
		count.Add(key, currency, asOf, v.present && v.madeBy != 0 && v.doubt != noDoubt)
		if asOf != 0 {
			dated = memory.Append(dated, asOf)
		}
		if currency == verdict.LeftOut {
			continue
		}
		kept = memory.Append(kept, key)
		if v.inDB {
			fromDBs++
		}
		if v.madeBy == 0 || p.steps[v.madeBy].Revision() != 0 {
			trueRevisions++
		}
	}
	state := &State{Image: im, Census: count.Census(p.pool)}
	state.Census.TrueRevisions = trueRevisions
	anyDBMostlyThere := slices.ContainsFunc(p.Damaged, func(d Damaged) bool { return !d.MostlyGone })
	state.Census.Remnant = len(p.Whole.Rows) == 0 && (!anyDBMostlyThere || 2*fromDBs <= len(kept))
	if im.Rows, err = w.rowsOf(kept); err != nil {
		return nil, err
	}
	state.Census.Auth = p.authState(im, index)
	if err := state.finish(w.ceiling(index)); err != nil {
		return nil, err
	}
	return state, p.date(ctx, state, dated)
}

// currencyOf sorts a key. It returns "" for one that is proven deleted, or that no source has a version of.
func (w *walk) currencyOf(v *version, end etcd.Revision) (verdict.Currency, etcd.Revision) {
	known := w.knownThrough(v)
	switch {
	case !v.present && v.doubt == guessedDelete, v.doubt == unlikely:
		return verdict.LeftOut, 0
	case !v.present:
		return "", 0
	case v.doubt == removed, v.madeBy != 0 && w.compactedAway(v):
		// Free pages are full of such rows, and nearly all are of keys that were deleted long ago.
		onLoosePage := v.madeBy == 0 && v.Main > w.wholeRevision
		if successorMayBeLost := known < w.lostBefore; successorMayBeLost && !onLoosePage {
			return verdict.LeftOut, 0
		}
		return "", 0
	case v.doubt == guessedPut:
		return verdict.PossiblyStale, v.Main
	case v.doubt != noDoubt:
		return verdict.PossiblyDeleted, max(v.Main, v.asOf)
	case known >= end:
		return verdict.Current, 0
	}
	return verdict.PossiblyStale, known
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
		s.Rows, last = memory.Append(s.Rows, bump), revision
	}
	if last > 1 {
		s.MarkCompacted(last)
	}
	s.Census.GuessedLeases = s.AdoptOrphans(last)
	return nil
}
