// Package facts reduces a source to one plain value. Rules, planners and reports read nothing else, so a member on
// another host is judged by the same code as a local one. Facts hold no values of keys.
//
// The package has only values and pure functions. Of describes contents that are already open; package session adds what
// takes the engine, the host or other files.
package facts

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/custody"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Source is what is known of one source.
type Source struct {
	source.Header
	Files []fileio.Stat `json:"files"`
	// Unread is set for that kind of source. It has no other field but its name, and HostFacts if it is vacant.
	Unread *Unread `json:"unread,omitempty"`
	// Pick is set for a backup that was taken from a folder.
	Pick *Pick `json:"pick,omitempty"`
	// Unreadable is what the disk did not return, of the bytes that were asked for.
	Unreadable []source.Unreadable `json:"unreadable,omitempty"`
	// DB and WAL are nil when the source has none.
	DB       *DB    `json:"db"`
	WAL      *WAL   `json:"wal"`
	SpareDBs []DB   `json:"spare_dbs,omitempty"`
	Snaps    []Snap `json:"snaps,omitempty"`
	// Broken describes the .wal.broken files, if they were read.
	Broken []BrokenSegment `json:"broken_segments,omitempty"`
	// Carved is set if the db or the WAL was carved from a disk image.
	Carved bool `json:"carved,omitempty"`
	// Kine is set for that kind of source, which has none of the above.
	Kine *Kine `json:"kine,omitempty"`
	// K3s is nil unless there is a token, or a server's files, to hold against the store.
	K3s *k3s.Check `json:"k3s,omitempty"`
	// Hog is set under a NOSPACE alarm, if the db could be read.
	Hog *Hog `json:"hog,omitempty"`
	// Migration is set if kine's database and an etcd data dir lie side by side.
	Migration *Migration `json:"migration,omitempty"`

	// Eras is raft's view of the members, as far as the files prove it.
	Eras etcd.Eras `json:"eras,omitempty"`
	// Membership, Alarms and Version are the latest that any file shows, the log included.
	Membership etcd.Membership `json:"membership"`
	Alarms     []etcd.Alarm    `json:"alarms,omitempty"`
	Version    etcd.Version    `json:"version"`
	// V2InSnap and V2InLog name the v2 user keys in the newest raft snapshot and in the entries after it.
	V2InSnap []string `json:"v2_keys_in_snap,omitempty"`
	V2InLog  []string `json:"v2_keys_in_log,omitempty"`

	// Proof is what the engine makes of this source alone, or nil if it was not run. Unbuildable is its error.
	Proof       *recovery.Proof `json:"proof,omitempty"`
	Unbuildable string          `json:"unbuildable,omitempty"`
	// FailedCheck is set if that error is the checker's: the files lead to a state that they do not bear out.
	FailedCheck bool `json:"failed_check,omitempty"`

	Workloads
	HostFacts
}

// Unread is why a source could not be opened.
type Unread struct {
	Why string `json:"why"`
	// Vacant is set if its host was reached, and there is nothing at the path but at most an empty data dir.
	Vacant bool `json:"vacant,omitempty"`
}

// Hog is the prefix with the most live data, and what shows who writes there.
type Hog struct {
	Prefix string `json:"prefix"`
	Newest string `json:"newest_key"`
	// Writers are the field managers of its newest objects, or the etcd users of its newest writes, the busiest first.
	Writers []string `json:"writers,omitempty"`
}

// Workloads is what the store holds for Kubernetes.
type Workloads struct {
	// Kubernetes is nil if the store is not Kubernetes', or was not audited.
	Kubernetes *kube.Health `json:"kubernetes,omitempty"`
}

// HostFacts is what the host, rather than the files, says of a member.
type HostFacts struct {
	Holder *source.Holder `json:"holder,omitempty"`
	// Live is what the running etcd says of itself, or nil if it was not asked.
	Live       *health.Status `json:"live,omitempty"`
	Supervisor service.Reason `json:"supervisor,omitzero"`
	Node       *distro.Node   `json:"node,omitempty"`
	Disk       scratch.Space  `json:"disk"`
	// Owner is that of the data dir.
	Owner    fileio.Stat `json:"owner"`
	Jobs     []Job       `json:"jobs,omitempty"`
	Siblings []Sibling   `json:"siblings,omitempty"`
	// Tombstone is set if k3s or rke2 has left that file in the data dir.
	Tombstone bool `json:"tombstone,omitempty"`
	// Custody is what the supervisor does to the data dir.
	Custody custody.Custody `json:"custody,omitzero"`
}

