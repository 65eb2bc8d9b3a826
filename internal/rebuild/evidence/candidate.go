package evidence

import (
	"cmp"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild/verdict"
)

// Base is the kind of state that a candidate starts from.
type Base string

// The bases.
const (
	// Empty is the store before entry 1 of a cluster that was not restored.
	Empty Base = "empty"
	// AsIs is a whole replica, at the index that it claims.
	AsIs Base = "as-is"
	// Rewound is a replica wound back, through its own history, to an entry that the log holds.
	Rewound Base = "rewound"
	// Filled is a damaged replica whose lost rows are all in an earlier state.
	Filled Base = "filled"
	// Salvaged is a damaged replica with what loose pages add.
	Salvaged Base = "salvaged"
	// Partial is what can be read of a damaged replica. It is only a witness.
	Partial Base = "partial"
	// Reported is a state that was measured on another host, and is known by its digests. It too cannot be built on.
	Reported Base = "reported"
	// Nothing is an empty store that stands in for a base, when the log does not start from one and there is no db.
	Nothing Base = "nothing"
)

// CandidateID names a candidate.
type CandidateID struct {
	Replica ReplicaID
	Base    Base
}

// Compare orders IDs by name.
func (id CandidateID) Compare(other CandidateID) int {
	return cmp.Or(id.Replica.Compare(other.Replica), cmp.Compare(id.Base, other.Base))
}

// Point is a moment of the history.
type Point struct {
	Index    etcd.Index
	Revision etcd.Revision
}

// Candidate is a base, and the log replayed on it as far as that has no gap.
type Candidate struct {
	ID         CandidateID
	Start, End Point
	// Stop is where it passed the revision or index that was asked for, or nil.
	Stop *Point
	// Anchor says how a Rewound base was placed in the log.
	Anchor Anchor
	// Donor is the candidate that supplied the lost rows of a Filled base.
	Donor CandidateID
	// Salvage is set for a Salvaged base.
	Salvage *Salvage
	// Meetings holds each replica that it passed, in index order. A replica that it met as Equal needs no candidate of its own.
	Meetings []Meeting
	Doubts   []Doubt
	// Lacks is what a source that was measured elsewhere, or kine's table, says that it lacks.
	Lacks []Note
}

// Anchor says how surely a row is tied to the entry at which a rewound base starts.
type Anchor string

// The anchors.
const (
	// Resemblance means that the entry writes the row's key and value, and may have failed or be a later repeat.
	Resemblance Anchor = ""
	// Certain means that the entry was carried out, at or below the replica's index, or that it names the revision
	// that it replaced.
	Certain Anchor = "certain"
)

// Doubt is an entry that the etcd which wrote the log may have applied otherwise than replay does.
type Doubt struct {
	Index etcd.Index
	Why   string
}

// Outcome is how a replica compares with a candidate's state at the replica's index.
type Outcome string

// The outcomes.
const (
	Equal Outcome = "equal"
	// Consistent is for a damaged replica whose readable rows agree.
	Consistent Outcome = "consistent"
	// Elsewhere means that its keys are the candidate's at another index.
	Elsewhere Outcome = "elsewhere"
	// OtherBytes means that it has the same rows in the same places, with other bytes in some that replay wrote.
	OtherBytes Outcome = "other-bytes"
	// OtherParts means that its keys are equal, and its leases, auth, alarms or compaction are not.
	OtherParts Outcome = "other-parts"
	Differs    Outcome = "differs"
)

// Meeting is a replica, held against a candidate.
type Meeting struct {
	Replica ReplicaID
	Outcome Outcome
	// At is where the candidate was: at the replica's index, or for Elsewhere where it first has the replica's keys.
	At Point
	// Expected is the candidate's revision at the replica's index, or 0 if it did not come that far.
	Expected etcd.Revision
	Difference
}

// Difference says how one state differs from another.
type Difference struct {
	// FirstRevision is the earliest that still shows a difference, and FirstIndex the entry that made it. Entry describes that.
	FirstRevision etcd.Revision
	FirstIndex    etcd.Index
	Entry         string
	Keys          []verdict.KeyDiff
	Parts         []string
}

// Method is how two candidates were compared.
type Method string

// The methods.
const (
	// Replayed candidates end at one index, and were compared whole.
	Replayed Method = "replayed"
	// SharedRows compares what both must hold, across a gap in the log or around damage.
	SharedRows Method = "shared-rows"
	Digests    Method = "digests"
)

// Edge is how two candidates relate.
type Edge struct {
	A, B CandidateID
	How  Method
	// Differ is set if they cannot both be states of one history. The Difference is then B's from A.
	Differ bool
	Difference
	// Shared counts the rows, or the digests, that both hold alike.
	Shared int
	// OfA and OfB describe each side of the comparison.
	OfA, OfB Side
}

// Side is one candidate's part in an edge.
type Side struct {
	// Revision is that of the state that was compared.
	Revision etcd.Revision
	// Unlogged counts its differing rows that no entry writes, leaving out those that are a logged row with other bytes.
	// Untouched counts those of them whose key no entry writes or deletes, so that the log has no say on them.
	Unlogged, Untouched int
}

func (e Edge) reversed() Edge {
	e.A, e.B, e.OfA, e.OfB = e.B, e.A, e.OfB, e.OfA
	e.Keys = verdict.Reversed(e.Keys)
	return e
}
