// Package forecast forecasts, from Facts alone, what a version of etcd will do when it starts on a member.
// It follows the checks of etcdserver/bootstrap.go in their order.
package forecast

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Check is the check at which etcd dies.
type Check string

// The checks.
const (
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

type run struct {
	Forecast
	m *facts.Source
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
	r := &run{Forecast: Forecast{Version: v}, m: m, db: m.DB}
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
	r.checkCluster()
	if s := r.view.State; s != (wal.HardState{}) && (s.Commit < r.Snapshot || s.Commit > r.Last) {
		r.die(CommitRange, "state.commit %d is out of range [%d, %d]", s.Commit, r.Snapshot, r.Last)
	}
	r.indexRows()
	r.replay()
	_, member := m.Membership.Find(m.ID())
	r.Stalls = r.Starts() && (r.db.IndexKnown() && r.db.Index > r.Last || !member || r.Last == 0)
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

func (r *run) atLeast(minor, patch int) bool { return r.Version.AtLeast(minor, patch) }

// choose picks the wording of etcd 3.5 and later, or the one before.
func (r *run) choose(newer, older string) string {
	if r.atLeast(5, 0) {
		return newer
	}
	return older
}

// strictBolt reports whether this etcd has bbolt 1.3.7 or later, which checks page numbers and key order.
func (r *run) strictBolt() bool {
	return r.atLeast(5, 8) || r.Version.Minor == 4 && r.Version.Patch >= 25
}

func (r *run) openDB() {
	db := r.db
	switch {
	case db == nil || db.Size == 0:
		return
	case !db.Readable():
		r.die(OpenDB, "%s: invalid database", r.choose("failed to open database", "cannot open database"))
	case db.Size < 2*int64(db.PageSize):
		r.die(OpenDB, "%s: file size too small", r.choose("failed to open database", "cannot open database"))
	}
	for _, d := range db.Damage {
		switch d.Fault {
		case bolt.Missing:
			r.die(OpenDB, "unexpected fault address (SIGBUS)")
		case bolt.BadFreelist:
			r.die(OpenDB, "invalid freelist page: %d", d.Page)
		case bolt.Zeroed, bolt.WrongType:
			if r.strictBolt() {
				r.die(OpenDB, "assertion failed: Page expected to be: %d, but self identifies as 0, or has unexpected type/flags", d.Page)
			}
			r.die(OpenDB, "freepages: failed to get all reachable pages (page %d: invalid type)", d.Page)
		case bolt.WrongID:
			if r.strictBolt() {
				r.die(OpenDB, "assertion failed: Page expected to be: %d, but self identifies as another", d.Page)
			} else if !db.StoredFreelist {
				r.die(OpenDB, "freepages: failed to get all reachable pages (page %d: out of bounds or multiple references)", d.Page)
			}
		case bolt.OutOfRange, bolt.Repeated:
			if !db.StoredFreelist {
				r.die(OpenDB, "freepages: failed to get all reachable pages (page %d: out of bounds or multiple references)", d.Page)
			}
		case bolt.Unbounded:
			r.die(OpenDB, "runtime error: slice bounds out of range, or unexpected fault address")
		case bolt.Disordered:
			if r.strictBolt() && !db.StoredFreelist {
				r.die(OpenDB, "freepages: failed to get all reachable pages (keys on page %d are out of order)", d.Page)
			}
		default:
		}
	}
}

func (r *run) indexRows() {
	if r.db == nil {
		return
	}
	for _, bad := range r.db.BadRecords {
		if bad.Fatal {
			r.die(IndexRows, "failed to unmarshal an entry of bucket %q", bad.Bucket)
		}
	}
	for _, bad := range r.db.BadRows {
		switch {
		case bad.Flaw == mvcc.BadEncoding, bad.Flaw == mvcc.BadFieldType && !r.atLeast(7, 0):
			r.die(IndexRows, "%s", r.choose("failed to unmarshal mvccpb.KeyValue", "cannot unmarshal event"))
		case bad.Flaw == mvcc.Backwards:
			r.die(IndexRows, "%s", r.choose("'put' with an unexpected smaller revision", "put with unexpected smaller revision"))
		case bad.Flaw == mvcc.BadRevision && r.atLeast(6, 0):
			r.die(IndexRows, "invalid revision length, or invalid separator in bucket key")
		case bad.Flaw == mvcc.BadRevision && bad.Revision == 0:
			r.die(IndexRows, "runtime error: slice bounds out of range (in bytesToRev)")
		case bad.Flaw == mvcc.BadRevision && bad.Revision < 0:
			return // that key is past the end of the range that etcd reads, so it stops there
		}
	}
}

// oldLimit is the size from which etcd before 3.4.21 and 3.5.5 refuses a record.
const oldLimit = 10 << 20

func (r *run) limitsRecords() bool {
	return r.Version.Minor == 4 && r.Version.Patch < 21 || r.Version.Minor == 5 && r.Version.Patch < 5
}

// reaction is how etcd's reader takes a stretch of damage: as the end, as a torn write, or as fatal with this message.
func (r *run) reaction(d wal.Damage) (torn bool, fatal string) {
	last := d.Segment == len(r.m.WAL.Segments)-1
	switch {
	case d.Length >= oldLimit && r.limitsRecords(), d.Fault == wal.BadLength && r.Version.Minor == 5 && r.Version.Patch >= 5 && r.Version.Patch < 7:
		return false, "wal: max entry size limit exceeded"
	case d.Fault == wal.BadLength && !r.atLeast(4, 0) && d.Length > 1<<36:
		return false, "runtime error: makeslice: len out of range, or out of memory"
	case d.Fault == wal.ZeroWord && last:
		return false, ""
	case d.Fault == wal.BadLength, d.Fault == wal.CutShort, d.Torn, d.Truncated && !r.atLeast(7, 0):
		return true, ""
	case d.Fault == wal.Undecodable:
		return false, "proto: cannot parse invalid wire-format data, or illegal tag"
	case d.Fault == wal.Foreign:
		return false, "wal: conflicting metadata found"
	case d.Fault == wal.BadCRC, r.atLeast(6, 0):
		return false, "walpb: crc mismatch"
	}
	return false, "wal: crc mismatch"
}

// scanWAL is ValidSnapshotEntries, which from 3.4 reads every segment, even far below the snapshot.
func (r *run) scanWAL() {
	w := r.m.WAL
	r.view = wal.Progress{State: w.State, Markers: len(w.SnapshotRecords)}
	if n := len(w.Runs); n > 0 {
		r.view.Last = w.Runs[n-1].Last
	}
	if !r.atLeast(4, 0) {
		return
	}
	if w.Largest >= oldLimit && r.limitsRecords() {
		r.die(OversizeItem, "wal: max entry size limit exceeded")
	}
	r.meetDamage(0)
}

// meetDamage finds the first damage from a segment on, and what etcd then knows.
func (r *run) meetDamage(from int) {
	w := r.m.WAL
	at := slices.IndexFunc(w.Damage, func(d wal.Damage) bool {
		skipped := d.Fault == wal.Mislabelled && d.Label != 4 || d.Segment == from && d.Fault == wal.BadSeed ||
			d.Fault == wal.ZeroWord && d.Offset == 0 && d.Segment == from && from < len(w.Segments)-1
		return d.Segment >= from && !skipped
	})
	if at < 0 {
		return
	}
	r.damage = &w.Damage[at]
	if _, fatal := r.reaction(*r.damage); fatal != "" {
		r.die(ReadWAL, "%s", fatal)
	} else {
		r.view = r.damage.Before
	}
}

func (r *run) chooseSnapshot() {
	markers := slices.DeleteFunc(slices.Clone(r.m.WAL.SnapshotRecords[:r.view.Markers]), func(k wal.SnapshotRecord) bool { return k.Index > r.view.State.Commit })
	if n := len(markers); r.atLeast(7, 0) && n > 0 {
		r.Snapshot = markers[n-1].Index
	}
	for _, s := range slices.Backward(r.m.Snaps) {
		recorded := slices.ContainsFunc(markers, func(k wal.SnapshotRecord) bool { return k.Index == s.Index && k.Term == s.Term })
		if !r.atLeast(7, 0) && s.Damage == "" && (recorded || !r.atLeast(4, 0)) {
			r.Snapshot, r.snap = s.Index, s
			break
		}
	}
	if r.Version.Minor == 6 && r.snap.V2Keys > 0 {
		r.die(V2Content, "detected disallowed custom content in v2store for stage --v2-deprecation=write-only")
	}
}

func (r *run) matchDB() {
	if r.db.IndexOrZero() >= r.Snapshot {
		return
	}
	switch spare := r.m.SnapDB(r.Snapshot); {
	case spare == nil:
		r.die(DBSnapshot, "%s: failed to find database snapshot file (snap: snapshot file doesn't exist)",
			r.choose("failed to recover v3 backend from snapshot", "recovering backend from snapshot error"))
	case r.db == nil:
		r.die(DBSnapshot, "database file of the backend is missing")
	case spare.Index < r.Snapshot && spare.Index != 0:
		r.die(DBSnapshot, "database file (index %d) does not match with snapshot (index %d)", spare.Index, r.Snapshot)
	default:
		r.db = spare
		r.openDB()
	}
}

// readWAL is Open and ReadAll, from the last segment that starts at or before the snapshot.
func (r *run) readWAL() {
	w := r.m.WAL
	opening, reading := r.choose("failed to open WAL", "open wal error"), r.choose("failed to read WAL, cannot be repaired", "read wal error")
	from := -1
	for i, s := range w.Segments {
		if s.From <= r.Snapshot {
			from = i
		}
	}
	if from < 0 {
		r.die(FindSegment, "%s: wal: file not found", opening)
	}
	for i := max(from, 0) + 1; i < len(w.Segments); i++ {
		if w.Segments[i].Seq != w.Segments[i-1].Seq+1 {
			r.die(FindSegment, "%s: wal: file sequence numbers do not increase continuously", opening)
		}
	}
	if r.damage == nil || r.damage.Segment < from {
		r.damage = nil
		r.meetDamage(max(from, 0))
	}
	r.Commit, r.Last = r.view.State.Commit, max(r.view.Last, r.Snapshot)
	seen := len(w.Damage)
	if d := r.damage; d != nil {
		seen = slices.Index(w.Damage, *d)
		if r.Cuts = d.Segment == len(w.Segments)-1; !r.Cuts {
			r.die(ReadWAL, "%s: unexpected EOF", reading)
		}
	}
	for _, d := range w.Damage[:seen] {
		if entryOrState := d.Label == 2 || d.Label == 3; d.Fault == wal.Mislabelled && d.Segment >= from && (!entryOrState || d.Before.Last >= r.Snapshot) {
			r.die(ReadWAL, "%s: unexpected block type %d", reading, d.Label)
		}
	}
	for _, j := range w.Jumps {
		if j.Damages <= seen && j.Segment >= from && j.Next > max(j.After, r.Snapshot)+1 {
			r.die(EntryOrder, "%s: wal: slice bounds out of range, snapshot[Index: %d], current entry[Index: %d]", reading, r.Snapshot, j.Next)
		}
	}
	if w.Member == 0 || r.damage != nil && r.damage.Segment == 0 && r.damage.Offset <= 16 {
		r.die(Identity, "cannot use none as id")
	}
	r.Cuts = r.Cuts && r.Starts()
}

func (r *run) checkCluster() {
	if r.db != nil && r.atLeast(6, 0) {
		if stored := etcd.OnDisk(r.db.StorageVersion); stored.Minor > r.Version.Minor {
			r.die(Version, "version %q is not supported", r.db.StorageVersion)
		}
	}
	// Up to 3.5, but for 3.5.0, the cluster version comes from the raft snapshot and the log, not from the db.
	version := r.m.Version
	if fromDB := r.atLeast(6, 0) || r.Version == (etcd.Version{Minor: 5}); !fromDB && r.Snapshot > 0 && !r.snap.Version.Known() && r.Last == r.Snapshot {
		version = etcd.Version{}
	}
	if version.Minor > r.Version.Minor {
		r.die(Version, "%s", r.tooNew())
	}
	if r.db == nil || !r.atLeast(6, 0) {
		return
	}
	raised := r.m.Node != nil && r.m.Node.Flags["max-learners"]+r.m.Node.Flags["experimental-max-learners"] != ""
	learners := r.db.Membership.ConfState().Learners
	if r.Version.Minor == 6 { // it first corrects the db from the raft snapshot
		learners = slices.DeleteFunc(learners, func(id etcd.ID) bool { return slices.Contains(r.snap.Membership.ConfState().Voters, id) })
	}
	if len(learners) > 1 && !raised {
		r.die(Learners, "membership: too many learner members in cluster")
	}
}

func (r *run) tooNew() string {
	return r.choose("invalid downgrade; server version is lower than determined cluster version", "cluster cannot be downgraded")
}

// meetsNewerVersion reports whether the raft snapshot or an entry after it sets a cluster version that etcd refuses.
func (r *run) meetsNewerVersion() bool {
	if r.Version.Minor == 5 && r.db != nil && r.db.Downgrading {
		return false // 3.5 then looks at the target alone (mustDetectDowngrade)
	}
	if readsSnap := r.Version.Minor == 5 && r.Version.Patch > 0; readsSnap && r.snap.Version.Minor > 5 {
		return true
	}
	return slices.ContainsFunc(r.m.WAL.Versions, func(set facts.VersionChange) bool {
		return set.Version.Minor > r.Version.Minor && set.Index > r.Snapshot && set.Index <= r.Commit
	})
}

// replay covers the entries after the snapshot, which etcd applies again at every start.
func (r *run) replay() {
	w := r.m.WAL
	switch {
	case r.Version.Minor == 6 && max(w.V2Keys.Last, w.V2Syncs.Last) > r.Snapshot:
		r.die(V2Content, "detected disallowed v2 WAL for stage --v2-deprecation=write-only")
	case r.atLeast(7, 0) && w.V2Keys.Last > r.Snapshot:
		r.die(V2Content, "unexpected non-metadata legacy v2 request")
	}
	if r.meetsNewerVersion() {
		r.die(BeforeDowngrade, "%s", r.tooNew())
	}
	for _, cc := range w.ConfChanges {
		if cc.Change == wal.RemoveMember && cc.Member.ID == w.Member && cc.Index > r.Snapshot && cc.Index <= r.Commit {
			r.die(Removed, "the member has been permanently removed from the cluster")
		}
	}
}
