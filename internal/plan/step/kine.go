package step

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// TableChange is one way in which kine's mended table differs from the table on disk. The engine has made the change
// in memory, and WriteTable writes the outcome.
type TableChange interface {
	Step
	changesTable()
}

func (PutBack) changesTable()        {}
func (PutBackMore) changesTable()    {}
func (DeleteAgain) changesTable()    {}
func (MendRows) changesTable()       {}
func (RebuildIndexes) changesTable() {}
func (CompactTable) changesTable()   {}

// MaxNamedKeys is how many keys a plan names before it only counts them.
const MaxNamedKeys = 20

// PutBack brings back a key that has vanished, or has gone back to an older value.
type PutBack struct {
	Key, From string
	Why       kine.Reason
}

func (s PutBack) String() string {
	return fmt.Sprintf("Put back %s from %s, as a new revision with the same value and UID: %s.", s.Key, s.From, s.Why)
}

// PutBackMore counts the keys that are put back beyond MaxNamedKeys.
type PutBackMore struct{ Keys int }

func (s PutBackMore) String() string {
	return fmt.Sprintf("Put back %s more in the same way.", prose.Count(s.Keys, "key"))
}

// DeleteAgain deletes keys whose delete has vanished. From is a copy that still has it.
type DeleteAgain struct {
	Keys []string
	From string
}

func (s DeleteAgain) String() string {
	return fmt.Sprintf("Delete %s again, as %s shows.", prose.List(s.Keys, MaxNamedKeys), s.From)
}

// RowRepair is a way of setting rows right at their own ids.
type RowRepair int

// The repairs of rows.
const (
	KeepStranded RowRepair = iota
	BorrowLost
	BorrowValue
	RefillFromOldValue
	InferDelete
	MendChains
	DeleteLeftovers
)

// MendRows applies one repair to some rows. For KeepStranded, Count is of commits.
type MendRows struct {
	How   RowRepair
	Count int
}

func (s MendRows) String() string {
	noun := "row"
	if s.How == KeepStranded {
		noun = "commit"
	}
	return fmt.Sprintf([...]string{
		KeepStranded:       "Keep %s that SQLite would drop from the damaged -wal.",
		BorrowLost:         "Take %s that it has lost from the other sources.",
		BorrowValue:        "Take the value of %s from another source, since it has changed on disk.",
		RefillFromOldValue: "Make %s again from old_value.",
		InferDelete:        "Write %s again that an index or a later row shows to have been a delete.",
		MendChains:         "Mend the chains of %s.",
		DeleteLeftovers:    "Delete %s that compaction has passed by.",
	}[s.How], prose.Count(s.Count, noun))
}

// RebuildIndexes leaves a damaged file's structure behind.
type RebuildIndexes struct{}

func (RebuildIndexes) String() string {
	return "Copy every row that can be read, and rebuild the indexes."
}

// CompactReason is why a table's compaction marker moves.
type CompactReason int

// The reasons.
const (
	// HistoryIncomplete: the history before the revision cannot be made whole.
	HistoryIncomplete CompactReason = iota
	// Bloated: Rows rows in Size bytes become RowsAfter.
	Bloated
	// MarkerOnRow: the marker points at the row of Key.
	MarkerOnRow
	MarkerWrong
)

// CompactTable compacts kine's table at a revision. Its Why says which other fields are set.
type CompactTable struct {
	Why             CompactReason
	Revision        etcd.Revision
	Rows, RowsAfter int
	Size            int64
	Key             string
}

func (s CompactTable) String() string {
	const harmless = " Only old revisions are dropped."
	switch s.Why {
	case Bloated:
		return fmt.Sprintf("Compact at revision %d and vacuum: %d rows in %s become %d.", s.Revision, s.Rows, prose.Size(s.Size), s.RowsAfter) +
			harmless
	case MarkerOnRow:
		return fmt.Sprintf("Move the marker off the row of %s, by compacting at revision %d.", s.Key, s.Revision) + harmless
	case MarkerWrong:
		return fmt.Sprintf("Write one marker, at revision %d.", s.Revision)
	default:
		return fmt.Sprintf("Compact at revision %d.", s.Revision) + harmless
	}
}

// WriteTable installs the mended table as a new database.
type WriteTable struct{}

func (WriteTable) String() string {
	return "Write the rows to a new file, with new indexes and no free pages. Stage it beside the old, check it, and swap the two."
}
