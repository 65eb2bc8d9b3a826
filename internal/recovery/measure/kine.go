package measure

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// Tables measures all that is needed to tell which of kine's tables are one history. A table is its own log.
func Tables(sources []*source.Contents) (e evidence.Evidence) {
	sources = slices.SortedFunc(slices.Values(sources), func(a, b *source.Contents) int { return cmp.Compare(a.Name, b.Name) })
	for i, c := range sources {
		if c.Store() != store.Kine {
			e.Sources = append(e.Sources, evidence.Source{Name: c.Name})
			continue
		}
		e.Sources = append(e.Sources, evidence.Source{
			Name: c.Name, Store: store.Kine, DB: &verdict.Point{Revision: c.Kine.Revision},
			Log: &evidence.Log{End: wal.Position{Index: etcd.Index(c.Kine.Top())}},
		})
		for _, other := range sources[i+1:] {
			if other.Store() == store.Kine {
				last, fork := kine.Overlap(c.Kine, other.Kine)
				e.LogPairs = append(e.LogPairs, evidence.LogPair{A: c.Name, B: other.Name, SharedThrough: etcd.Index(last), ForkAt: etcd.Index(fork)})
			}
		}
	}
	return e
}

// Mend mends a table from the others of its history, which also judges it, and adds that to the evidence.
func Mend(ctx context.Context, e *evidence.Evidence, t *kine.Table, kin []*kine.Table, opts kine.Options) (*kine.Mended, error) {
	opts.Others = slices.DeleteFunc(slices.Clone(kin), func(other *kine.Table) bool { return other == t })
	m, err := t.Mend(ctx, opts)
	if err != nil {
		return nil, err
	}
	id := verdict.ReplicaID{Source: t.Name, File: verdict.MainDB}
	e.Replicas = append(e.Replicas, evidence.Replica{ID: id, Revision: t.Revision, Reported: describeMending(t, m)})
	e.Candidates = append(e.Candidates, evidence.Candidate{
		ID:  evidence.CandidateID{Replica: id, Base: verdict.Reported},
		End: verdict.Point{Index: etcd.Index(t.Top()), Revision: t.Top()}, Faults: m.Corrections() + len(m.Losses),
	})
	return m, nil
}

func describeMending(t *kine.Table, m *kine.Mended) *verdict.Verdict {
	v := &verdict.Verdict{Source: t.Name, File: verdict.MainDB, State: verdict.Unverified, Revision: t.Revision}
	differs := func(key string, state verdict.KeyState) {
		v.Keys = append(v.Keys, verdict.KeyDiff{Key: key, State: state})
	}
	for _, c := range m.Returned {
		if c.Present {
			differs(c.Key, verdict.Changed)
		} else {
			differs(c.Key, verdict.Missing)
		}
	}
	for _, c := range m.Revived {
		differs(c.Key, verdict.Extra)
	}
	var changed []string
	switch {
	case v.Keys != nil:
		v.State, v.Grounds = verdict.Diverged, verdict.ByCopy
	case m.Rotten != nil:
		v.State, v.Grounds, changed = verdict.Corrupt, verdict.ByCopy, m.Rotten
	case m.Disputed != nil:
		v.State, changed = verdict.Disputed, m.Disputed
	case t.Unreadable+t.Blind > 0:
		v.State = verdict.Damaged
	}
	for _, key := range changed {
		differs(key, verdict.Changed)
	}
	return v
}
