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
	"context"
	"math"
	"slices"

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
}

// Start is the store's revision before the stretch.
func (s Stretch) Start() Bounds { return s.Steps[0].Bounds }

// End is the store's revision after the stretch.
func (s Stretch) End() Bounds { return s.Steps[len(s.Steps)-1].Bounds }

// Run solves stretches of the log, which must be in order and have no gap inside.
func Run(ctx context.Context, known Known, spans []etcd.Span) (all []Stretch, err error) {
	rowsOf := map[mvcc.KeyID][]*mvcc.Row{}
	if len(spans) > 0 {
		for i := range known.Rows {
			row := &known.Rows[i]
			rowsOf[row.Key] = append(rowsOf[row.Key], row)
		}
	}
	floor := etcd.Revision(1)
	for _, indices := range spans {
		for index, mark := range known.Marks {
			if index < indices.First {
				floor = max(floor, mark.Lo)
			}
		}
		s := &solver{Known: known, rowsOf: rowsOf, floor: floor}
		if s.steps, err = known.readSteps(ctx, indices); err != nil {
			return nil, err
		}
		s.indexSteps()
		stretch := s.solveAsTrustingAsFits()
		stretch.Indices = indices
		all, floor = append(all, stretch), stretch.End().Lo
	}
	return all, nil
}

func (s *solver) solveAsTrustingAsFits() Stretch {
	for _, s.valuesUnique = range slices.Compact([]bool{s.UniqueValues && len(s.Rows) > 0, false}) {
		for trust := s.Trust; trust >= NoClient; trust-- {
			if s.solve(trust) {
				return Stretch{Steps: s.steps}
			}
		}
	}
	s.reset(NoClient)
	return Stretch{Steps: s.steps, Contradicted: true}
}
