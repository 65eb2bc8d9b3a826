package facts

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// etcdFiles is a data dir or a backup of etcd.
type etcdFiles struct{ *Source }

func (m etcdFiles) revision() (etcd.Revision, bool) { return m.topRevision(), m.DB.RevisionKnown() }

func (m etcdFiles) topRevision() etcd.Revision {
	if m.DB == nil {
		return 0
	}
	return m.DB.Revision
}

func (m etcdFiles) dataSize() (size int64) {
	if m.DB != nil {
		size = m.DB.Size
	}
	for _, db := range m.SpareDBs {
		size += db.Size
	}
	if m.WAL != nil {
		for _, segment := range m.WAL.Segments {
			size += segment.Used
		}
	}
	return size
}

func (m etcdFiles) space() (allocated, inUse int64) {
	if m.DB == nil {
		return 0, 0
	}
	return m.DB.Allocated, m.DB.InUse
}

func (m etcdFiles) keys() *Keys {
	if m.DB == nil {
		return nil
	}
	return m.DB.Keys
}

func (m etcdFiles) rowsReadable() bool { return m.DB != nil && m.DB.Whole() }

func (m etcdFiles) sound() bool { return m.DB.Sound() }

func (m etcdFiles) troubled() bool {
	if m.Kind == source.Loose {
		return true
	}
	if m.Kind != source.DataDir {
		return m.DB != nil && !m.DB.Whole()
	}
	if !m.DB.Sound() || !m.WAL.HasRecords() || len(m.WAL.Damage) > 0 {
		return true
	}
	return etcd.HasAlarm(m.Alarms, etcd.Corrupt) || m.DB.suspect() || !m.logContinuesDB() || m.dbBehindSnapshot()
}

// suspect reports whether a db whose structure is sound gives cause to check it by replay. Keys without their lease are
// what an out-of-date page of the lease bucket leaves.
func (d *DB) suspect() bool { return d.AtOdds || d.Keys != nil && d.Keys.Orphans > 0 }

// logContinuesDB reports whether the log reaches both the consistent index and the commit index, and has every entry
// from the consistent index to its end.
func (m etcdFiles) logContinuesDB() bool {
	last := m.WAL.End.Index
	missing := wal.Missing(m.WAL.Runs, etcd.Span{First: m.DB.Index + 1, Last: last})
	return m.DB.Index <= last && m.WAL.State.Commit <= last && len(missing) == 0
}

func (m etcdFiles) dbBehindSnapshot() bool {
	return slices.ContainsFunc(m.WAL.SnapshotRecords, func(r wal.SnapshotRecord) bool { return r.Index > m.DB.Index }) ||
		slices.ContainsFunc(m.Snaps, func(s Snap) bool { return s.Index > m.DB.Index })
}
