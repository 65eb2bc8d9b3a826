package verdict

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// Decision is all that the engine concludes from some sources.
type Decision struct {
	// Conflict is set if the sources cannot be reconciled. Only Verdicts is filled in then.
	Conflict *Conflict
	// Logs names the sources whose logs are the result's, furthest ahead first. LeftOut names those of another history.
	Logs, LeftOut []string
	Verdicts      []Verdict
	Result
	// ClusterLosses is what else a new cluster would lack, or cannot be shown to hold, if it were made of the result.
	ClusterLosses []Loss
	// Members is the cluster's, as the sources last knew it.
	Members etcd.Membership
	// Ranking has the best source first.
	Ranking []Standing
	// Repairs has an entry for each member's data dir.
	Repairs []Repair
}

// Result is a state that the sources lead to.
type Result struct {
	Derivation
	// End is the last entry that it holds.
	End         wal.Position
	Losses      []Loss
	Assumptions []Assumption
}

// Standing is how far one source reaches.
type Standing struct {
	Source string
	Reach  wal.Position
	// Wrong is set if its db is wrong, and Foreign if it is of another history.
	Wrong, Foreign bool
}

// Repair is the state that a member may be given in place of its db. For one of several, that is the earliest that holds
// all it has applied or knows to be committed. Later entries stay in its log, since a new leader may yet replace them.
type Repair struct {
	Source string
	Lone   bool
	Result
	// TermKnown is false if no source shows the term of the result's last entry.
	TermKnown bool
	// InOwnLog is set if the member's log holds that entry.
	InOwnLog bool
	// Members is raft's view at that entry. It is empty if no source proves it.
	Members etcd.Membership
	Tail    Tail
	// V2Keys names the v2 keys that a new raft snapshot at that entry would drop.
	V2Keys []string
}

// Tail says where the entries that a member holds past a repair's result can be read.
type Tail string

// The places of a tail.
const (
	// NoTail is for a log that ends at or before the result, or whose later entries the result shows to have been replaced.
	NoTail     Tail = ""
	OwnTail    Tail = "own"
	MergedTail Tail = "merged"
	LostTail   Tail = "lost"
)
