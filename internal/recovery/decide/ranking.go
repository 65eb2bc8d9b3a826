package decide

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// ranking orders the sources by how far they reach, with those that hold wrong data last.
func (d *decider) ranking(result verdict.Result) (all []verdict.Standing) {
	applied := map[string]evidence.Replica{}
	for _, s := range d.e.Sources {
		r := d.e.Replica(mainDB(s.Name))
		state := d.verdictOn(r).State
		foreign := slices.Contains(d.LeftOut, s.Name) || state == verdict.Foreign
		standing := verdict.Standing{Source: s.Name, Wrong: state.Wrong(), Foreign: foreign}
		if !r.Damaged {
			applied[s.Name], standing.Reach.Index = r, r.Index
		}
		standing.Reach.Term, _ = d.termAt(standing.Reach.Index, r.ID)
		if s.Log != nil && s.Log.End.Index >= standing.Reach.Index {
			standing.Reach = s.Log.End
		}
		all = append(all, standing)
	}
	// A db that has replaced the log's tail is ahead of it, though it may not know its term.
	key := func(s verdict.Standing) wal.Position {
		if r := applied[s.Source]; r.PastCommit && r.ID == result.Replica {
			return wal.Position{Term: s.Reach.Term + 1, Index: s.Reach.Index}
		}
		return s.Reach
	}
	slices.SortStableFunc(all, func(a, b verdict.Standing) int {
		return cmp.Or(
			compareBool(a.Foreign, b.Foreign), compareBool(a.Wrong, b.Wrong),
			key(b).Compare(key(a)), cmp.Compare(applied[b.Source].Index, applied[a.Source].Index),
			compareBool(b.Source == result.Replica.Source, a.Source == result.Replica.Source),
		)
	})
	return all
}

// compareBool puts false first.
func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
