package decide

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// conclude chooses the result from the candidates that are left.
func (d *decider) conclude() (out Decision) {
	c, want, found := d.choose()
	if want == nil && found && c.Onward == nil && d.needsOnward(c) {
		want = d.wantOnward(c)
	}
	out.Want, out.Nothing = want, !found
	if want != nil || !found {
		return out
	}
	out.Chosen, out.Logs, out.LeftOut = c.ID, d.Logs, d.LeftOut
	out.Result = d.wholeResult(c)
	out.Members, out.Ranking = d.latestMembers(out.Result), d.ranking(out.Result)
	out.Repairs = d.repairs(out.Result, out.Members)
	out.ClusterLosses = slices.Concat(d.clusterLosses, d.fewLogs(), d.v2Loss())
	if d.p.At != (verdict.Point{}) {
		// What came after the point is given up, so it does not matter whether all of that is at hand.
		out.ClusterLosses = slices.Concat(d.clusterLosses, d.v2Loss())
		out.Chosen, out.Result, out.Reachable = d.resultAtPoint(c)
	}
	for _, l := range out.Losses {
		if l.Cause == verdict.Unjoined && d.p.Trust == "" {
			d.refuse(verdict.Conflict{Dispute: verdict.NoLink, A: l.Of, B: l.Other})
		}
	}
	for _, c := range d.accepted() {
		out.Exact = append(out.Exact, c.ID)
	}
	return out
}

// accepted lists the candidates that are taken as states of the history.
func (d *decider) accepted() []evidence.Candidate {
	return d.candidates(func(c evidence.Candidate) bool { return d.isAccepted(c.ID) })
}

func (d *decider) isAccepted(id evidence.CandidateID) bool {
	if _, lost := d.defeats[id]; lost {
		return false
	}
	if c, _ := d.e.Candidate(id); id.Base == verdict.Filled && c.Donor != (evidence.CandidateID{}) {
		edge := d.e.Edge(c.Donor, id)
		return d.fitness[id] == exact && d.isAccepted(c.Donor) && edge.Shared > 0 && !edge.Differ
	}
	return d.fitness[id] == exact || d.fitness[id] == flawed && d.wonByTrust(id)
}

func (d *decider) wonByTrust(id evidence.CandidateID) bool {
	return d.trustIn(id) == 2 && slices.ContainsFunc(d.e.Candidates, func(c evidence.Candidate) bool {
		return d.defeats[c.ID].grounds == verdict.ByTrust && d.fitness[c.ID] == exact && d.e.Edge(id, c.ID).Differ
	})
}

// committed is the index through which the history is known to be committed. A db has applied only committed entries,
// so its index counts too, where the commit index on disk lags.
func (d *decider) committed() etcd.Index {
	index := d.Committed
	for _, c := range d.accepted() {
		if !d.pastCommit(c) {
			index = max(index, d.derive(c, c.End.Index).Start.Index)
		}
	}
	return index
}

func (d *decider) pastCommit(c evidence.Candidate) bool {
	return c.ID.Base != verdict.Seed && d.e.Replica(c.ID.Replica).PastCommit
}

// reach is how far a candidate can be believed. A db that is past the commit index, and that the log's tail is not shown
// to lead to, may have replaced that tail.
func (d *decider) reach(c evidence.Candidate) etcd.Index {
	if !d.pastCommit(c) && slices.ContainsFunc(d.accepted(), d.pastCommit) {
		return min(c.End.Index, d.committed())
	}
	return c.End.Index
}

// furthest returns the accepted candidate that reaches furthest. One that was measured elsewhere cannot be built on, and
// is taken only if all are like that.
func (d *decider) furthest() (best evidence.Candidate, found bool) {
	field := d.accepted()
	isReported := func(c evidence.Candidate) bool { return c.ID.Base == verdict.Reported }
	if slices.ContainsFunc(d.e.Candidates, func(c evidence.Candidate) bool { return !isReported(c) }) {
		field = slices.DeleteFunc(field, isReported)
	}
	if len(field) == 0 {
		return best, false
	}
	return slices.MaxFunc(field, func(a, b evidence.Candidate) int {
		if isReported(a) {
			return cmp.Or(d.reportedEnd(a).Compare(d.reportedEnd(b)), cmp.Compare(len(b.Lacks)+b.Faults, len(a.Lacks)+a.Faults))
		}
		return cmp.Or(cmp.Compare(d.reach(a), d.reach(b)), d.prefer(a, b, d.reach(a)))
	}), true
}

func (d *decider) reportedEnd(c evidence.Candidate) wal.Position {
	term, _ := d.e.Source(c.ID.Replica.Source).TermAt(c.End.Index)
	return wal.Position{Term: term, Index: c.End.Index}
}

