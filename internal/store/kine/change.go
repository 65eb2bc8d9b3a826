package kine

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Change is a key that a new revision sets right.
type Change struct {
	Key string
	// From is the name of the copy that holds the row.
	From string
	// Why is what shows the table to be wrong.
	Why Reason
	// Present is set if the table has the key live.
	Present bool

	row mvcc.Row
}

func (c Change) String() string {
	return fmt.Sprintf("%s is set right from %s, under a new revision: %s", c.Key, c.From, c.Why)
}

// Reason is what shows that a key of the table is wrong. Its Kind says which other fields are set.
type Reason struct {
	Kind     ReasonKind
	Revision etcd.Revision
	// Source is the name of a copy.
	Source string
	// Dependant is the key of an object.
	Dependant string
}

// ReasonKind is a kind of Reason. The zero value stands for none.
type ReasonKind int

// The kinds of reason.
const (
	// DeleteMissing means that the key's tombstone, at Revision, is missing.
	DeleteMissing ReasonKind = iota + 1
	// RowMissing means that its row, at Revision, is missing from the part that has not been compacted.
	RowMissing
	// NeverDeleted means that it is live in Source at Revision, and that every later revision is accounted for.
	NeverDeleted
	// WentBack means that the table has a version from before Revision.
	WentBack
	// Requested means that the operator named it.
	Requested
	// OwnsLive means that Dependant, which is in the table, names it as its owner.
	OwnsLive
	// OwnsReturned means that Dependant, which is itself put back, names it as its owner.
	OwnsReturned
)

func (r Reason) String() string {
	switch r.Kind {
	case DeleteMissing:
		return fmt.Sprintf("its delete, revision %d, is missing", r.Revision)
	case RowMissing:
		return fmt.Sprintf("its row, %d, is missing, though compaction has not come that far", r.Revision)
	case NeverDeleted:
		return fmt.Sprintf("it is live in %s at revision %d, and no revision since then has deleted it", r.Source, r.Revision)
	case WentBack:
		return fmt.Sprintf("it has gone back to a version from before revision %d", r.Revision)
	case Requested:
		return "--put-back names it"
	case OwnsLive:
		return r.Dependant + " still names it as its owner"
	case OwnsReturned:
		return r.Dependant + " names it as its owner"
	}
	return ""
}
