package decide

import (
	"cmp"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

const maxIndex = etcd.Index(math.MaxUint64)

// repairs works out, for each member's data dir, the state that could replace its db.
func (d *decider) repairs(whole verdict.Result, cluster etcd.Membership) (all []verdict.Repair) {
	for _, s := range d.e.Sources {
		if !s.DataDir {
			continue
		}
		if len(s.Members.Members) == 0 {
			s.Members = cluster
		}
		r := verdict.Repair{Source: s.Name, Result: whole}
		// A member with no peers has no one to replace its entries, and takes them all.
		r.Lone = isLone(s) && len(cluster.Members) == 1
		if !r.Lone && len(s.Members.Members) > 0 && d.logged(s.Name) {
			r.Result = d.earliestFor(s, whole)
		}
		if s.Log != nil && !d.logged(s.Name) {
			r.Losses = append(slices.Clip(r.Losses), verdict.Loss{Cause: verdict.Unjoined, Of: r.Replica, Other: mainDB(s.Name)})
		}
		d.placeInLog(s, &r)
		all = append(all, r)
	}
	return all
}

// isLone reports whether a member is, for certain, the only one of its cluster. A removal that is not known to be
// committed may yet be replaced.
func isLone(s evidence.Source) bool {
	if len(s.Members.Members) != 1 {
		return false
	}
	if s.Log == nil {
		return true
	}
	applied := s.Log.State.Commit
	if s.DB != nil {
		applied = max(applied, s.DB.Index)
	}
	alone := s.Log.Member == 0 || s.Log.Member == s.Members.Members[0].ID
	return alone && !slices.ContainsFunc(s.Eras, func(era etcd.Era) bool { return era.Last >= applied && len(era.Membership.Members) > 1 })
}

// earliestFor returns the earliest exact state that holds all that a member has applied or knows to be committed, or
// the whole result if there is none.
func (d *decider) earliestFor(s evidence.Source, whole verdict.Result) verdict.Result {
	least := max(s.Log.State.Commit, 1)
	db := d.e.Replica(mainDB(s.Name))
	if state := d.verdictOn(db).State; state != verdict.Misindexed && state != verdict.Diverged && state != verdict.Foreign {
		least = max(least, db.Index)
	}
	index := func(c evidence.Candidate) etcd.Index { return max(least, firstWholeState(c)) }
	able := slices.DeleteFunc(d.accepted(), func(c evidence.Candidate) bool {
		return index(c) > d.reach(c) || c.ID.Base == verdict.Reported
	})
	if len(able) == 0 {
		return whole
	}
	best := slices.MaxFunc(able, func(a, b evidence.Candidate) int {
		doubtsOf := func(c evidence.Candidate) int { return len(openDoubts(c, index(c))) }
		return cmp.Or(cmp.Compare(doubtsOf(b), doubtsOf(a)), cmp.Compare(index(b), index(a)), d.prefer(a, b, index(a)))
	})
	result := d.resultAt(best, index(best))
	if !d.continuesLog(best) {
		result.Losses = append(result.Losses, verdict.Loss{Cause: verdict.Unjoined, Of: result.Replica, Other: mainDB(s.Name)})
	}
	return result
}

// continuesLog reports whether a db from outside that is past the end of the logs is shown to have applied them. Rows in
// common with a member's db are not enough for that, since a history from before a restore has those too.
func (d *decider) continuesLog(c evidence.Candidate) bool {
	r := d.e.Replica(c.ID.Replica)
	past := r.PastCommit || r.Index > d.lastEntry()
	if !past || d.logged(r.ID.Source) || d.borneOut(c, func(other evidence.Replica) bool { return d.logged(other.ID.Source) }) {
		return true
	}
	rewound, _ := d.e.Candidate(evidence.CandidateID{Replica: r.ID, Base: verdict.Rewound})
	parts := rewound.Meeting(r.ID).Outcome == evidence.Differs || rewound.Meeting(r.ID).Outcome == evidence.OtherBytes
	return r.Audit.Tied && len(r.Audit.Rotten) == 0 && !parts
}

// firstWholeState is the first index at which a candidate is exact in more than its keys. Until a rewind has come back
// to its db, it has that db's compact revision, and leases that are only inferred.
func firstWholeState(c evidence.Candidate) etcd.Index {
	m := c.Meeting(c.ID.Replica)
	switch {
	case c.ID.Base != verdict.Rewound:
		return c.Start.Index
	case m.Outcome == "":
		return c.End.Index
	case m.Expected == 0 && m.Outcome != evidence.Elsewhere:
		return maxIndex // a gap kept it from coming back
	}
	return m.At.Index
}

// placeInLog says how a repair's result stands to the member's own log, and what a new log would need.
func (d *decider) placeInLog(s evidence.Source, r *verdict.Repair) {
	index := r.End.Index
	_, r.TermKnown = d.termAt(index, r.Replica)
	ownTerm, held := s.TermAt(index)
	r.InOwnLog = held && r.TermKnown && ownTerm == r.End.Term

	witnesses := d.Logs
	if d.e.Replica(r.Replica).PastCommit {
		witnesses = nil
	}
	members, _ := d.membersAt(index, slices.Concat(witnesses, []string{r.Replica.Source}))
	if members.HasPeerURLs() {
		r.Members = members
	}

	var end etcd.Index
	if s.Log != nil {
		end = s.Log.End.Index
	}
	if end > index && (r.InOwnLog || !held) {
		r.Tail = d.tailOf(s, etcd.Span{First: index + 1, Last: end})
	}
	keys := s.V2.InLog
	for _, name := range d.Logs {
		other := d.e.Source(name)
		if index > end && other.V2.LastWrite > end {
			keys = slices.Concat(keys, other.V2.InLog)
		}
		if index > end && other.Snapshot > end {
			keys = slices.Concat(keys, other.V2.InSnap)
		}
	}
	r.V2Keys = distinct(keys)
}

func (d *decider) tailOf(s evidence.Source, tail etcd.Span) verdict.Tail {
	missing := wal.Missing(s.Log.Runs, tail)
	if len(missing) == 0 {
		return verdict.OwnTail
	}
	// The merged log serves only if it ends as the member's own does.
	lead := d.lead()
	sharesEnd := s.Name == lead.Name || d.e.LogPair(lead.Name, s.Name).SharedThrough >= s.Log.LastWrite
	if !d.logged(s.Name) || !sharesEnd || differAt(s, lead, tail.Last) {
		return verdict.LostTail
	}
	for _, gap := range missing {
		filled := slices.ContainsFunc(d.Logs, func(name string) bool {
			return len(wal.Missing(d.e.Source(name).Log.Runs, gap)) == 0 && d.e.LogPair(s.Name, name).SharedThrough >= gap.Last
		})
		if !filled {
			return verdict.LostTail
		}
	}
	return verdict.MergedTail
}
