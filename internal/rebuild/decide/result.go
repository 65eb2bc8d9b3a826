package decide

import (
	"cmp"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

const maxIndex = etcd.Index(math.MaxUint64)

// conclude chooses the result from the candidates that are left.
func (d *decider) conclude() (out Decision) {
	c, want, found := d.choose()
	if want == nil && found && c.Onward == nil && d.needsOnward(c) {
		want = &evidence.Want{ID: c.ID, Onward: true}
	}
	if out.Want, out.Nothing = want, !found; want != nil || !found {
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
	if slices.ContainsFunc(out.Losses, func(l verdict.Loss) bool { return l.Cause == verdict.Unjoined }) && d.p.Trust == "" {
		d.refuse(verdict.Conflict{Dispute: verdict.NoLink, A: out.Replica, B: mainDB(d.lead().Name)})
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
	if c, _ := d.e.Candidate(id); id.Base == verdict.Filled {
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

func (d *decider) pastCommit(c evidence.Candidate) bool { return d.e.Replica(c.ID.Replica).PastCommit }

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
		if found && !d.mayHoldMore(r, best) {
			continue
		}
		id := evidence.CandidateID{Replica: r.ID, Base: verdict.AsIs}
		if r.Damaged {
			id.Base = verdict.Salvaged
		}
		c, measured := d.e.Candidate(id)
		switch {
		case !measured && found:
			return c, &evidence.Want{ID: id, Donor: &best.ID}, true
		case !measured:
			return c, &evidence.Want{ID: id}, true
		case c.Start.Index == 0: // nothing could be salvaged
		case !found, c.Start.Revision > best.End.Revision, c.Start.Revision == best.End.Revision && d.needsOnward(best) && r.Damaged:
			return c, nil, true
		}
	}
	if found || d.lastEntry() == 0 {
		return best, nil, found
	}
	id := evidence.CandidateID{Base: verdict.Nothing}
	if c, measured := d.e.Candidate(id); measured {
		return c, nil, true
	}
	return c, &evidence.Want{ID: id}, true
}

// fallbacks lists the dbs that are damaged or that the log contradicts, latest first. Of two at one index, one that is
// only damaged is the better. One that lost to --trust or to a quorum is not listed.
func (d *decider) fallbacks() (replicas []evidence.Replica) {
	for _, damagedOnly := range []bool{true, false} {
		for _, c := range d.e.Candidates {
			r, lost := d.e.Replica(c.ID.Replica), d.defeats[c.ID].grounds
			usable := d.fitness[c.ID] == witness || d.fitness[c.ID] == flawed && c.ID.Base == verdict.AsIs && !d.isAccepted(c.ID)
			if usable && r.Damaged == damagedOnly && lost != verdict.ByTrust && lost != verdict.ByMajority {
				replicas = append(replicas, r)
			}
		}
	}
	slices.SortStableFunc(replicas, func(a, b evidence.Replica) int { return cmp.Compare(b.Index, a.Index) })
	return replicas
}

func (d *decider) mayHoldMore(r evidence.Replica, best evidence.Candidate) bool {
	indexLost := r.Index == 0
	return r.Index > d.reach(best) || (indexLost || r.Audit.AheadOfIndex) && (d.needsOnward(best) || r.LastRow > best.End.Revision)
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
	if c.ID.Base == verdict.Reported || d.pastCommit(c) {
		return false
	}
	return c.ID.Base == verdict.Salvaged || c.End.Index < d.lastEntry()
}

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
	r.Losses = slices.Concat(d.losses, d.baseLosses(c, r.Derivation), d.replayLosses(c, index))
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
		r.Losses = append(r.Losses, verdict.Loss{Cause: verdict.Rewritten, Keys: c.Onward.Rewritten})
	}
	losses, assumptions := d.endOfLog(c, end)
	r.Losses, r.Assumptions = slices.Concat(r.Losses, losses, d.dbsAhead(end)), append(r.Assumptions, assumptions...)
	return r
}

// termAt returns the term of the entry at an index of the history that leads through a replica. Where no source shows
// it, it reports false, and returns the least that it can be.
func (d *decider) termAt(index etcd.Index, through verdict.ReplicaID) (term uint64, known bool) {
	r := d.e.Replica(through)
	if r.PastCommit && r.Index <= index {
		return max(r.Term, d.lead().Log.End.Term), r.Term != 0
	}
	below, above := uint64(1), uint64(0)
	for i, name := range d.Logs {
		s := d.e.Source(name)
		for _, t := range s.Terms {
			if i > 0 { // past its commit index, it may be a deposed leader's
				t.Last = min(t.Last, max(s.Log.State.Commit, d.e.LogPair(d.Logs[0], name).SharedThrough))
			}
			switch {
			case t.Len() == 0:
			case t.Last < index:
				below = max(below, t.Term)
			case t.First > index && (above == 0 || t.Term < above):
				above = t.Term
			case t.First <= index:
				return t.Term, true
			}
		}
	}
	if r.Index == index && r.Term != 0 {
		return r.Term, true
	}
	for _, t := range d.e.Source(through.Source).Terms {
		if t.Last <= index && !d.logged(through.Source) {
			below = max(below, t.Term)
		}
	}
	return below, below == above
}

// membersAt returns raft's view at an index, from the first of some sources that proves it.
func (d *decider) membersAt(index etcd.Index, sources []string) (etcd.Membership, bool) {
	for _, name := range sources {
		s := d.e.Source(name)
		uncommitted := s.Log != nil && name != d.lead().Name && index > s.Log.State.Commit && differAt(s, d.lead(), index)
		if members, known := s.Eras.At(index); known && !uncommitted {
			return members, true
		}
	}
	return etcd.Membership{}, false
}

// latestMembers is the membership as the sources last knew it.
func (d *decider) latestMembers(r verdict.Result) etcd.Membership {
	lead, base := d.lead(), d.e.Source(r.Replica.Source)
	ledByLog := lead.Log != nil && lead.Log.End.Index >= r.End.Index && !d.e.Replica(r.Replica).PastCommit
	if ledByLog && len(lead.Members.Members) > 0 {
		return lead.Members
	}
	if members, known := base.Eras.At(r.End.Index); known {
		return members
	}
	if len(base.Members.Members) > 0 {
		return base.Members
	}
	return lead.Members
}
