package measure

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/bykey"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// carryOn takes a candidate to the end of the log key by key.
func (b *Bench) carryOn(ctx context.Context, c *candidate, witnesses evidence.Witnesses) error {
	sources, err := b.sourcesFor(ctx, c, witnesses)
	if err != nil {
		return err
	}
	past, err := bykey.Solve(ctx, sources)
	if err != nil {
		return err
	}
	defer past.Free()
	reach := func(index etcd.Index) (verdict.Point, error) {
		state, err := past.Through(ctx, index)
		if err != nil {
			return verdict.Point{}, err
		}
		b.byKey[replayKey{c.end, index}] = state
		return verdict.Point{Index: index, Revision: state.Revision()}, nil
	}
	log, last := sources.Log, sources.Log.Last().Index
	c.Onward = &evidence.Onward{Gaps: wal.Missing(log.Runs(), etcd.Span{First: c.End.Index + 1, Last: last})}
	if c.Onward.End, err = reach(max(last, c.End.Index, sources.WholeIndex)); err != nil {
		return err
	}
	if index, found := past.Find(b.opts.Stop, c.End.Index); found {
		stop, err := reach(index)
		if err != nil {
			return err
		}
		c.Onward.Stop = &stop
	}
	end := b.ByKey(c.end, c.Onward.End.Index)
	c.trail = append(c.trail, Checkpoint{c.Onward.End.Index, end.Revision(), end.Summary().Digest})
	if report := c.Salvage; report != nil {
		report.Lost, report.Uncertain = past.Unlogged(report.Lost), past.Unlogged(report.Uncertain)
		report.MaybeDeletedKeys, report.WithheldKeys = end.Census.Named(verdict.PossiblyDeleted), end.Census.Named(verdict.LeftOut)
		intern := func(key string) mvcc.KeyID { return b.pool.Intern([]byte(key)) }
		report.MaybeDeleted, report.Withheld = xslices.Map(report.MaybeDeletedKeys, intern), xslices.Map(report.WithheldKeys, intern)
	}
	return nil
}

func (b *Bench) sourcesFor(ctx context.Context, c *candidate, witnesses evidence.Witnesses) (bykey.Sources, error) {
	sources, onLog := bykey.Sources{Log: b.log, Whole: mvcc.Empty(b.pool)}, c.onLog()
	if whole := b.candidate(witnesses.Whole); whole != nil {
		sources.Whole, sources.WholeIndex, sources.Seed = whole.end, whole.End.Index, whole.ID.Base == verdict.Seed
		onLog = onLog && whole.onLog()
	}
	if !onLog {
		sources.Log = &wal.Log{}
	}
	for _, id := range witnesses.Damaged {
		r := b.replica(id)
		if err := r.salvage(ctx); err != nil {
			return sources, err
		}
		damaged := bykey.Damaged{Remains: r.remains}
		if !slices.Contains(r.db.Lost, mvcc.MetaBucket) && !r.audit.contradicts() {
			damaged.At = r.Index
		}
		sources.Damaged = append(sources.Damaged, damaged)
	}
	return sources, nil
}
