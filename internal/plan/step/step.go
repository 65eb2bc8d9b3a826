// Package step defines what a plan can do. A planner returns steps, package apply carries out those same values, and
// String gives the sentence that the operator reviews. A step holds all that was decided, so the executor decides nothing.
package step

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// Step is one of the types of this package.
type Step interface{ fmt.Stringer }

// Rebuild is the engine's work, on which every later step builds. It is done by the time that there is a plan.
type Rebuild struct {
	// Base is the state that replay starts from.
	Base     verdict.Origin
	Replayed etcd.Span
	// ByKey is set if replay cannot be exact, and each key gets its newest version instead.
	ByKey bool
}

func (s Rebuild) String() string {
	switch {
	case s.ByKey:
		return "Take " + s.Base.String() + ", and give each key its newest version in any db, loose page or entry of the log."
	case s.Replayed.Len() == 0 || s.Replayed.Last == 0:
		return "Take " + s.Base.String() + "."
	}
	return fmt.Sprintf("Take %s, and replay %s (%s) as etcd would.", s.Base, prose.Count(s.Replayed.Len(), "entry"), s.Replayed)
}
