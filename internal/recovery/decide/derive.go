package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// derive returns the way to a candidate's state at an index. It starts from the last db that replay went on from.
func (d *decider) derive(c evidence.Candidate, index etcd.Index) verdict.Derivation {
	way := verdict.Derivation{Base: c.ID.Base, Replica: c.ID.Replica, Start: c.Start}
	for _, m := range c.Meetings {
		if m.Adopted && m.At.Index <= index {
			way = verdict.Derivation{Base: verdict.AsIs, Replica: m.Replica, Start: m.At}
		}
	}
	if c.ID.Base == verdict.Reported {
		return way
	}
	next := way.Start.Index + 1
	replayThrough := func(last etcd.Index) {
		if next <= last {
			way.Steps = append(way.Steps, verdict.Step{Do: verdict.Replay, Span: etcd.Span{First: next, Last: last}})
		}
	}
	for _, gap := range gapsBefore(c, index) {
		replayThrough(gap.First - 1)
		way.Steps, next = append(way.Steps, verdict.Step{Do: verdict.SkipGap, Span: gap.Span}), gap.Last+1
	}
	replayThrough(index)
	return way
}

func gapsBefore(c evidence.Candidate, index etcd.Index) []evidence.Gap {
	if c.Onward == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.Onward.Gaps), func(gap evidence.Gap) bool { return gap.First > index })
}

// resultAt is a candidate's state at an index, with what it lacks up to there.
func (d *decider) resultAt(c evidence.Candidate, index etcd.Index) verdict.Result {
	r := verdict.Result{Derivation: d.derive(c, index), Assumptions: slices.Concat(d.assumptions, d.atItsWord(c))}
	r.End.Index = index
	r.End.Term, _ = d.termAt(index, r.Replica)
	r.Losses = slices.Concat(d.carvedLosses(), d.losses, d.baseLosses(c, r.Derivation), d.replayLosses(c, index))
	return r
}

// wholeResult is a candidate's state at the end of the log.
func (d *decider) wholeResult(c evidence.Candidate) verdict.Result {
	end := c.End
	if c.Onward != nil {
		end = c.Onward.End
	}
	r := d.resultAt(c, end.Index)
	if c.ID.Base == verdict.Reported {
		r.End, r.Losses = d.reportedEnd(c), slices.Concat(r.Losses, c.Lacks)
		return r
	}
	if c.Onward != nil && len(c.Onward.Rewritten) > 0 {
		r.Steps = append(r.Steps, verdict.Step{Do: verdict.Rewrite})
		r.Losses = append(r.Losses, verdict.Loss{Cause: verdict.Rewritten, Keys: c.Onward.Rewritten, Count: len(c.Onward.Rewritten)})
	}
	losses, assumptions := d.endOfLog(c, end)
	r.Losses, r.Assumptions = slices.Concat(r.Losses, losses, d.dbsAhead(end)), append(r.Assumptions, assumptions...)
	return r
}
