package evidence

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// Replica is one state of the store that some file holds.
type Replica struct {
	ID verdict.ReplicaID
	// Index is the consistent index, or 0 if that is lost. Term is its entry's, or 0 where the db cannot tell it.
	Index etcd.Index
	Term  uint64
	// Revision is the db's own, and LastRow that of the last row that can be read.
	Revision, LastRow etcd.Revision
	// Compacted is the revision from which it holds every row.
	Compacted etcd.Revision
	// Damaged is set if it has lost rows or small buckets.
	Damaged bool
	// JustRestored is set for a db that holds keys, and has applied no more than a new cluster's first entries.
	JustRestored bool
	// PastCommit is set if its index is past what the log has committed, and the log's tail is not shown to lead to it.
	// It is then held to the committed entries alone.
	PastCommit bool
	Audit      Audit
	// Lineage is measured for a db from outside that has no row of the log's.
	Lineage Lineage
	// Reported is the verdict that it came with, if it was measured elsewhere.
	Reported *verdict.Verdict
}

// Lineage is how a db's keys fit the compare-and-swaps that the log has on them. Each field counts keys.
type Lineage struct {
	// SameUID and OtherUID are for Kubernetes objects, which the log first updates under the db's UID or under another.
	SameUID, OtherUID int
	// SameRevision: a swap names the revision that the db has the key at.
	SameRevision int
	// Clashes: a swap names a later one, which the db had reached. The db would then have it, if it were of the history.
	Clashes int
	// Behind: a swap names only a version that the db has since replaced or deleted. That may be a stale read.
	Behind int
}

// Audit is what the log says of a replica, short of a replay.
type Audit struct {
	// Tied is set if the log is shown to have written some of its rows. CheckedFrom is the first of those since the
	// log's last gap.
	Tied        bool
	CheckedFrom etcd.Revision
	// OtherTerm is set if the committed entry at its index has another term than it records.
	OtherTerm bool
	// EarlierTerm is set if it is past a committed entry of a later term than its own, and no entry has its index.
	EarlierTerm bool
	// Pinned is set if the log is shown to have written its last revision, which bears out its index.
	Pinned bool
	// AheadOfIndex is set if entries past its index wrote its last rows. With MayBeAhead, those entries may as well
	// only repeat its values.
	AheadOfIndex, MayBeAhead bool
	// Rotten lists the rows whose bytes had changed, and that were set right from their entries.
	Rotten []Contradiction
	// Vouched lists those that only look like that, and stay as they are since the trusted source or two members hold them.
	Vouched []Contradiction
	// Unlogged lists the rows that an entry of the log must have written, and none did.
	Unlogged []Contradiction
	// Missing lists the writes that cannot have failed, and that it does not show. It also lists those whose clients had
	// seen a revision that it cannot have reached by then.
	Missing []Contradiction
}

// Contradicts reports whether the log alone shows that the replica is not the state at its index.
func (a Audit) Contradicts() bool { return a.AheadOfIndex || len(a.Unlogged)+len(a.Missing) > 0 }

// Misfit reports whether the replica cannot be of the log's history: terms never fall along one, or the log speaks
// against it and wrote none of its rows.
func (a Audit) Misfit() bool { return a.EarlierTerm || !a.Tied && (a.OtherTerm || a.Contradicts()) }

// Contradiction is one point on which the log contradicts a replica. Lists of them are in the log's order.
type Contradiction struct {
	Key string
	// Revision is the row's, and Index the entry's. Either is 0 where it is not known. Entry describes the first entry of a list.
	Revision etcd.Revision
	Index    etcd.Index
	Entry    wal.EntrySummary
	// Guessed is set for a rotten row that may as well be from an entry that the log lacks, and only resemble one that it holds.
	Guessed bool
}
