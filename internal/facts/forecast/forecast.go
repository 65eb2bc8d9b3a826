// Package forecast says, from Facts alone, what a version of etcd will do when it starts on a member.
// It follows the checks of server/etcdserver/bootstrap.go in their order. release.go has what differs between versions.
package forecast

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// Check is the check at which etcd dies.
type Check string

// The checks.
const (
	ReadDisk     Check = "read-disk"
	OpenDB       Check = "open-db"
	ReadWAL      Check = "read-wal"
	V2Content    Check = "v2-content"
	DBSnapshot   Check = "db-snapshot"
	Version      Check = "version"
	FindSegment  Check = "find-segment"
	EntryOrder   Check = "entry-order"
	OversizeItem Check = "oversize-entry"
	Identity     Check = "identity"
	Learners     Check = "learners"
	CommitRange  Check = "commit-range"
	IndexRows    Check = "index-rows"
	Removed      Check = "removed"
	// BeforeDowngrade means that etcd starts from a raft snapshot from before a downgrade, and meets the newer version again.
	BeforeDowngrade Check = "before-downgrade"
)

// Forecast is what etcd will do.
type Forecast struct {
	Version etcd.Version
	// Fails is the check that kills etcd, or "", and Message what it logs.
	Fails   Check
	Message string
	// Stalls is set when etcd stays up but never completes a write.
	Stalls bool
	// Snapshot is the raft snapshot that etcd starts from. Commit and Last are as far as it reads the log.
	Snapshot, Commit, Last etcd.Index
	// Cuts is set when etcd will itself cut the log off at its first damage.
	Cuts bool
}

// Starts reports whether the process stays up.
func (f Forecast) Starts() bool { return f.Fails == "" }

// Serves reports whether etcd starts and can take writes, given a quorum and no alarm.
func (f Forecast) Serves() bool { return f.Starts() && !f.Stalls }

// run is one start of etcd, followed step by step.
type run struct {
	Forecast
	etcd release
	m    *facts.Source
	// db is the one that etcd ends up using.
	db   *facts.DB
	snap facts.Snap
	// damage is the first that etcd's reader meets.
	damage *wal.Damage
	view   wal.Progress
}

// Predict forecasts the start of a data dir. An unknown version stands for the newest patch of the one on disk.
func Predict(m *facts.Source, v etcd.Version) Forecast {
	if !v.Known() {
		v = DefaultVersion(m)
	}
	r := &run{Forecast: Forecast{Version: v}, etcd: release{v}, m: m, db: m.DB}
	r.openDB()
	if m.WAL == nil {
		r.indexRows()
		r.Stalls = r.Starts() && !r.db.Blank()
		return r.Forecast
	}
	r.scanWAL()
	r.chooseSnapshot()
	r.matchDB()
	r.readWAL()
	r.checkVersions()
	r.countLearners()
	r.loadHardState()
	r.indexRows()
	r.replay()
	_, member := m.Membership.Find(m.ID())
	// etcd applies no entry at or below the consistent index, so with a db ahead of the log new writes never complete.
	dbAhead := r.db.IndexKnown() && r.db.Index > r.Last
	r.Stalls = r.Starts() && (dbAhead || !member || r.Last == 0)
	return r.Forecast
}

// DefaultVersion is the version that the node is set up to run, or else the newest patch of the one on disk.
func DefaultVersion(m *facts.Source) etcd.Version {
	switch {
	case m.Node != nil && m.Node.Version.Known():
		return m.Node.Version
	case m.Version.Minor >= etcd.OldestMinor:
		return m.Version
	}
	return etcd.Latest(5)
}

// die records the first failure. The later checks still run, to fill in the indices.
func (r *run) die(check Check, format string, args ...any) {
	if r.Fails == "" {
		r.Fails, r.Message = check, fmt.Sprintf(format, args...)
	}
}
