package decide

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// verdicts gives one for each replica, and for the db of each source that is of another history.
func (d *decider) verdicts() (all []verdict.Verdict) {
	for _, s := range d.e.Sources {
		if era, stranger := d.strangers[s.Name]; stranger && s.DB != nil {
			all = append(all, verdict.Verdict{
				Source: s.Name, File: verdict.MainDB, Index: s.DB.Index, Revision: s.DB.Revision, State: verdict.Foreign, Era: era,
			})
		}
	}
	for _, r := range d.e.Replicas {
		if _, stranger := d.strangers[r.ID.Source]; !stranger {
			all = append(all, d.verdictOn(r))
		}
	}
	return all
}

// verdictOn reads a replica's verdict off the steps' conclusions. The first case that applies decides.
func (d *decider) verdictOn(r evidence.Replica) verdict.Verdict {
	v := verdict.Verdict{Source: r.ID.Source, File: r.ID.File, Index: r.Index, Revision: r.Revision, CheckedFrom: r.Audit.CheckedFrom}
	if r.Reported != nil {
		v = *r.Reported
	}
	era, foreign := d.foreign[r.ID]
	conviction, convicted := d.convictions[r.ID]
	defeat, defeated := d.defeatOf(r.ID)
	dispute, disputed := d.disputeOf(r.ID)
	confirmation, confirmed := d.confirmationOf(r.ID)
	switch {
	case foreign:
		v.State, v.Era = verdict.Foreign, era
	case r.Damaged:
		v.State = verdict.Damaged
	case v.State.Wrong():
	case convicted && d.isAccepted(conviction.by) && !d.isDisputed(conviction.by):
		d.describeConviction(&v, r, conviction, defeat)
	case defeated:
		d.describeDefeat(&v, r, defeat)
	case len(r.Audit.Rotten) > 0:
		v.State, v.Grounds = verdict.Corrupt, d.groundsOfRot(r)
		describeFlaws(&v, r.Audit)
	case disputed:
		v.State = verdict.Disputed
		describeEdge(&v, dispute)
	case r.Reported != nil:
	case confirmed:
		v.State, v.Expected = verdict.Verified, r.Revision
		if confirmation.Base == verdict.Empty {
			v.CheckedFrom = 1
		}
	case d.isFlawed(r.ID) && r.Audit.AheadOfIndex:
		v.State, v.Grounds = verdict.Misindexed, verdict.ByReplay
	case d.isFlawed(r.ID) && r.Audit.Contradicts():
		v.State, v.Grounds = verdict.Diverged, verdict.ByReplay
		describeFlaws(&v, r.Audit)
	default:
		v.State = verdict.Unverified
	}
	// Replicas are compared once their rotten rows are set right, so a difference in other buckets does not name those.
	differsBesideKeys := v.State == verdict.Diverged && len(v.Keys) == 0 && len(v.Parts) > 0
	if differsBesideKeys && len(r.Audit.Rotten) > 0 {
		describeFlaws(&v, r.Audit)
	}
	return v
}

// groundsOfRot is replay if the log or another db shows any of a replica's rows to have rotted.
func (d *decider) groundsOfRot(r evidence.Replica) verdict.Grounds {
	borneOut := func(c evidence.Candidate) bool { return holds(c, r.ID) && d.borneOut(c, needsNoGuess) }
	if len(guessedKeys(r)) < len(r.Audit.Rotten) || slices.ContainsFunc(d.accepted(), borneOut) {
		return verdict.ByReplay
	}
	return verdict.ByLikeness
}

func (d *decider) isFlawed(id verdict.ReplicaID) bool {
	asIs := evidence.CandidateID{Replica: id, Base: verdict.AsIs}
	return d.fitness[asIs] == flawed && !d.isAccepted(asIs)
}

// asItIs reports whether a candidate holds a replica as it is, and not only what a rewind kept of it.
func asItIs(c evidence.Candidate, id verdict.ReplicaID) bool {
	return c.ID.Replica == id && c.ID.Base != verdict.Rewound || c.Meeting(id).Adopted
}

// defeatOf returns how the candidate that holds a replica lost, if it did. A db from before the entry at which the loser
// went wrong is not at fault.
func (d *decider) defeatOf(id verdict.ReplicaID) (defeat, bool) {
	for _, c := range d.e.Candidates {
		lost, defeated := d.defeats[c.ID]
		winner, _ := d.e.Candidate(lost.A)
		if defeated && asItIs(c, id) && winner.Meeting(id).Outcome != evidence.Equal {
			return lost, true
		}
	}
	return defeat{}, false
}

