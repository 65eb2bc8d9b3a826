// Package evidence is what the engine's first stage measures and its second decides on. It is plain data: it holds no
// value of a key, no open file and no opinion.
package evidence

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// Evidence is all that is known of some sources.
type Evidence struct {
	Sources  []Source
	LogPairs []LogPair
	// The rest is measured against the logs that the Scope names.
	Replicas   []Replica
	Candidates []Candidate
	Edges      []Edge
}

// Sorted returns the evidence in an order that depends on names alone.
func (e Evidence) Sorted() Evidence {
	return Evidence{
		Sources:    sorted(e.Sources, func(a, b Source) int { return cmp.Compare(a.Name, b.Name) }),
		LogPairs:   sorted(e.LogPairs, func(a, b LogPair) int { return cmp.Or(cmp.Compare(a.A, b.A), cmp.Compare(a.B, b.B)) }),
		Replicas:   sorted(e.Replicas, func(a, b Replica) int { return a.ID.Compare(b.ID) }),
		Candidates: sorted(e.Candidates, func(a, b Candidate) int { return a.ID.Compare(b.ID) }),
		Edges:      sorted(e.Edges, func(a, b Edge) int { return cmp.Or(a.A.Compare(b.A), a.B.Compare(b.B)) }),
	}
}

func sorted[T any](items []T, compare func(a, b T) int) []T {
	return slices.SortedFunc(slices.Values(items), compare)
}

// Source returns the source with this name, or the zero Source.
func (e Evidence) Source(name string) Source {
	for _, s := range e.Sources {
		if s.Name == name {
			return s
		}
	}
	return Source{}
}

// Replica returns the replica with this ID, or the zero Replica.
func (e Evidence) Replica(id verdict.ReplicaID) Replica {
	for _, r := range e.Replicas {
		if r.ID == id {
			return r
		}
	}
	return Replica{}
}

// Candidate returns the candidate with this ID.
func (e Evidence) Candidate(id CandidateID) (Candidate, bool) {
	for _, c := range e.Candidates {
		if c.ID == id {
			return c, true
		}
	}
	return Candidate{}, false
}

// LogPair returns how the logs of two sources relate, with the first as A.
func (e Evidence) LogPair(a, b string) LogPair {
	for _, p := range e.LogPairs {
		switch {
		case p.A == a && p.B == b:
			return p
		case p.A == b && p.B == a:
			p.A, p.B = a, b
			return p
		}
	}
	return LogPair{A: a, B: b}
}

// Edge returns how two candidates relate, with the first as A. One that was not measured shows nothing either way.
func (e Evidence) Edge(a, b CandidateID) Edge {
	for _, edge := range e.Edges {
		switch {
		case edge.A == a && edge.B == b:
			return edge
		case edge.A == b && edge.B == a:
			return edge.reversed()
		}
	}
	return Edge{A: a, B: b}
}
