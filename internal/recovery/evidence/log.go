package evidence

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// Source is what one source holds besides its dbs.
type Source struct {
	Name    string
	Store   store.Kind
	DataDir bool
	// Carved is set if its files were carved from a disk image.
	Carved bool
	// DB is where its own db stands, or nil if it has none. IndexLost is set if its consistent index cannot be read.
	DB        *verdict.Point
	IndexLost bool
	// Log is nil unless the source has a WAL with an entry or a raft snapshot in it.
	Log *Log
	// Snapshot is the index of the newest sound .snap file, or 0.
	Snapshot etcd.Index
	// Terms holds the terms that its entries and raft snapshots show.
	Terms []TermSpan
	Eras  etcd.Eras
	// Members is the latest that it shows. Unlike Eras it may be a best guess, which is fit only to count.
	Members etcd.Membership
	V2      V2Keys
	// Cuts holds the places at which etcd has cut acknowledged writes from its log, where those can be put back.
	Cuts []verdict.Cut
}

// TermAt returns the term of the entry at an index, if the source shows it.
func (s Source) TermAt(index etcd.Index) (uint64, bool) {
	for _, t := range s.Terms {
		if t.First <= index && index <= t.Last {
			return t.Term, true
		}
	}
	return 0, false
}

// TermSpan is some indices of one term.
type TermSpan struct {
	etcd.Span
	Term uint64
}

// V2Keys names a member's v2 user keys, which replay does not make.
type V2Keys struct {
	// InSnap are in its newest raft snapshot, and InLog in the entries after that.
	InSnap, InLog []string
	// LastWrite is the last entry that writes one, or 0.
	LastWrite etcd.Index
}

// Birth is how a log begins.
type Birth string

// The beginnings.
const (
	// Purged logs have lost their first entries, as any that has been in use for long.
	Purged    Birth = ""
	BornEmpty Birth = "empty"
	Restored  Birth = "restored"
)

// Log is one member's raft log. kine's table is a log too, with a revision for an index and no terms.
type Log struct {
	Member, Cluster etcd.ID
	Birth           Birth
	Runs            []etcd.Span
	End             wal.Position
	State           wal.HardState
	// LastWrite is the last entry that can make a revision, or 0.
	LastWrite etcd.Index
	// Resets lists the entries that --force-new-cluster added.
	Resets []etcd.Index
	Ending wal.Ending
	// Undecoded counts the bytes at the end that do not decode.
	Undecoded   int64
	LastSegment string
	// StraySegment names a segment that is another member's, if there is one.
	StraySegment string
}

// First is the index of the first entry, or 0.
func (l *Log) First() etcd.Index {
	if len(l.Runs) == 0 {
		return 0
	}
	return l.Runs[0].First
}

// LogPair is how two logs relate.
type LogPair struct {
	A, B string
	// SharedThrough is the last index at which both hold the same request. By log matching, all before it is shared.
	SharedThrough etcd.Index
	// ForkAt is the first index at which they differ as one history cannot, or 0. Entry describes the entry there.
	ForkAt etcd.Index
	Entry  wal.EntrySummary
	// Later names the log that was written wholly after the other since they parted, by the clocks in the IDs of their
	// requests. It is empty if one leads on from the other, or if no member proposed to both.
	Later string
	// Outlived names the source whose member, as the other's log shows, went on to serve past the end of its own.
	Outlived string
}

// Scope is the logs that are taken as one history, which the dbs are then measured against.
type Scope struct {
	// Logs names their sources, furthest ahead first.
	Logs []string
	// Committed is the index through which the first is known to be committed.
	Committed etcd.Index
	// LeftOut names the sources of another history. Nothing in them is measured.
	LeftOut []string
	// Trusted names the source whose rows no mere likeness may replace, or is "".
	Trusted string
}
