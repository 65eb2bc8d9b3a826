package evidence

import (
	"cmp"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild/verdict"
)

// The files of a source that are not named as they are on disk.
const (
	// MainDB is a member's db, a backup, or kine's table.
	MainDB = "snap/db"
	// OlderCommit is the state under the main db's other meta page.
	OlderCommit = MainDB + " (older commit)"
)

// ReplicaID names a replica. The zero value stands for none.
type ReplicaID struct{ Source, File string }

// Compare orders IDs by name.
func (id ReplicaID) Compare(other ReplicaID) int {
	return cmp.Or(cmp.Compare(id.Source, other.Source), cmp.Compare(id.File, other.File))
}

// SameFile reports whether two replicas are commits of one file.
func (id ReplicaID) SameFile(other ReplicaID) bool {
	inMain := func(file string) bool { return file == MainDB || file == OlderCommit }
	return id == other || id.Source == other.Source && inMain(id.File) && inMain(other.File)
}

// Replica is one state of the store that some file holds.
type Replica struct {
	ID ReplicaID
	// Index is the consistent index, or 0 if that is lost. Term is its entry's, or 0 where the db cannot tell it.
	Index etcd.Index
	Term  uint64
	// Revision is the db's own, and LastRow that of the last row that can be read.
	Revision, LastRow etcd.Revision
	// Compacted is the revision from which it holds every row.
	Compacted etcd.Revision
	// Damaged is set if it has lost rows or small buckets.
	Damaged bool
	// JustRestored is set for a db that holds keys at term 1, as only one does that a restore has just written.
	JustRestored bool
	// PastCommit is set if its index is past what the log has committed, and the log's tail is not shown to lead to it.
	// It is then held to the committed entries alone.
	PastCommit bool
	Audit      Audit
	// Reported is the verdict that it came with, if it was measured on its own host or is kine's.
	Reported *verdict.Verdict
}

// Audit is what the log says of a replica, short of a replay.
type Audit struct {
	// Tied is set if the log is shown to have written some of its rows. CheckedFrom is the first of those since the
	// log's last gap.
	Tied        bool
	CheckedFrom etcd.Revision
	// OtherTerm is set if the committed entry at its index has another term than it records.
	OtherTerm bool
	// AheadOfIndex is set if its last rows match entries past its index, and none before.
	AheadOfIndex bool
	// Rotten lists the rows whose bytes had changed, and that were set right from their entries.
	Rotten []Flaw
	// Unlogged lists the rows that an entry of the log must have written, and none did.
	Unlogged []Flaw
	// Missing lists the writes that cannot have failed, and that it does not show.
	Missing []Flaw
}

// Flaw is one point on which the log contradicts a replica. Lists of them are in the log's order.
type Flaw struct {
	Key string
	// Revision is the row's, and Index the entry's. Either is 0 where it is not known. Entry describes the first entry of a list.
	Revision etcd.Revision
	Index    etcd.Index
	Entry    string
}

// Salvage is what came of scanning a damaged db for loose pages.
type Salvage struct {
	Report mvcc.Salvage
	// Uncertain lists the stretches below the compact revision in which a key's last row may be missing.
	Uncertain []mvcc.Hole
	// MaybeDeleted and Withheld are as in the report, by name.
	MaybeDeleted, Withheld []string
	// Rewritten names the keys whose last write in the log the salvage lacked, and that get it under a new revision.
	Rewritten []string
}

// Note is a loss that a source reports of itself, in the words of the code that found it.
type Note struct {
	// Damage is set if damage caused it, and not rows that vanished.
	Damage bool
	Text   string
	Keys   []string
}