// Supervised reports whether something would start the server at any moment.
func (s HostFacts) Supervised() bool { return !s.Supervisor.IsZero() }

// Job is a repair or restore that has left something in the data dir.
type Job struct {
	ID         string   `json:"id"`
	Command    string   `json:"command"`
	Places     []string `json:"places"`
	Unfinished bool     `json:"unfinished"`
	Kept       string   `json:"kept"`
	// Joining is set for a replacement whose new member has yet to be promoted and checked.
	Joining bool `json:"joining,omitempty"`
	// Revision is the one that it left the member at, if clients may have been served from there on, or else 0.
	Revision etcd.Revision `json:"revision,omitempty"`
	// Stands is set if it is done and has not been undone. Cluster is then the one that it left the member in, or 0 if unknown.
	Stands  bool    `json:"stands,omitempty"`
	Cluster etcd.ID `json:"cluster,omitempty"`
	// SalvagedAlone is set if its result is in place, and was rebuilt key by key from nothing but the files that it replaced.
	SalvagedAlone bool `json:"salvaged_alone,omitempty"`
}

// LastJob returns the latest job, or the zero Job.
func (s HostFacts) LastJob() (job Job) {
	if n := len(s.Jobs); n > 0 {
		job = s.Jobs[n-1]
	}
	return job
}

// Sibling is a member folder that was set aside near the data dir.
type Sibling struct {
	Path     string        `json:"path"`
	Revision etcd.Revision `json:"revision"`
}

// DB is one db file.
type DB struct {
	File     string          `json:"file"`
	Size     int64           `json:"size"`
	PageSize int             `json:"page_size"`
	Metas    [2]bolt.Meta    `json:"metas"`
	Checksum source.Checksum `json:"checksum"`
	// StoredFreelist is set when bbolt can open the file without walking the tree.
	StoredFreelist bool `json:"stored_freelist"`
	mvcc.Condition
	// AtOdds is set when the db is not what the end of its log suggests. That is a reason to replay, and no verdict.
	AtOdds bool `json:"at_odds_with_log,omitempty"`
	// Contradicted is set if a member that runs gives another hash at this db's revision. That is asked only where
	// the quorum of the running members rests on a copy.
	Contradicted bool `json:"contradicted,omitempty"`
	// Downgrading is set from `etcdctl downgrade enable` until all members run the older version.
	Downgrading bool `json:"downgrading,omitempty"`

	Index          etcd.Index      `json:"consistent_index"`
	Term           uint64          `json:"term"`
	Revision       etcd.Revision   `json:"revision"`
	LastRow        etcd.Revision   `json:"last_row"`
	Compacted      etcd.Revision   `json:"compact_revision"`
	Finished       etcd.Revision   `json:"finished_compaction"`
	ClusterVersion etcd.Version    `json:"cluster_version"`
	StorageVersion string          `json:"storage_version"`
	Membership     etcd.Membership `json:"membership"`
	AuthEnabled    bool            `json:"auth_enabled"`
	Users          int             `json:"users"`
	Leases         int             `json:"leases"`
	// ConfState is the meta bucket's key of that name, which etcd keeps from 3.5.
	ConfState etcd.ConfState `json:"conf_state,omitzero"`

	// The rest is known only when every row was read.
	Keys *Keys `json:"keys,omitempty"`
}

// Keys describes the key bucket.
type Keys struct {
	mvcc.Summary
	Rows int `json:"rows"`
	// Packed is the size of the db after compaction and defragmentation.
	Packed int64   `json:"packed_size"`
	Space  []Usage `json:"space"`
	// Orphans counts the live keys whose lease does not exist.
	Orphans int `json:"orphans"`
	// Purge is the revision that deleted the most keys.
	Purge struct {
		Revision etcd.Revision `json:"revision"`
		Keys     int           `json:"keys"`
	} `json:"largest_delete"`
	// Samples are some rows' checksums, by which two sources can be shown to share a history.
	Samples []Sample `json:"samples"`
}

