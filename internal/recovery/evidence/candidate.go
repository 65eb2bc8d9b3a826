package evidence

import (
	"cmp"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// CandidateID names a candidate.
type CandidateID struct {
	Replica verdict.ReplicaID
	Base    verdict.Base
}

// Compare orders IDs by name.
func (id CandidateID) Compare(other CandidateID) int {
	return cmp.Or(id.Replica.Compare(other.Replica), cmp.Compare(id.Base, other.Base))
}

// Candidate is a base, and the log replayed on it as far as that has no gap.
type Candidate struct {
	ID         CandidateID
	Start, End verdict.Point
	// Stop is where it passed the revision or index that was asked for, or nil.
	Stop *verdict.Point
	// Anchor says how a Rewound base was placed in the log.
	Anchor Anchor
	// Donor is the candidate that supplied lost rows of a Filled base. It is zero if the log has supplied them all.
	Donor CandidateID
	// Salvage is set for a Salvaged base.
	Salvage *verdict.SalvageReport
	// Overlaps holds a Salvaged base to each other replica.
	Overlaps []Overlap
	// Meetings holds each replica that it passed, in index order.
	Meetings []Meeting
	Doubts   []Doubt
	// Onward is nil until it is wanted.
	Onward *Onward
	// Lacks is what a Reported candidate came with, and Faults counts the rows that had to be set right for it.
	Lacks  []verdict.Loss
	Faults int
}

// Overlap counts the places in which a replica and a damaged db both have a row, be that in its tree or on a loose page.
type Overlap struct {
	Replica          verdict.ReplicaID
	Equal, Differing int
	// Overtaken counts the damaged db's live rows that the replica has gone past, and does not have. It is then no
	// earlier state of that db.
	Overtaken int
}

// Meeting returns how a replica compared with the candidate, or the zero Meeting if they did not meet.
func (c Candidate) Meeting(id verdict.ReplicaID) Meeting {
	for _, m := range c.Meetings {
		if m.Replica == id {
			return m
		}
	}
	return Meeting{}
}

// Onward is a candidate carried on to the end of the log key by key, across any gaps. That is no longer exact.
type Onward struct {
	Gaps []etcd.Span
	End  verdict.Point
	// Stop is as in a Candidate.
	Stop *verdict.Point
}

// Want is a measurement that costs too much to take before it is known to matter.
type Want struct {
	// ID names a Salvaged, Seed or Nothing candidate to make, or with Onward any candidate to carry on.
	ID     CandidateID
	Onward *Witnesses
}

// Witnesses is what a candidate may take versions of keys from, besides the log.
type Witnesses struct {
	// Whole is the latest state that is whole, or the zero ID.
	Whole CandidateID
	// Damaged has the most trusted first.
	Damaged []verdict.ReplicaID
}

// Anchor says how surely a row is tied to the entry at which a rewound base starts.
type Anchor string

// The anchors.
const (
	// Resemblance means that the entry writes the row's key and value, and may have failed or be a later repeat.
	Resemblance Anchor = ""
	// Certain means that the entry cannot have failed, or that the row is later than another that the log wrote.
	Certain Anchor = "certain"
)

// Doubt is an entry that the etcd which wrote the log may have applied otherwise than replay does.
type Doubt struct {
	Index etcd.Index
	Why   verdict.Quirk
}

// Outcome is how a replica compares with a candidate's state at the replica's index.
type Outcome string

// The outcomes.
const (
	Equal Outcome = "equal"
	// Consistent means that what can be compared agrees, around damage or up to a gap.
	Consistent Outcome = "consistent"
	// Elsewhere means that its keys are the candidate's at another index.
	Elsewhere Outcome = "elsewhere"
	// OtherBytes means that it has the same rows in the same places, with other bytes in some that the log alone decides.
	OtherBytes Outcome = "other-bytes"
	// OtherParts means that its keys are equal, and its leases, auth, alarms or compaction are not.
	OtherParts Outcome = "other-parts"
	Differs    Outcome = "differs"
)

// Meeting is a replica, held against a candidate.
type Meeting struct {
	Replica verdict.ReplicaID
	Outcome Outcome
	// Adopted is set if it is Equal in every part, so that replay went on from the replica. That is the truer copy of
	// what replay cannot reproduce, such as password salts.
	Adopted bool
	// At is where the candidate was: at the replica's index, or for Elsewhere where it first has the replica's keys.
	At verdict.Point
	// Expected is the candidate's revision at the replica's index, or 0 if it did not come that far.
	Expected etcd.Revision
	// Inferred is set if the difference may come from what a rewind had to infer, such as which leases there were.
	Inferred bool
	// BaseClash is set if it has other bytes in a row of the base, which no entry since can account for.
	BaseClash bool
	Difference
}

// Difference says how one state differs from another.
type Difference struct {
	// FirstRevision is the earliest that still shows a difference, and FirstIndex the entry that made it. Entry describes that.
	FirstRevision etcd.Revision
	FirstIndex    etcd.Index
	Entry         wal.EntrySummary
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
	// Each of its rows that the other lacks is one of three. Logged rows have a key and value that some entry writes.
	// Rotten ones are not logged, and have the place and size of a logged row of the other. The rest are Unlogged.
	Logged, Rotten, Unlogged int
	// Untouched counts the unlogged rows on which the log has no say: no entry writes or deletes their key, or the other
	// side has another unlogged row in their place.
	Untouched int
}

func (e Edge) reversed() Edge {
	e.A, e.B, e.OfA, e.OfB = e.B, e.A, e.OfB, e.OfA
	e.Keys = verdict.Reversed(e.Keys)
	return e
}
