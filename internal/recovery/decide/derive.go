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
	if replayed := (etcd.Span{First: way.Start.Index + 1, Last: min(index, c.End.Index)}); replayed.First <= replayed.Last {
		way.Steps = append(way.Steps, verdict.Step{Do: verdict.Replay, Span: replayed})
	}
	if byKey(c, index) {
		way.Steps = append(way.Steps, verdict.Step{Do: verdict.ByKey, Span: etcd.Span{First: c.End.Index + 1, Last: index}})
	}
	return way
}

// byKey reports whether a candidate's state at an index is rebuilt key by key.
func byKey(c evidence.Candidate, index etcd.Index) bool {
	return c.Onward != nil && (index > c.End.Index || !votable(c))
}

// resultAt is a candidate's state at an index, with what it lacks up to there.
func (d *decider) resultAt(c evidence.Candidate, index etcd.Index) verdict.Result {
	r := verdict.Result{Derivation: d.derive(c, index), Assumptions: slices.Concat(d.assumptions, d.atItsWord(c))}
	r.Assumptions = append(r.Assumptions, notRotten(d.e.Replica(r.Replica))...)
	r.End.Index = index
	r.End.Term, _ = d.termAt(index, r.Replica)
	r.Losses = slices.Concat(d.carvedLosses(), d.losses, d.baseLosses(c, r.Derivation), d.replayLosses(c, index))
	if r.ByKey() {
		losses, assumptions := d.byKeyLosses(c, index)
		r.Losses, r.Assumptions = append(r.Losses, losses...), append(r.Assumptions, assumptions...)
	}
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
	r.PutBack = d.cuts()
	for _, cut := range r.PutBack {
		r.Losses = append(r.Losses, verdict.Loss{
			Cause: verdict.CutLog, Of: mainDB(cut.Source), At: verdict.Point{Index: cut.After}, Segment: cut.File, Count: cut.Writes,
		})
	}
	losses, assumptions := d.endOfLog(c, end)
	r.Losses, r.Assumptions = slices.Concat(r.Losses, losses, d.dbsAhead(end)), append(r.Assumptions, assumptions...)
	return r
}

// cuts lists those whose writes are to be put back. Copies of one data dir have the same ones.
func (d *decider) cuts() []verdict.Cut {
	for _, name := range d.Logs {
		if cuts := d.e.Source(name).Cuts; len(cuts) > 0 && d.p.PutBack {
			return cuts
		}
	}
	return nil
}
