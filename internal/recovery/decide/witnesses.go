package decide

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// setAsideSeeds finds the backup that a restored cluster began with, where no whole db has its keys. It has the indices
// of the history before the restore, so it is foreign to the log, and yet is the state before entry 1.
//
// A purged log no longer shows the restore. The only sign of it is then a backup that has the cluster's keys, and that
// cannot be the state at its own index.
func (d *decider) setAsideSeeds() {
	log := d.lead().Log
	ofHistory := func(r evidence.Replica) bool { return !r.Damaged && (d.logged(r.ID.Source) || r.Audit.Tied) }
	if log == nil || log.Birth == evidence.BornEmpty || slices.ContainsFunc(d.e.Replicas, ofHistory) {
		return
	}
	var seeds []evidence.Replica
	for _, r := range d.e.Replicas {
		if _, out := d.foreign[r.ID]; out || r.Damaged || r.Reported != nil {
			continue
		}
		c, _ := d.e.Candidate(evidence.CandidateID{Replica: r.ID, Base: verdict.AsIs})
		shown := d.linkOf(c) != unlinked && !hasParted(r.Lineage) && d.overlapWith(r.ID).Overtaken == 0
		misfit := d.whyForeign(r) != nil
		isSeed := misfit && shown
		if showsRestore := log.Birth == evidence.Restored && log.First() == 1; showsRestore {
			isSeed = (misfit || !d.joined(c)) && (shown || r.ID.Source == d.p.Trust)
		}
		if isSeed {
			seeds = append(seeds, r)
		}
	}
	slices.SortStableFunc(seeds, func(a, b evidence.Replica) int {
		return cmp.Or(compareBool(b.ID.Source == d.p.Trust, a.ID.Source == d.p.Trust), cmp.Compare(b.Revision, a.Revision))
	})
	for i, r := range seeds {
		d.foreign[r.ID] = verdict.BeforeRestore
		if i == 0 {
			d.seed = r.ID
		} else {
			d.assume(verdict.Assumption{Premise: verdict.Ancestor, Of: r.ID})
		}
	}
}

// seedID names the seed's candidate, or is zero if there is no seed.
func (d *decider) seedID() (id evidence.CandidateID) {
	if d.seed != id.Replica {
		id = evidence.CandidateID{Replica: d.seed, Base: verdict.Seed}
	}
	return id
}

// wantOnward asks for a candidate to be carried on key by key, once the whole state that it draws on is measured.
func (d *decider) wantOnward(c evidence.Candidate) *evidence.Want {
	witnesses := evidence.Witnesses{Whole: d.wholeFor(c)}
	whole, measured := d.e.Candidate(witnesses.Whole)
	if !measured && witnesses.Whole.Base == verdict.Seed {
		return &evidence.Want{ID: witnesses.Whole}
	}
	if c.ID.Base == verdict.Salvaged {
		witnesses.Damaged = []verdict.ReplicaID{c.ID.Replica}
	}
	for _, r := range d.fallbacks() {
		partial, _ := d.e.Candidate(evidence.CandidateID{Replica: r.ID, Base: verdict.Partial})
		ofHistory := r.Damaged && !r.PastCommit && d.linkOf(partial) != unlinked
		if ofHistory && r.ID != c.ID.Replica && (!measured || d.mayHoldMore(r.Replica, whole)) {
			witnesses.Damaged = append(witnesses.Damaged, r.ID)
		}
	}
	return &evidence.Want{ID: c.ID, Onward: &witnesses}
}

// wholeFor names the whole state on which a candidate is carried on, or is zero if there is none.
func (d *decider) wholeFor(c evidence.Candidate) evidence.CandidateID {
	if c.ID.Base == verdict.Nothing {
		return evidence.CandidateID{}
	}
	if c.ID.Base != verdict.Salvaged {
		return c.ID
	}
	best, found := d.furthest()
	trustsAnother := d.p.Trust != "" && d.p.Trust != best.ID.Replica.Source
	if !found || trustsAnother && d.linkOf(best) == unlinked {
		return d.seedID()
	}
	return best.ID
}

// byKeyLosses is what a rebuild key by key through an index may lack, and what it rests on.
func (d *decider) byKeyLosses(c evidence.Candidate, index etcd.Index) (losses []verdict.Loss, assumptions []verdict.Assumption) {
	for _, gap := range c.Onward.Gaps {
		loss := verdict.Loss{Cause: verdict.Gap, Span: gap}
		if gap.First == c.End.Index+1 && d.isAccepted(c.ID) {
			loss.At = c.End
		}
		if gap.First <= index {
			losses = append(losses, loss)
		}
	}
	states := []evidence.Candidate{c}
	if whole, found := d.e.Candidate(d.wholeFor(c)); found && whole.ID != c.ID {
		states = append(states, whole)
	}
	for _, state := range states {
		r := d.e.Replica(state.ID.Replica)
		switch link := d.linkOf(state); {
		case state.ID.Base == verdict.Seed:
			losses = append(losses, verdict.Loss{Cause: verdict.Seeded, Of: r.ID})
		case link == byRows, state.ID == c.ID && len(d.Logs) == 0:
		case state.ID == c.ID && state.End.Index > state.Start.Index && !d.joined(c): // baseLosses has named it
		case link == byLineage:
			assumptions = append(assumptions, verdict.Assumption{
				Premise: verdict.SameLineage, Of: r.ID, Count: max(r.Lineage.SameUID, r.Lineage.SameRevision),
			})
		default:
			losses = append(losses, verdict.Loss{Cause: verdict.Unjoined, Of: r.ID, Other: mainDB(cmp.Or(d.lead().Name, c.ID.Replica.Source))})
		}
	}
	return losses, assumptions
}
