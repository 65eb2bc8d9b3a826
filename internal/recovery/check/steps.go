package check

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// logIsTheSources holds that the merged log differs from no source's in an entry that the source knows to be committed.
func (t trial) logIsTheSources() error {
	for _, s := range t.ours() {
		if s.Log == nil || len(t.Decision.Logs) == 0 {
			continue
		}
		merged := t.log.Entries
		for _, own := range s.Log.Between(0, min(s.Log.State.Commit, t.Result.End.Index)) {
			for len(merged) > 0 && merged[0].Index < own.Index {
				merged = merged[1:]
			}
			if len(merged) > 0 && merged[0].Index == own.Index && !merged[0].Same(own) {
				return NothingOverruled.fails("%s has committed another entry %d", s.Name, own.Index)
			}
		}
	}
	return nil
}

// stepsTile holds that every index from the base to the result is replayed once, or is named in a loss.
func (t trial) stepsTile() error {
	if err := t.baseStands(); err != nil {
		return err
	}
	at := t.Result.Start.Index
	for _, step := range t.Result.Steps {
		if step.Do == verdict.Truncate {
			continue
		}
		if step.Span.First != at+1 {
			return StepsTile.fails("entry %d follows entry %d", step.Span.First, at)
		}
		if step.Do == verdict.Replay && len(t.log.Between(at, step.Span.Last)) != step.Span.Len() {
			return StepsTile.fails("the log lacks some of the entries %s, which are said to be replayed", step.Span)
		}
		if err := t.gapsAreNamed(step); err != nil {
			return err
		}
		at = step.Span.Last
	}
	last, held := t.log.At(at)
	switch {
	case at != t.Result.End.Index:
		return StepsTile.fails("they end at entry %d, and the result is said to hold entry %d", at, t.Result.End.Index)
	case held && at > t.Result.Start.Index && last.Term != t.Result.End.Term:
		return StepsTile.fails("entry %d has term %d, not %d", at, last.Term, t.Result.End.Term)
	case t.At.Revision != 0 && t.Image.Revision() != t.At.Revision, t.At.Index != 0 && at != t.At.Index:
		return StepsTile.fails("they end at index %d, revision %d, which is not the point that was asked for", at, t.Image.Revision())
	}
	return nil
}

// gapsAreNamed holds that a rebuild key by key admits to being one, and to each entry before the log's last that it lacks.
func (t trial) gapsAreNamed(step verdict.Step) error {
	if step.Do != verdict.ByKey {
		return nil
	}
	if !t.inexact() {
		return StepsTile.fails("it is rebuilt key by key, and no loss says why")
	}
	for _, gap := range wal.Missing(t.log.Runs(), etcd.Span{First: step.Span.First, Last: min(step.Span.Last, t.log.Last().Index)}) {
		if !slices.ContainsFunc(t.Result.Losses, func(l verdict.Loss) bool { return l.Cause == verdict.Gap && l.Span == gap }) {
			return StepsTile.fails("entries %s are skipped, and no loss names them", gap)
		}
	}
	return nil
}

// baseStands holds that the base is where the derivation says, and is fit to be built on unless a loss says otherwise.
func (t trial) baseStands() error {
	r, base := t.Result, t.base()
	switch {
	case r.Base == verdict.Empty && (!t.log.BornEmpty || r.Start.Index != 0):
		return StepsTile.fails("it starts from an empty store, and the log does not")
	case r.Base == verdict.Empty, t.inexact():
		return nil
	case base == nil || r.Base == verdict.Salvaged:
		return StepsTile.fails("it has no whole base, and no loss says so")
	case r.Base == verdict.Rewound:
		if _, held := t.log.At(r.Start.Index); !held {
			return StepsTile.fails("its base is wound back to entry %d, which the log does not hold", r.Start.Index)
		}
	case r.Start.Index != base.Index():
		return StepsTile.fails("its base is at index %d, and is taken to be at %d", base.Index(), r.Start.Index)
	case r.Base == verdict.AsIs && !base.Whole():
		return StepsTile.fails("its base is damaged, and is taken as it is")
	}
	return nil
}
