package verdict

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// The files of a source that are not named as they are on disk.
const (
	// MainDB is a member's db, a backup, or kine's table.
	MainDB = "snap/db"
	// OlderCommit is the state under the main db's other meta page.
	OlderCommit = MainDB + " (older commit)"
)

// ReplicaID names a replica: one state of the store that some file holds. The zero value stands for none.
type ReplicaID struct{ Source, File string }

// Compare orders IDs by name.
func (id ReplicaID) Compare(other ReplicaID) int {
	return cmp.Or(cmp.Compare(id.Source, other.Source), cmp.Compare(id.File, other.File))
}

// InMainDB reports whether the replica is a commit of its source's own db, and not a spare beside it.
func (id ReplicaID) InMainDB() bool { return id.File == MainDB || id.File == OlderCommit }

// SameFile reports whether two replicas are commits of one file.
func (id ReplicaID) SameFile(other ReplicaID) bool {
	return id == other || id.Source == other.Source && id.InMainDB() && other.InMainDB()
}

// Point is a moment of the history.
type Point struct {
	Index    etcd.Index
	Revision etcd.Revision
}

// Base is the kind of state that a replay starts from.
type Base string

// The bases.
const (
	// Empty is the store before entry 1 of a cluster that was not restored.
	Empty Base = "empty"
	// AsIs is a whole replica, with any rotten rows set right from the log.
	AsIs Base = "as-is"
	// Rewound is a replica wound back, through its own history, to an entry that the log holds.
	Rewound Base = "rewound"
	// Filled is a damaged replica whose lost rows are all in an earlier state, or are all proven by the log.
	Filled Base = "filled"
	// Salvaged is a damaged replica with what loose pages add.
	Salvaged Base = "salvaged"
	// Partial is what can be read of a damaged replica. It is only a witness.
	Partial Base = "partial"
	// Reported is a state that was worked out elsewhere: on another host, in a bundle, or by mending kine's table.
	Reported Base = "reported"
	// Seed is the backup that the cluster was restored from, taken for the state before entry 1.
	Seed Base = "seed"
	// Nothing is an empty store that stands in for a base, when the log does not start from one and there is no db.
	Nothing Base = "nothing"
)

// Derivation is the way from a base to the result.
type Derivation struct {
	Base    Base
	Replica ReplicaID
	// Start is where the base stands.
	Start Point
	Steps []Step
	// PutBack lists the cuts whose writes are made again, after the steps.
	PutBack []Cut
}

// Cut is a place at which etcd has cut a lone member's log at a damaged block, and dropped what came after.
type Cut struct {
	// Source and File name the .wal.broken file that holds the dropped entries.
	Source, File string
	// After is the last entry that etcd kept, and Writes counts the whole ones after it that the member lacks.
	After  etcd.Index
	Writes int
}

// ByKey reports whether the result is rebuilt key by key, and so is not a state that the cluster is shown to have had.
func (d Derivation) ByKey() bool {
	return slices.ContainsFunc(d.Steps, func(s Step) bool { return s.Do == ByKey })
}

// Action is what a step does.
type Action string

// The actions.
const (
	// Replay applies the entries of a span through etcd's applier.
	Replay Action = "replay"
	// ByKey gives each key its newest version in any source, through the entries of a span. Some of those may be missing.
	ByKey Action = "by-key"
	// Truncate drops the revisions after one.
	Truncate Action = "truncate"
)

// Step is one step of a derivation.
type Step struct {
	Do Action
	// Span is for Replay and ByKey, and Revision for Truncate.
	Span     etcd.Span
	Revision etcd.Revision
}
