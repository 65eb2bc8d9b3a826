package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// defeat is how a candidate lost to another. The edge has the winner as its A.
type defeat struct {
	grounds verdict.Grounds
	evidence.Edge
}

// vote settles each difference between two candidates. Only three things can (safety rule 11), and they are tried in
// this order. A checksum cannot: it shows only that a backup is true to the member that it came from.
func (d *decider) vote() {
	for _, rule := range []struct {
		grounds verdict.Grounds
		wins    func(field []evidence.Candidate, edge evidence.Edge) bool
	}{{verdict.ByReplay, d.winsByLog}, {verdict.ByTrust, d.winsByTrust}, {verdict.ByMajority, d.winsByQuorum}} {
		field := d.standing()
		for _, edge := range d.differences(field) {
			if _, lost := d.defeats[edge.B]; !lost && rule.wins(field, edge) {
				d.defeats[edge.B] = defeat{rule.grounds, edge}
				d.assumeDefeat(field, rule.grounds, edge)
			}
		}
	}
	for _, edge := range d.differences(d.standing()) {
		if d.isDeadlock(edge) {
			d.refuse(d.conflictOver(edge))
			d.deadlocks = append(d.deadlocks, edge, d.e.Edge(edge.B, edge.A))
		}
	}
}

// standing lists the candidates that show something and have not lost.
func (d *decider) standing() []evidence.Candidate {
	return d.candidates(func(c evidence.Candidate) bool {
		_, lost := d.defeats[c.ID]
		return !lost && d.fitness[c.ID] != void
	})
}

// differences lists, in both directions, the edges between candidates that differ.
func (d *decider) differences(field []evidence.Candidate) (edges []evidence.Edge) {
	for _, a := range field {
		for _, b := range field {
			if edge := d.e.Edge(a.ID, b.ID); edge.Differ {
				edges = append(edges, edge)
			}
		}
	}
	return edges
}

// winsByLog reports whether the log shows A to be right wherever the two differ. B must be wrong by its own fault, and
// the log must have a say on every row in which they differ: it wrote the row, or could have replaced or deleted it.
func (d *decider) winsByLog(_ []evidence.Candidate, edge evidence.Edge) bool {
	a, b := edge.OfA, edge.OfB
	switch {
	case d.fitness[edge.A] != exact || edge.How == evidence.Digests || a.Untouched+a.Rotten > 0:
		return false
	case edge.A.Base == verdict.Empty:
		return b.Unlogged == 0
	}
	return isOnlyRot(edge) || b.Untouched == 0 && d.contradicted(edge.B)
}

// isOnlyRot reports whether B differs from A in nothing but changed bytes, in rows that the log wrote.
func isOnlyRot(edge evidence.Edge) bool {
	b := edge.OfB
	return b.Rotten > 0 && b.Rotten == edge.OfA.Logged && b.Logged+b.Unlogged+edge.OfA.Unlogged == 0 && len(edge.Parts) == 0
}

func (d *decider) contradicted(id evidence.CandidateID) bool {
	_, convicted := d.convictions[id.Replica]
	return d.fitness[id] == flawed || d.fitness[id] == witness && (convicted || d.e.Replica(id.Replica).Audit.Contradicts())
}

func (d *decider) winsByTrust(_ []evidence.Candidate, edge evidence.Edge) bool {
	return d.trustIn(edge.A) > d.trustIn(edge.B)
}

// trustIn is 2 for a candidate that is the trusted source's db, 1 for one made from anything else in that source, or 0.
func (d *decider) trustIn(id evidence.CandidateID) int {
	c, _ := d.e.Candidate(id)
	db := mainDB(d.p.Trust)
	switch {
	case d.p.Trust == "":
		return 0
	case c.Meeting(db).Adopted, id == evidence.CandidateID{Replica: db, Base: verdict.AsIs}:
		return 2
	case id.Replica.Source == d.p.Trust:
		return 1
	}
	return 0
}

