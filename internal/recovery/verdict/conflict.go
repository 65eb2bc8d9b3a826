package verdict

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// Dispute is a way in which sources cannot be reconciled. The comments name a Conflict's fields.
type Dispute string

// The disputes.
const (
	// TwoClusters: the logs of A and B have different Clusters.
	TwoClusters Dispute = "two-clusters"
	// StraySegment: the WAL of A has a segment of another member, named in Segment.
	StraySegment Dispute = "stray-segment"
	// Fork: the logs of A and B hold different entries At, of which Entry is one. For kine that is a revision.
	Fork Dispute = "fork"
	// OutOfOrder: the log of A has the lower indices, and cannot be an earlier part of that of B.
	OutOfOrder Dispute = "out-of-order"
	// Emptied: the log of A begins with an empty store, later than that of B was written.
	Emptied Dispute = "emptied"
	// RestoredUnderOldLog: a restore has just written A, and the log beside it is older.
	RestoredUnderOldLog Dispute = "restored-under-old-log"
	// Misfit: the log of B contradicts A, and wrote none of its rows.
	Misfit Dispute = "misfit"
	// Strangers: A and B, which are of a Store, have no row in common.
	Strangers Dispute = "strangers"
	// NoLink: A would be replayed with the log of B, and nothing shows that they share a history.
	NoLink Dispute = "no-link"
	// Unexplained: A is not what its log leads to, and holds Count rows that the log did not write.
	Unexplained Dispute = "unexplained"
	// Differ: A and B differ in Keys, and neither the log nor a quorum decides.
	Differ Dispute = "differ"
	// DigestsDiffer is Differ for sources that are known by their hashes alone. At or Parts says where.
	DigestsDiffer Dispute = "digests-differ"
	// TwoStores: A is etcd's, and another source is kine's.
	TwoStores Dispute = "two-stores"
	// FailedCheck: a result was built, and broke the check's Invariant in the way that Detail says.
	FailedCheck Dispute = "failed-check"
)

// Conflict says why sources cannot be reconciled. Its Dispute says which fields are set.
type Conflict struct {
	Dispute           Dispute
	A, B              ReplicaID
	Clusters          [2]etcd.ID
	At                Point
	Count             int
	Keys              []KeyDiff
	Parts             []string
	Store             store.Kind
	Segment           string
	Entry             wal.EntrySummary
	Invariant, Detail string
	// Told is set in place of all else, if the conflict was read from a bundle.
	Told string
}
