// Package decide is the engine's second stage, and the only place where one source is believed over another. It is pure:
// it reads nothing but Evidence, and sorts that first, so that the order of the sources cannot matter.
//
// It works in five steps, each in a file of its own:
//
//  1. history.go tells which logs are one history.
//  2. foreign.go sets aside the dbs that are not of that history.
//  3. fitness.go tells the exact candidates from those that the log contradicts.
//  4. vote.go settles each difference between them: by the log, by --trust, or by a quorum of the voters.
//  5. result.go takes the one that reaches furthest, and losses.go and quorum.go say what it may lack. If it is not
//     exact to the end of the log, witnesses.go says what a rebuild key by key may draw on.
//
// The other files read their conclusions off those steps.
package decide

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// Policy is what the operator has asked for.
type Policy struct {
	// Trust names the source that is right where nothing proves which is.
	Trust string
	// At is the revision or the index at which to stop. The zero value is the end of the log.
	At verdict.Point
	// PutBack asks for the writes that etcd has cut from a log. Without it the result is what the member would serve.
	PutBack bool
}

// Decision is the conclusions, and what the other stages need to act on them.
type Decision struct {
	verdict.Decision
	// Want is a measurement that must be added to the evidence first. If it is set, nothing else is.
	Want *evidence.Want
	// Nothing is set if no source holds any data.
	Nothing bool
	// Reachable is set if the point that was asked for cannot be reached, and lists those that can.
	Reachable *Reachable
	// Chosen is the candidate that the result is on. Exact lists all that are accepted as states of the history.
	Chosen evidence.CandidateID
	Exact  []evidence.CandidateID
	// Certain is the last entry of the result that no later leader can have replaced.
	Certain etcd.Index
}

// decider holds the steps' conclusions. Each is made once, and later steps only read it.
type decider struct {
	e evidence.Evidence
	p Policy
	history
	// foreign holds the replicas that are not of the history.
	foreign map[verdict.ReplicaID]verdict.Era
	// seed is the one of those that the cluster was restored from, or the zero ID.
	seed    verdict.ReplicaID
	fitness map[evidence.CandidateID]fitness
	// convictions holds the replicas that a replay shows to be wrong.
	convictions map[verdict.ReplicaID]conviction
	defeats     map[evidence.CandidateID]defeat
	// deadlocks holds, in both directions, the differences that nothing settles and that leave no result.
	deadlocks []evidence.Edge
}

// Decide concludes from the evidence, which must have been measured within the scope that Scope gives for it.
func Decide(e evidence.Evidence, p Policy) Decision {
	e = e.Sorted()
	d := &decider{
		e: e, p: p, history: sortHistories(e, p),
		foreign: map[verdict.ReplicaID]verdict.Era{}, fitness: map[evidence.CandidateID]fitness{},
		convictions: map[verdict.ReplicaID]conviction{}, defeats: map[evidence.CandidateID]defeat{},
	}
	for _, step := range []func(){d.setAsideForeign, d.judgeFitness, d.vote} {
		if d.conflict == nil {
			step()
		}
	}
	var out Decision
	if d.conflict == nil {
		out = d.conclude()
		if out.Want != nil {
			return Decision{Want: out.Want}
		}
		if out.Certain = out.End.Index; len(d.fewLogs()) > 0 {
			out.Certain = min(out.Certain, d.committed())
		}
	}
	if d.conflict != nil {
		out = Decision{Decision: verdict.Decision{Conflict: d.conflict}}
	}
	out.Verdicts = d.verdicts()
	return out
}

// Scope says which logs are one history, so that the dbs can be measured against them. It reports false if the logs
// alone are in conflict, and there is no point in measuring more.
func Scope(e evidence.Evidence, p Policy) (evidence.Scope, bool) {
	h := sortHistories(e.Sorted(), p)
	return h.Scope, h.conflict == nil
}

// refuse records the first conflict.
func (h *history) refuse(c verdict.Conflict) { h.conflict = cmp.Or(h.conflict, &c) }

func (h *history) assume(a verdict.Assumption) {
	if !slices.Contains(h.assumptions, a) {
		h.assumptions = append(h.assumptions, a)
	}
}

// logged reports whether a source's log is one of the history's.
func (h *history) logged(source string) bool { return slices.Contains(h.Logs, source) }

// lead is the source whose log is furthest ahead. Its Log is nil if there is none.
func (d *decider) lead() evidence.Source {
	if len(d.Logs) == 0 {
		return evidence.Source{}
	}
	return d.e.Source(d.Logs[0])
}

// candidates returns those of which a test holds.
func (d *decider) candidates(test func(evidence.Candidate) bool) (found []evidence.Candidate) {
	for _, c := range d.e.Candidates {
		if test(c) {
			found = append(found, c)
		}
	}
	return found
}

// holds reports whether a candidate is made from a replica, or passes through it.
func holds(c evidence.Candidate, id verdict.ReplicaID) bool {
	return c.ID.Replica == id || c.Meeting(id).Adopted
}

func mainDB(source string) verdict.ReplicaID {
	return verdict.ReplicaID{Source: source, File: verdict.MainDB}
}