// disputeOf returns an edge to the candidate that holds a replica, on which nothing decided.
func (d *decider) disputeOf(id verdict.ReplicaID) (evidence.Edge, bool) {
	for _, edge := range d.deadlocks {
		if c, _ := d.e.Candidate(edge.B); asItIs(c, id) {
			return edge, true
		}
	}
	return evidence.Edge{}, false
}

func (d *decider) isDisputed(id evidence.CandidateID) bool {
	return slices.ContainsFunc(d.deadlocks, func(edge evidence.Edge) bool {
		// A rewind is in dispute with its own db, or the empty store with any, only over rows that the log does not explain.
		return edge.A == id && (id.Base == verdict.Empty || edge.B.Replica == id.Replica)
	})
}

// confirmationOf returns an accepted candidate whose replay led to a replica: the empty store's if that did.
func (d *decider) confirmationOf(id verdict.ReplicaID) (by evidence.CandidateID, confirmed bool) {
	for _, c := range d.accepted() {
		if c.Meeting(id).Outcome == evidence.Equal && (!confirmed || c.ID.Base == verdict.Empty) {
			by, confirmed = c.ID, true
		}
	}
	return by, confirmed
}

func (d *decider) describeConviction(v *verdict.Verdict, r evidence.Replica, c conviction, lost defeat) {
	v.State, v.Grounds, v.Expected = verdict.Diverged, verdict.ByReplay, c.Expected
	describeDifference(v, c.Difference)
	switch {
	case c.Outcome == evidence.Elsewhere:
		v.State = verdict.Misindexed
	case c.Outcome == evidence.OtherBytes:
		v.State = verdict.Corrupt
	case len(lost.Keys) > 0 && d.e.Source(r.ID.Source).DataDir:
		v.Keys = lost.Keys // as the member would serve them, once it had applied the whole log
	}
}

func (d *decider) describeDefeat(v *verdict.Verdict, r evidence.Replica, lost defeat) {
	v.State, v.Grounds = verdict.Diverged, lost.grounds
	winner, _ := d.e.Candidate(lost.A)
	m := winner.Meeting(r.ID)
	describeEdge(v, lost.Edge)
	if m.Outcome != "" {
		v.Expected, v.FirstRevision, v.FirstIndex, v.Entry = m.Expected, m.FirstRevision, m.FirstIndex, m.Entry
	} else if missing := r.Audit.Missing; len(missing) > 0 && v.FirstIndex == 0 {
		v.FirstIndex, v.Entry = missing[0].Index, missing[0].Entry
	}
	switch {
	case lost.grounds != verdict.ByReplay:
	case isOnlyRot(lost.Edge):
		v.State = verdict.Corrupt
	case r.Audit.AheadOfIndex:
		v.State = verdict.Misindexed
	}
}

func describeEdge(v *verdict.Verdict, edge evidence.Edge) {
	if edge.How != evidence.Digests {
		describeDifference(v, edge.Difference)
		return
	}
	v.Parts = edge.Parts
	if edge.FirstIndex != 0 {
		v.Index, v.Revision, v.Expected = edge.FirstIndex, edge.OfB.Revision, edge.OfA.Revision
	}
}

func describeDifference(v *verdict.Verdict, diff evidence.Difference) {
	v.FirstRevision, v.FirstIndex, v.Entry, v.Keys, v.Parts = diff.FirstRevision, diff.FirstIndex, diff.Entry, diff.Keys, diff.Parts
}

func describeFlaws(v *verdict.Verdict, a evidence.Audit) {
	v.Keys = flawedKeys(a)
	for _, flaws := range [][]evidence.Contradiction{a.Unlogged, a.Missing, a.Rotten} {
		if len(flaws) > 0 {
			v.FirstRevision = cmp.Or(flaws[0].Revision, v.FirstRevision)
			v.FirstIndex, v.Entry = flaws[0].Index, flaws[0].Entry
		}
	}
}

func flawedKeys(a evidence.Audit) (keys []verdict.KeyDiff) {
	var names []string
	for _, flaw := range slices.Concat(a.Rotten, a.Unlogged, a.Missing) {
		names = append(names, flaw.Key)
	}
	for _, name := range distinct(names) {
		keys = append(keys, verdict.KeyDiff{Key: name, State: verdict.Changed})
	}
	return keys
}