// prefer orders two candidates that give the same state at an index: by fewer doubts, then by less to replay, and then
// by more that replay has checked.
func (d *decider) prefer(a, b evidence.Candidate, index etcd.Index) int {
	return cmp.Or(
		cmp.Compare(len(openDoubts(b, index)), len(openDoubts(a, index))),
		cmp.Compare(d.derive(a, index).Start.Index, d.derive(b, index).Start.Index),
		cmp.Compare(b.Start.Index, a.Start.Index),
	)
}

// choose returns the furthest accepted candidate. Where a db that is damaged or wrong holds more, it falls back on that.
func (d *decider) choose() (c evidence.Candidate, want *evidence.Want, found bool) {
	best, found := d.furthest()
	for _, r := range d.fallbacks() {
		if found && (!d.mayHoldMore(r.Replica, best) || d.distrusted(r, best)) {
			continue
		}
		c, measured := d.e.Candidate(r.candidate)
		switch start := d.derive(c, c.End.Index).Start; {
		case !measured:
			return c, &evidence.Want{ID: r.candidate}, true
		case start.Index == 0: // nothing could be salvaged
		case !found, start.Revision > best.End.Revision, start.Revision == best.End.Revision && d.needsOnward(best) && r.Damaged:
			return c, nil, true
		}
	}
	if found || d.lastEntry() == 0 {
		return best, nil, found
	}
	id := cmp.Or(d.seedID(), evidence.CandidateID{Base: verdict.Nothing})
	if c, measured := d.e.Candidate(id); measured {
		return c, nil, true
	}
	return c, &evidence.Want{ID: id}, true
}

// fallback is a db that is damaged or wrong, with the candidate that goes on from it.
type fallback struct {
	evidence.Replica
	candidate evidence.CandidateID
}

// fallbacks lists the dbs that are damaged or that the log shows to be wrong, latest first. A replay that ends before a
// db's index can show that, and yet lack all that the db has gained since. Of two at one index, one that is only damaged
// is the better. One that lost to --trust or to a quorum is not listed.
func (d *decider) fallbacks() []fallback {
	var damaged, wrong []fallback
	for _, c := range d.e.Candidates {
		switch way, lost := d.derive(c, c.End.Index), d.defeats[c.ID].grounds; {
		case lost == verdict.ByTrust || lost == verdict.ByMajority:
		case d.fitness[c.ID] == witness:
			damaged = append(damaged, fallback{d.e.Replica(c.ID.Replica), evidence.CandidateID{Replica: c.ID.Replica, Base: verdict.Salvaged}})
		case way.Base == verdict.AsIs && d.shownWrong(c.ID):
			wrong = append(wrong, fallback{d.e.Replica(way.Replica), c.ID})
		}
	}
	all := slices.Concat(damaged, wrong)
	slices.SortStableFunc(all, func(a, b fallback) int { return cmp.Compare(b.Index, a.Index) })
	return all
}

// distrusted reports whether a db that is wrong differs from the trusted source. All that it has gained since may then
// be another history's.
func (d *decider) distrusted(r fallback, best evidence.Candidate) bool {
	return !r.Damaged && d.trustIn(best.ID) > d.trustIn(r.candidate) && d.e.Edge(best.ID, r.candidate).Differ
}

// shownWrong reports whether a candidate is whole, and the log contradicts it or it has lost to another.
func (d *decider) shownWrong(id evidence.CandidateID) bool {
	return d.fitness[id] >= flawed && !d.isAccepted(id)
}

// mayHoldMore reports whether a db has to be looked into before a candidate is taken for the latest state. Only its
// index can show that it has not come further. One that has lost that may have any row on a loose page.
func (d *decider) mayHoldMore(r evidence.Replica, best evidence.Candidate) bool {
	if r.Index == 0 || r.Index > d.reach(best) {
		return true
	}
	return r.Audit.AheadOfIndex && (d.needsOnward(best) || r.LastRow > best.End.Revision)
}

// lastEntry is the index of the merged log's last entry, or 0.
func (d *decider) lastEntry() etcd.Index {
	for _, name := range d.Logs {
		if runs := d.e.Source(name).Log.Runs; len(runs) > 0 {
			return runs[len(runs)-1].Last
		}
	}
	return 0
}

func (d *decider) needsOnward(c evidence.Candidate) bool {
	if !votable(c) { // nothing has been replayed on it
		return true
	}
	return c.ID.Base != verdict.Reported && !d.pastCommit(c) && c.End.Index < d.lastEntry()
}
