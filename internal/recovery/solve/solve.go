// Package solve works out which entry of a log made which revision, where there is no state to replay the log on.
//
// A production log has lost its start, and its db is compacted far past that, or is damaged or gone. Yet each entry makes
// one revision or none, and three kinds of evidence say which:
//
//   - count: between two known revisions, just so many entries made one;
//   - link: a row, or a later transaction's compare, holds a revision that only one entry can have made;
//   - simulate: once a key's state is known, so is the outcome of a compare on it.
//
// Each feeds the others, so they run until nothing changes. What they do not settle stays open, and is never guessed
// here. The rebuild key by key, history and undelete all use this one solver.
package solve

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Unbounded is the upper bound of a revision that nothing limits.
const Unbounded = etcd.Revision(math.MaxInt64 / 2)

// Bounds holds a revision that is in [Lo, Hi].
type Bounds struct{ Lo, Hi etcd.Revision }

// Exactly is the bounds of a revision that is known.
func Exactly(rev etcd.Revision) Bounds { return Bounds{rev, rev} }

// Place is below 0 if the bounds end before a revision, above 0 if they start after it, and else 0.
func (b Bounds) Place(rev etcd.Revision) int { return cmp.Compare(min(max(rev, b.Lo), b.Hi), rev) }

// Mark is what a db or a replay shows of the store after an entry.
type Mark struct {
	Bounds
	// Live holds rows that were for certain their keys' versions there. Nothing follows for a key that has none.
	Live []mvcc.Row
}

// Trust says whose compares are taken for revisions that the key once had. A client reads a key before it swaps it, but
// nothing forces it to.
type Trust int

// The levels of trust. Where the log contradicts one, the solver falls back on the one below.
const (
	NoClient Trust = iota
	APIServers
	AllClients
)

// Known is the log, and all else that is known of its history.
type Known struct {
	Pool *mvcc.Pool
	Log  *wal.Log
	// Rows holds the rows that any source has, in order. Final is the exact state at the end, or nil.
	Rows  []mvcc.Row
	Final *mvcc.Image
	Marks map[etcd.Index]Mark
	// Ring opens encrypted objects, for their UIDs. It may be nil.
	Ring *kube.Keyring
	// RefusalsPossible is set if an alarm or auth may have refused some write.
	RefusalsPossible bool
	Trust            Trust
	// UniqueValues takes the only put in the log with a row's key and value for its writer, unless that leads to a
	// contradiction. It may as well repeat an earlier one, so this is fit only for a result that is not called exact.
	UniqueValues bool
}

// MayRefuse reports whether an alarm or auth may have refused a write of a log that one of these states is from.
func MayRefuse(log *wal.Log, states ...*mvcc.Image) bool {
	guarded := func(im *mvcc.Image) bool { return im.AuthEnabled() || len(im.Alarms()) > 0 }
	changesGuards := func(e wal.Entry) bool { return e.Op == wal.OpAlarm || e.Op == wal.OpAuth }
	return slices.ContainsFunc(states, guarded) || slices.ContainsFunc(log.Entries, changesGuards)
}

// Stretch is some consecutive entries, solved.
type Stretch struct {
	Indices etcd.Span
	// Steps has one for each entry that may write. The first stands for the state before them all.
	Steps []Step
	// Contradicted is set if the evidence fits at no level of trust. Every step is then left open.
	Contradicted bool
	// AuthRevisions lists the requests that were made under a later auth revision than any before them.
	AuthRevisions []AuthRevision
}

// AuthRevision is the one that an entry's request was made under.
type AuthRevision struct {
	Index    etcd.Index
	Revision uint64
}

// Start is the store's revision before the stretch.
func (s Stretch) Start() Bounds { return s.Steps[0].Bounds }

// End is the store's revision after the stretch.
func (s Stretch) End() Bounds { return s.Steps[len(s.Steps)-1].Bounds }

// Solution is some stretches of a log, solved.
type Solution struct {
	Stretches []Stretch
	// Steps holds those of all the stretches, which are parts of it.
	Steps []Step

	attempts []Attempt
	// names numbers the keys, and ends the ends of ranges.
	names, ends *mvcc.Pool
}

// Writes returns what a step asks for.
func (s *Solution) Writes(st *Step) []Attempt { return s.attempts[st.first:st.end] }

// Range returns the keys that the delete of a range covers.
func (s *Solution) Range(a Attempt) wal.Write {
	return wal.Write{Key: s.names.Key(a.Key), End: s.ends.Key(a.end - 1)}
}

// Free gives back the tables, of which nothing may be used afterwards.
func (s *Solution) Free() {
	memory.Free(s.Steps)
	memory.Free(s.attempts)
}

// Run solves stretches of the log, which must be in order and have no gap inside.
func Run(ctx context.Context, known Known, spans []etcd.Span) (*Solution, error) {
	all, marked := &Solution{names: known.Pool, ends: mvcc.NewPool("")}, slices.Sorted(maps.Keys(known.Marks))
	if len(spans) == 0 {
		return all, nil
	}
	all.Stretches = make([]Stretch, len(spans))
	starts := make([]int, len(spans)+1)
	for n, indices := range spans {
		from, _ := slices.BinarySearch(marked, indices.First-1)
		to, _ := slices.BinarySearch(marked, indices.Last+1)
		all.Stretches[n].Indices = indices
		if err := all.read(ctx, known, &all.Stretches[n], marked[from:to]); err != nil {
			return nil, err
		}
		starts[n+1] = len(all.Steps)
	}
	rows, floor := newRowIndex(known, all.attempts), etcd.Revision(1)
	defer rows.free()
	for n, indices := range spans {
		for ; len(marked) > 0 && marked[0] < indices.First; marked = marked[1:] {
			floor = max(floor, known.Marks[marked[0]].Lo)
		}
		s := &solver{Known: known, Solution: all, rowIndex: rows, steps: all.Steps[starts[n]:starts[n+1]], floor: floor}
		s.firstRow = mvcc.Search(known.Rows, mvcc.RevKey{Main: floor})
		s.index()
		stretch := &all.Stretches[n]
		stretch.Steps, stretch.Contradicted = s.steps, !s.solveAsTrustingAsFits()
		s.release()
		floor = stretch.End().Lo
	}
	return all, ctx.Err()
}

// solveAsTrustingAsFits reports whether any level of trust fits.
func (s *solver) solveAsTrustingAsFits() bool {
	for _, s.valuesUnique = range slices.Compact([]bool{s.UniqueValues && len(s.Rows) > 0, false}) {
		for trust := s.Trust; trust >= NoClient; trust-- {
			if s.solve(trust) {
				return true
			}
		}
	}
	s.reset(NoClient)
	return false
}
