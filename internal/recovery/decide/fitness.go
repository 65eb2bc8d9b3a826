package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// fitness is what a candidate is good for, before it is held against the others.
type fitness int

const (
	// void candidates show nothing.
	void fitness = iota
	// witness candidates are what is left of a damaged db. They can contradict another, and cannot be built on.
	witness
	// flawed candidates are built on a db that the log contradicts.
	flawed
	// exact candidates are states of the history, unless another source shows a fault that is older than the log.
	exact
)

// conviction is a meeting that shows a replica to be wrong.
type conviction struct {
	by evidence.CandidateID
	evidence.Meeting
}

// judgeFitness settles what the log alone can. Two kinds of replay rest on nothing but the log, and so speak first: one
// from the empty store, and one from a db's own past.
func (d *decider) judgeFitness() {
	for _, c := range d.e.Candidates {
		if votable(c) && !d.isForeign(c) && !d.yieldsToDB(c) {
			d.fitness[c.ID] = d.fitnessAlone(c)
		}
	}
	for _, c := range d.withFitness(exact) {
		for _, m := range c.Meetings {
			own := c.ID.Base == verdict.Empty || m.Replica == c.ID.Replica
			if own && m.Outcome != evidence.Equal && m.Outcome != evidence.Consistent {
				d.convict(c, m)
			}
		}
	}
	// Any other replay may be wrong by the fault of its base. That cannot give it other bytes in a row that an entry
	// spells out. Nor can it give it a db's very keys at another index, unless the base's own index is what is wrong.
	for _, c := range d.withFitness(exact) {
		for _, m := range c.Meetings {
			if m.Outcome == evidence.OtherBytes || m.Outcome == evidence.Elsewhere && d.placedForCertain(c) {
				d.convict(c, m)
			}
		}
	}
}

// placedForCertain reports whether the log bears out the index at which a candidate starts.
func (d *decider) placedForCertain(c evidence.Candidate) bool {
	if c.ID.Base == verdict.Rewound {
		return c.Anchor == evidence.Certain
	}
	return c.ID.Base == verdict.Empty || d.e.Replica(c.ID.Replica).Audit.Pinned
}

func (d *decider) withFitness(f fitness) []evidence.Candidate {
	return d.candidates(func(c evidence.Candidate) bool { return d.fitness[c.ID] == f })
}

func (d *decider) convict(by evidence.Candidate, m evidence.Meeting) {
	if _, already := d.convictions[m.Replica]; !already {
		d.convictions[m.Replica] = conviction{by.ID, m}
	}
	if id := (evidence.CandidateID{Replica: m.Replica, Base: verdict.AsIs}); d.fitness[id] == exact {
		d.fitness[id] = flawed
	}
}

func (d *decider) fitnessAlone(c evidence.Candidate) fitness {
	r := d.e.Replica(c.ID.Replica)
	switch {
	case c.ID.Base == verdict.Partial:
		return witness
	case c.ID.Base == verdict.Rewound && !rewindHolds(c, r):
		return void
	case c.ID.Base == verdict.AsIs && r.Audit.Contradicts(), c.ID.Base != verdict.Empty && d.inheritsFlaw(c):
		return flawed
	}
	return exact
}

// rewindHolds reports whether the replay from a rewound db can be believed. If it does not lead back to the db, the
// fault may be the rewind's, unless the anchor is certain and the difference owes nothing to what had to be inferred.
func rewindHolds(c evidence.Candidate, r evidence.Replica) bool {
	switch m := c.Meeting(r.ID); m.Outcome {
	case evidence.Equal, evidence.Consistent, evidence.OtherBytes, evidence.Elsewhere:
		return true
	default:
		return c.Anchor == evidence.Certain && (r.Audit.Contradicts() || m.Outcome == evidence.Differs && !m.Inferred)
	}
}

// inheritsFlaw reports whether a candidate leads to a db that the log contradicts, on a point from before its own base.
func (d *decider) inheritsFlaw(c evidence.Candidate) bool {
	return slices.ContainsFunc(c.Meetings, func(m evidence.Meeting) bool {
		a := d.e.Replica(m.Replica).Audit
		lacksOldWrite := len(a.Missing) > 0 && a.Missing[0].Index <= c.Start.Index
		hasOldStray := len(a.Unlogged) > 0 && a.Unlogged[0].Revision <= c.Start.Revision
		return m.Outcome == evidence.Equal && (lacksOldWrite || hasOldStray)
	})
}

// yieldsToDB reports whether a replay differs from a sound db after an entry that the etcd which wrote that db may have
// applied otherwise. Clients were answered by the db, so it stands.
func (d *decider) yieldsToDB(c evidence.Candidate) bool {
	for _, m := range c.Meetings {
		r := d.e.Replica(m.Replica)
		_, foreign := d.foreign[r.ID]
		sound := !foreign && !r.Audit.Contradicts() && (d.logged(r.ID.Source) || r.Audit.Tied)
		sameWrites := m.Outcome == evidence.Equal || m.Outcome == evidence.Consistent || m.Outcome == evidence.OtherBytes
		if !sound || m.BaseClash || sameWrites {
			continue
		}
		for _, doubt := range openDoubts(c, max(m.At.Index, r.Index)) {
			if m.FirstIndex == 0 || doubt.Index <= m.FirstIndex {
				d.assume(verdict.Assumption{Premise: verdict.DBStands, Of: r.ID, Index: doubt.Index, Quirk: doubt.Why})
				return true
			}
		}
	}
	return false
}

// openDoubts lists a candidate's doubts up to an index that no later db has settled by being equal to it.
func openDoubts(c evidence.Candidate, through etcd.Index) []evidence.Doubt {
	return slices.DeleteFunc(slices.Clone(c.Doubts), func(doubt evidence.Doubt) bool {
		return doubt.Index > through || slices.ContainsFunc(c.Meetings, func(m evidence.Meeting) bool {
			return m.Outcome == evidence.Equal && m.At.Index >= doubt.Index
		})
	})
}