// Sample identifies one row.
type Sample struct {
	mvcc.RevKey
	Sum uint32 `json:"sum"`
}

// Usage is the space that the keys under one prefix take.
type Usage struct {
	Prefix  string `json:"prefix"`
	Keys    int    `json:"keys"`
	Live    int64  `json:"live_bytes"`
	History int64  `json:"history_bytes"`
}

// Readable reports whether bbolt can open the file at all.
func (d *DB) Readable() bool { return d != nil && (d.Metas[0].Valid || d.Metas[1].Valid) }

// IndexKnown reports whether the consistent index could be read.
func (d *DB) IndexKnown() bool { return d.Readable() && !slices.Contains(d.Lost, mvcc.MetaBucket) }

// IndexOrZero is the consistent index as etcd would take it: 0 for a db that is missing.
func (d *DB) IndexOrZero() etcd.Index {
	if d == nil {
		return 0
	}
	return d.Index
}

// RevisionKnown reports whether the last row could be read.
func (d *DB) RevisionKnown() bool {
	return d.IndexKnown() && (len(d.Holes) == 0 || d.Holes[len(d.Holes)-1].Before != mvcc.End)
}

// Blank reports whether the db is absent, empty, or has never applied an entry.
func (d *DB) Blank() bool {
	if d == nil || d.Size == 0 {
		return true
	}
	return d.Readable() && d.Whole() && d.Index == 0 && d.LastRow == 0
}

// Truncated reports whether the file is shorter than its meta page says.
func (d *DB) Truncated() bool { return d.Readable() && d.Size < d.Allocated }

// Sound reports whether nothing at all is wrong with the file's structure.
func (d *DB) Sound() bool {
	if !d.Readable() || d.Truncated() {
		return false
	}
	badMeta := func(m bolt.Meta) bool { return !m.Valid || m.BadHeader }
	return d.Whole() && len(d.Damage) == 0 && !slices.ContainsFunc(d.Metas[:], badMeta)
}

// WAL is one member's log.
type WAL struct {
	wal.Summary
	First etcd.Index   `json:"first_index"`
	End   wal.Position `json:"end"`
	Runs  []etcd.Span  `json:"runs"`
	// Unapplied counts the entries past the consistent index, split at each raft snapshot.
	Unapplied   []EntryCounts    `json:"unapplied,omitempty"`
	ConfChanges []wal.ConfChange `json:"conf_changes,omitempty"`
	// Versions holds the entries that set the cluster version.
	Versions []VersionChange `json:"cluster_versions,omitempty"`
	// V2Keys and V2Syncs span the v2 requests that 3.6 refuses to replay.
	V2Keys  etcd.Span `json:"v2_requests"`
	V2Syncs etcd.Span `json:"v2_syncs"`
	// LastWrite is the last entry that can make a revision.
	LastWrite etcd.Index `json:"last_write"`
	// Settled is the last such entry that is committed. Every other log of the cluster that reaches it has the same one.
	Settled Mark `json:"settled,omitzero"`
	// Contradicted is set if a member that serves, with the same cluster ID, has another entry there that is no deposed leader's.
	Contradicted bool `json:"contradicted,omitempty"`
	// HistoricTxns counts transactions that write and also read at a fixed revision. Only a deep check counts them.
	HistoricTxns int `json:"historic_txns,omitempty"`
}

// Mark identifies one entry, by its position and its payload's checksum.
type Mark struct {
	wal.Position
	Sum uint32 `json:"sum"`
}

// MarkOf identifies an entry.
func MarkOf(e wal.Entry) Mark { return Mark{wal.Position{Term: e.Term, Index: e.Index}, e.Sum} }

// VersionChange is an entry that sets the cluster version.
type VersionChange struct {
	Index   etcd.Index   `json:"index"`
	Version etcd.Version `json:"version"`
}

// EntryCounts counts the entries of a span by operation.
type EntryCounts struct {
	etcd.Span
	Ops map[string]int `json:"ops"`
	// Effective counts those that can change the db.
	Effective int `json:"effective"`
}

