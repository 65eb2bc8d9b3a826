package measure

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Take makes a measurement that Decide has asked for.
func (b *Bench) Take(ctx context.Context, want evidence.Want) error {
	switch c, r := b.candidate(want.ID), b.replica(want.ID.Replica); {
	case want.Onward != nil && c != nil && c.Onward == nil:
		return b.carryOn(ctx, c, *want.Onward)
	case c == nil && want.ID.Base == verdict.Nothing:
		b.addUnreplayed(newCandidate(verdict.Nothing, nil, mvcc.Empty(b.pool), 0))
		return nil
	case c == nil && want.ID.Base == verdict.Seed:
		seed := newCandidate(verdict.Seed, nil, r.db.Image, 0)
		seed.ID = want.ID
		b.addUnreplayed(seed)
		return nil
	case c == nil && want.ID.Base == verdict.Salvaged:
		return b.salvage(ctx, r)
	}
	return fmt.Errorf("the engine asked for a measurement that cannot be made: %v", want)
}

// addUnreplayed adds a candidate that is not fit to replay the log on.
func (b *Bench) addUnreplayed(c *candidate) {
	c.End, c.end = c.Start, c.base
	b.candidates = append(b.candidates, c)
}

func (r *replica) salvage(ctx context.Context) (err error) {
	if r.remains == nil {
		db := *r.db
		db.Image = r.image
		r.remains, err = db.Salvage(ctx)
	}
	return err
}

// salvage makes a candidate of what is left of a damaged db.
func (b *Bench) salvage(ctx context.Context, r *replica) error {
	if err := r.salvage(ctx); err != nil {
		return err
	}
	im := r.remains.Image
	c := newCandidate(verdict.Salvaged, r, im, b.placeSalvaged(r, im))
	c.Salvage = &verdict.SalvageReport{Salvage: r.remains.Report}
	for _, h := range r.db.Holes {
		if h.After.Main < im.Compacted() && h != (mvcc.Hole{Before: mvcc.End}) {
			h.Before.Main = min(h.Before.Main, im.Revision())
			c.Salvage.Uncertain = append(c.Salvage.Uncertain, h)
		}
	}
	found, live := mvcc.Merge(r.remains.Loose, r.remains.Tree), im.Live(im.Revision())
	for _, other := range b.replicas {
		diffs, equal := mvcc.DiffWhere(found, other.image.Rows, mvcc.Difference.Clash)
		c.Overlaps = append(c.Overlaps, evidence.Overlap{
			Replica: other.ID, Equal: equal, Differing: len(diffs), Overtaken: overtaken(r.remains, live, other.image),
		})
	}
	b.addUnreplayed(c)
	return nil
}

// overtaken counts the live rows of a damaged db that another state has gone past, and does not have. A loose row may be
// on a stale page, so it counts only if no leaf is lost, and the other state has a version of its key that none holds.
func overtaken(remains *mvcc.Remains, live []mvcc.Row, other *mvcc.Image) (count int) {
	newest := memory.Table[etcd.Revision](other.Pool.Len())
	defer memory.Free(newest)
	for _, row := range other.Rows {
		newest[row.Key] = row.Main
	}
	for _, row := range mvcc.Through(live, other.Revision()) {
		lacksTreeRow := remains.InTree(row) && !mvcc.Holds(other.Rows, row.RevKey())
		if lacksTreeRow || newest[row.Key] > row.Main && !remains.LeavesLost {
			count++
		}
	}
	return count
}

// placeSalvaged returns the entry that a salvaged db has come to, or 0 if it holds nothing. Its own word may be lost, or
// its last rows gone. The entry that wrote its last row is then the place from which to go on.
func (b *Bench) placeSalvaged(r *replica, im *mvcc.Image) etcd.Index {
	indexInDoubt := lostLastRows(r.db) || len(r.db.Lost) > 0 || r.audit.ahead
	if b.writes != nil && r.onLog() && indexInDoubt {
		if a, _ := b.writes.auditor(b.log).align(im, b.log.Last().Index); a.lastTie().revision == im.Revision() {
			return a.lastTie().index
		}
	}
	if im.Index() != 0 || len(im.Rows) == 0 {
		return im.Index()
	}
	if snap := r.source.NewestSnap(maxIndex); snap != nil {
		return snap.Index // a db is never behind its raft snapshot
	}
	return 1
}
