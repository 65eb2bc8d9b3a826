package step

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// DBFault is why a member's db must be replaced.
type DBFault int

// The faults of a db.
const (
	DBSound DBFault = iota
	DBBlank
	DBDamaged
	DBCorrupt
	DBMisindexed
	DBDiverged
	DBBehindSnapshot
	DBLacksCutWrites
	DBUnreadable
)

func (f DBFault) String() string {
	return [...]string{
		DBSound:          "it is sound",
		DBBlank:          "it is missing or blank",
		DBDamaged:        "it is damaged",
		DBCorrupt:        "some of its values are corrupt",
		DBMisindexed:     "its consistent index is wrong",
		DBDiverged:       "it has diverged from the log",
		DBBehindSnapshot: "it is behind the raft snapshot",
		DBLacksCutWrites: "it lacks the writes that etcd cut from its log",
		DBUnreadable:     "the disk cannot read all of it",
	}[f]
}

// WALFault is why a member's WAL cannot stay as it is. WALBadTail calls for TrimWAL, and every other fault for NewWAL.
type WALFault int

// The faults of a WAL.
const (
	WALSound WALFault = iota
	WALBadTail
	WALMissing
	WALDamaged
	WALCommitOutOfRange
	WALBehindDB
	WALNoSnapshot
	WALBeforeDowngrade
	WALBehindResult
	WALLeadsElsewhere
	WALUnreadable
)

func (f WALFault) String() string {
	return [...]string{
		WALSound:            "it is sound",
		WALBadTail:          "it ends in bytes that do not decode",
		WALMissing:          "there is none",
		WALDamaged:          "the old one is damaged",
		WALCommitOutOfRange: "the old one's commit index is out of range",
		WALBehindDB:         "the old one ends before the db's consistent index",
		WALNoSnapshot:       "the old one does not lead on from a raft snapshot that etcd can use",
		WALBeforeDowngrade:  "etcd would replay the old one from before the downgrade",
		WALBehindResult:     "the rebuilt db is ahead of the old one",
		WALLeadsElsewhere:   "the db will no longer be what the old log leads to",
		WALUnreadable:       "the disk cannot read all of the old one",
	}[f]
}

// NeedsNewWAL reports whether trimming the old WAL would not do.
func (f WALFault) NeedsNewWAL() bool { return f != WALSound && f != WALBadTail }

// ReplaceDB says why the rebuilt db takes the place of the member's own.
type ReplaceDB struct{ Why DBFault }

func (s ReplaceDB) String() string { return fmt.Sprintf("Replace the db, since %s.", s.Why) }

// ClearCorrupt clears the CORRUPT alarm of a lone member.
type ClearCorrupt struct{}

func (ClearCorrupt) String() string {
	return "Clear the CORRUPT alarm: the result has been checked against the log."
}

// ClearNoSpace drops a lone member's history, and clears its NOSPACE alarm.
type ClearNoSpace struct {
	Revision etcd.Revision
	// Before and After are the db's sizes.
	Before, After int64
}

func (s ClearNoSpace) String() string {
	return fmt.Sprintf("Compact at revision %d, defragment, and clear NOSPACE: the db goes from %s to %s. Only old revisions are dropped.",
		s.Revision, prose.Size(s.Before), prose.Size(s.After))
}

// TrimWAL zeroes the end of a segment that Swap keeps.
type TrimWAL struct {
	// File is relative to member/.
	File   string
	Offset int64
}

func (s TrimWAL) String() string {
	return fmt.Sprintf("Zero %s from offset %d, since %s.", s.File, s.Offset, WALBadTail)
}

// LeaveOut names the files that the new member does without, since the disk cannot read them. Swap does not keep them.
type LeaveOut struct{ Files []string }

func (s LeaveOut) String() string {
	return fmt.Sprintf("Leave out %s, which the disk cannot read. etcd starts without that.", prose.List(s.Files, 5))
}

// NewWAL starts a log at a new raft snapshot of the rebuilt db, and makes the db agree with that snapshot.
type NewWAL struct {
	Why             WALFault
	Member, Cluster etcd.ID
	State           wal.HardState
	// Snapshot is the entry at which the raft snapshot stands.
	Snapshot   wal.Position
	Membership etcd.Membership
	Version    etcd.Version
	// KeepV2 carries over the v2 user keys of the member's newest raft snapshot.
	KeepV2 bool
	// Tail says which log supplies the entries after Snapshot, up to TailEnd.
	Tail    verdict.Tail
	TailEnd etcd.Index
}

func (s NewWAL) String() string {
	return fmt.Sprintf("Start a new WAL at a new raft snapshot, index %d, since %s.", s.Snapshot.Index, s.Why)
}

// Swap installs the rebuilt db in one member, with its new WAL or the files of its old one.
type Swap struct {
	Member etcd.ID
	// Commit and Last are those of the member's present log. Undo needs them to tell whether going back is safe.
	Commit, Last etcd.Index
	// Segments and Snaps are the original's files that the new member keeps.
	Segments, Snaps []File
}

// File is a file of a member. Its name is relative to member/.
type File struct {
	Name string
	Size int64
}

func (Swap) String() string {
	return "Stage the new member/ beside the old, check it, and swap the two."
}