// Through sums the unapplied entries up to a raft snapshot's index.
func (w *WAL) Through(index etcd.Index) EntryCounts {
	total := EntryCounts{Ops: map[string]int{}}
	for _, c := range w.Unapplied {
		if c.Last <= index {
			total.Effective += c.Effective
			for op, n := range c.Ops {
				total.Ops[op] += n
			}
		}
	}
	return total
}

// TookSnapshot reports whether the log shows that the member's db came from a leader, as it joined or to catch up.
func (w *WAL) TookSnapshot() bool {
	return w != nil && slices.ContainsFunc(w.Jumps, func(j wal.Jump) bool { return j.After != 0 || w.Segments[0].Seq == 0 })
}

// HasRecords reports whether the log holds anything that says whose it is.
func (w *WAL) HasRecords() bool { return w != nil && (w.Member != 0 || len(w.Runs) > 0) }

// Snap is one raft snapshot file.
type Snap struct {
	Name       string          `json:"name"`
	Index      etcd.Index      `json:"index"`
	Term       uint64          `json:"term"`
	ConfState  etcd.ConfState  `json:"conf_state"`
	Membership etcd.Membership `json:"membership"`
	Version    etcd.Version    `json:"version"`
	V2Keys     int             `json:"v2_keys"`
	Damage     string          `json:"damage,omitempty"`
}

// ID is the member's own ID, or 0. Only the WAL holds it.
func (m *Source) ID() etcd.ID {
	if m.WAL == nil {
		return 0
	}
	return m.WAL.Member
}

// Self is the member's own entry in the membership.
func (m *Source) Self() (etcd.Member, bool) {
	if self, ok := m.Membership.Find(m.ID()); ok || m.ID() != 0 {
		return self, ok
	}
	for _, member := range m.Membership.Members {
		if len(m.Membership.Members) == 1 || m.Node != nil && member.Name == m.Node.Name {
			return member, true
		}
	}
	return etcd.Member{}, false
}

// SingleMember reports whether the member is, for certain, the only one of its cluster.
func (m *Source) SingleMember() bool {
	if _, ok := m.Self(); !ok || len(m.Membership.Members) != 1 {
		return false
	}
	// A removal that is not known to be committed may yet be replaced.
	return m.WAL == nil || !slices.ContainsFunc(m.WAL.ConfChanges, func(cc wal.ConfChange) bool {
		return cc.Change == wal.RemoveMember && cc.Index > m.WAL.State.Commit && (m.DB == nil || cc.Index > m.DB.Index)
	})
}

// SnapDB returns the db that the leader sent with the raft snapshot at an index, or nil.
func (m *Source) SnapDB(index etcd.Index) *DB {
	name := fmt.Sprintf("snap/%016x.snap.db", uint64(index))
	if at := slices.IndexFunc(m.SpareDBs, func(d DB) bool { return d.File == name }); at >= 0 {
		return &m.SpareDBs[at]
	}
	return nil
}

// Survey is several sources, looked at together.
type Survey struct {
	Members []*Source `json:"members"`
	// Joint is what the engine makes of all of them, or nil if it was not run.
	Joint *recovery.Proof `json:"joint,omitempty"`
}

// ProofFor returns the best-informed proof that has a say on a member, or nil.
func (s *Survey) ProofFor(m *Source) *recovery.Proof {
	if s.Joint != nil && s.Joint.Conflict == nil {
		return s.Joint
	}
	return m.Proof
}

// SnapshotIndex is that of the newest raft snapshot that the log or a .snap file records.
func (m *Source) SnapshotIndex() (index etcd.Index, known bool) {
	known = m.WAL.HasRecords()
	if known {
		for _, k := range m.WAL.SnapshotRecords {
			if k.Index <= m.WAL.State.Commit {
				index = max(index, k.Index)
			}
		}
	}
	for _, s := range m.Snaps {
		if s.Damage == "" && (!m.WAL.HasRecords() || s.Index <= m.WAL.State.Commit) {
			index, known = max(index, s.Index), true
		}
	}
	return index, known
}
