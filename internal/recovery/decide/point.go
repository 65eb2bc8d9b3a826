package decide

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// Reachable lists the points that the sources can be rebuilt to.
type Reachable struct {
	// Uncommitted is set if the log holds the point that was asked for, in entries that may never have been committed.
	Uncommitted bool
	Stretches   []Stretch
}

// Stretch is the points from First to Last. If In is set, only revisions can be reached, from the history in that db.
type Stretch struct {
	First, Last verdict.Point
	In          verdict.ReplicaID
}

// resultAtPoint returns the state that the operator asked for, or what can be had instead. furthest is the candidate that
// the whole result is on.
func (d *decider) resultAtPoint(furthest evidence.Candidate) (evidence.CandidateID, verdict.Result, *Reachable) {
	reachable := &Reachable{}
	var passing []evidence.Candidate
	for _, c := range d.accepted() {
		if c.Stop != nil && d.isHistory(c, *c.Stop) {
			passing = append(passing, c)
		} else if c.Stop != nil {
			reachable.Uncommitted = true
		}
	}
	if len(passing) > 0 {
		c := slices.MaxFunc(passing, func(a, b evidence.Candidate) int {
			return cmp.Or(compareBool(stopsWhole(a), stopsWhole(b)), cmp.Compare(b.Stop.Index, a.Stop.Index), d.prefer(a, b, a.Stop.Index))
		})
		result := d.resultAt(c, c.Stop.Index)
		if !stopsWhole(c) {
			result.Assumptions = append(result.Assumptions, verdict.Assumption{
				Premise: verdict.LaterParts, Of: c.ID.Replica, Index: c.Stop.Index, Revision: c.Stop.Revision,
				Until: d.e.Replica(c.ID.Replica).Revision,
			})
		}
		return c.ID, result, nil
	}
	rev := d.p.At.Revision
	for _, r := range d.soundReplicas() {
		if rev != 0 && r.Compacted <= rev && rev <= r.Revision {
			return d.truncated(r)
		}
	}
	stop := furthest.Stop
	if stop == nil && furthest.Onward != nil {
		stop = furthest.Onward.Stop
	}
	if stop != nil && d.isHistory(furthest, *stop) {
		return furthest.ID, d.resultAt(furthest, stop.Index), nil
	}
	reachable.Stretches = d.stretches(furthest)
	return furthest.ID, verdict.Result{}, reachable
}

func stopsWhole(c evidence.Candidate) bool { return c.Stop.Index >= firstWholeState(c) }

// isHistory reports whether a point that a candidate passes is one that the cluster had, or would have had on its next
// start. Past the commit index, that takes enough logs to show that no other leader replaced those entries.
func (d *decider) isHistory(c evidence.Candidate, at verdict.Point) bool {
	if at.Index <= max(d.committed(), c.Start.Index) {
		return true
	}
	return at.Index <= d.reach(c) && len(d.fewLogs()) == 0 || c.Onward != nil && at.Index > c.End.Index
}

// soundReplicas lists the whole dbs that an accepted candidate holds as they are, earliest first.
func (d *decider) soundReplicas() (replicas []evidence.Replica) {
	for _, r := range d.e.Replicas {
		if !r.Damaged && r.Reported == nil && d.verdictOn(r).State.Agrees() {
			replicas = append(replicas, r)
		}
	}
	slices.SortStableFunc(replicas, func(a, b evidence.Replica) int { return cmp.Compare(a.Index, b.Index) })
	return replicas
}

// truncated reaches a revision without the log, from a db that still has the history since then.
func (d *decider) truncated(r evidence.Replica) (evidence.CandidateID, verdict.Result, *Reachable) {
	at := verdict.Point{Index: r.Index, Revision: r.Revision}
	c := evidence.Candidate{ID: evidence.CandidateID{Replica: r.ID, Base: verdict.AsIs}, Start: at, End: at}
	result := d.resultAt(c, r.Index)
	result.Steps = []verdict.Step{{Do: verdict.Truncate, Revision: d.p.At.Revision}}
	result.Assumptions = append(result.Assumptions, verdict.Assumption{
		Premise: verdict.LaterParts, Of: r.ID, Revision: d.p.At.Revision, Until: r.Revision,
	})
	return c.ID, result, nil
}

func (d *decider) stretches(furthest evidence.Candidate) (all []Stretch) {
	field := d.accepted()
	if !d.isAccepted(furthest.ID) {
		field = append(field, furthest)
	}
	slices.SortStableFunc(field, func(a, b evidence.Candidate) int { return cmp.Compare(a.Start.Index, b.Start.Index) })
	for _, c := range field {
		if n := len(all); n == 0 || all[n-1].Last.Index < c.Start.Index {
			all = append(all, Stretch{First: c.Start, Last: c.End})
		} else if c.End.Index > all[n-1].Last.Index {
			all[n-1].Last = c.End
		}
	}
	replayed := all
	for _, r := range d.soundReplicas() {
		first := max(r.Compacted, 1)
		covered := slices.ContainsFunc(replayed, func(s Stretch) bool { return s.First.Revision <= first && r.Revision <= s.Last.Revision })
		if !covered {
			all = append(all, Stretch{First: verdict.Point{Revision: first}, Last: verdict.Point{Revision: r.Revision}, In: r.ID})
		}
	}
	return all
}