func (d *decider) winsByQuorum(field []evidence.Candidate, edge evidence.Edge) bool {
	quorum := max(2, etcd.Quorum(len(d.voters()))) // a lone voter is its own quorum, and still only one witness
	// Two copies of one member's dir can put it on both sides.
	return d.votes(field, edge.A, edge.B) >= quorum && d.votes(field, edge.B, edge.A) < quorum
}

// votes counts the voters whose dbs side with one candidate against another. A db from before the two parted agrees with
// both, and has no say. Backups and bare dbs have none either, since each is a copy of some member's.
func (d *decider) votes(field []evidence.Candidate, side, against evidence.CandidateID) (n int) {
	for _, member := range d.voters() {
		if slices.ContainsFunc(field, func(c evidence.Candidate) bool {
			with := d.e.Edge(c.ID, side)
			agrees := !with.Differ && (with.How != evidence.Digests || with.Shared > 0)
			return d.speaksFor(c, member) && agrees && d.e.Edge(c.ID, against).Differ
		}) {
			n++
		}
	}
	return n
}

// speaksFor reports whether a candidate rests on a member's own db.
func (d *decider) speaksFor(c evidence.Candidate, member etcd.ID) bool {
	return slices.ContainsFunc(d.e.Replicas, func(r evidence.Replica) bool {
		borrowed := c.ID == evidence.CandidateID{Replica: r.ID, Base: verdict.Filled}
		return r.ID.InMainDB() && d.memberOf(r.ID.Source) == member && holds(c, r.ID) && !borrowed
	})
}

// memberOf is the member whose data dir a source is, or 0.
func (d *decider) memberOf(source string) etcd.ID {
	if !d.logged(source) {
		return 0
	}
	return d.e.Source(source).Log.Member
}

// voters are those of the last committed membership.
func (d *decider) voters() []etcd.ID {
	if members, known := d.membersAt(d.Committed, d.Logs); known {
		return members.ConfState().Voters
	}
	return d.lead().Members.ConfState().Voters
}

func (d *decider) assumeDefeat(field []evidence.Candidate, grounds verdict.Grounds, edge evidence.Edge) {
	if grounds == verdict.ByReplay {
		return
	}
	loser, _ := d.e.Candidate(edge.B)
	a := verdict.Assumption{Premise: verdict.Trusted}
	if grounds == verdict.ByMajority {
		a = verdict.Assumption{Premise: verdict.Outvoted, Count: d.votes(field, edge.A, edge.B)}
	}
	if edge.B.Base == verdict.Empty {
		d.assume(a)
	}
	for _, r := range d.e.Replicas {
		if holds(loser, r.ID) {
			a.Of = r.ID
			d.assume(a)
		}
	}
}

// isDeadlock reports whether a difference that nothing settled leaves no result. One with a damaged db does not, since
// the damage may have caused it, and becomes a loss.
func (d *decider) isDeadlock(edge evidence.Edge) bool {
	return d.fitness[edge.A] == exact && d.fitness[edge.B] >= flawed
}

func (d *decider) conflictOver(edge evidence.Edge) verdict.Conflict {
	c := verdict.Conflict{
		Dispute: verdict.Differ, A: edge.A.Replica, B: edge.B.Replica, Parts: edge.Parts, Keys: edge.Keys,
		At: verdict.Point{Index: edge.FirstIndex, Revision: edge.FirstRevision},
	}
	switch {
	case edge.How == evidence.Digests:
		c.Dispute = verdict.DigestsDiffer
	case edge.A.Base == verdict.Empty || edge.A.Replica == edge.B.Replica:
		// A WAL that was deleted and begun again looks like this, and there the db is all that holds the older keys.
		c.Dispute, c.A, c.Count = verdict.Unexplained, edge.B.Replica, edge.OfB.Unlogged
	case edge.B.Base == verdict.Empty:
		c.Dispute, c.Count = verdict.Unexplained, edge.OfA.Unlogged
	}
	return c
}
