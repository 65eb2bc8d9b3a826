package facts

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/raftview"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Of reduces a source's contents, read to the given depth.
func Of(c *source.Contents, depth mvcc.Depth) (*Source, error) {
	m := &Source{Header: c.Header, Files: xslices.Map(c.Files, func(f *source.File) fileio.Stat { return f.Stat })}
	if err := describers[c.Store()](m, c, depth); err != nil {
		return nil, err
	}
	m.Unreadable = c.Unreadable()
	return m, nil
}

func (m *Source) describeEtcd(c *source.Contents, depth mvcc.Depth) (err error) {
	m.Carved = c.Carved()
	var applied etcd.Index
	if c.DB != nil {
		m.DB, applied = ofDB(c.DB, depth), c.DB.Index()
		m.Alarms, m.Version = c.DB.Alarms(), m.DB.ClusterVersion
	}
	for _, spare := range c.SpareDBs {
		m.SpareDBs = append(m.SpareDBs, *ofDB(spare, mvcc.Heads))
	}
	for _, file := range c.Snaps {
		m.Snaps = append(m.Snaps, ofSnap(file))
	}
	if m.Eras, m.Membership, err = raftview.Latest(c); err != nil {
		return err
	}
	versionAt := m.takeSnapVersion(applied)
	if c.Log != nil {
		if m.WAL, err = m.ofLog(c, applied, versionAt); err != nil {
			return err
		}
	}
	if m.Broken, err = m.ofBroken(c.Broken); err != nil {
		return err
	}
	v2, err := measure.V2Keys(c)
	m.V2InSnap, m.V2InLog = v2.InSnap, v2.InLog
	return err
}

func ofSnap(file source.SnapFile) Snap {
	s := Snap{Name: file.Name, Index: file.Index, Term: file.Term, ConfState: file.ConfState, Damage: file.Damage}
	if s.Damage == "" {
		v2, err := file.Store.Contents()
		s.Membership, s.Version, s.V2Keys = v2.Membership, v2.Version, len(v2.UserKeys)
		if err != nil {
			s.Damage = err.Error()
		}
	}
	return s
}

// takeSnapVersion falls back on the newest raft snapshot's cluster version, and returns the index that m.Version is of.
func (m *Source) takeSnapVersion(applied etcd.Index) etcd.Index {
	if m.Version.Known() && len(m.DB.Lost) == 0 {
		return applied
	}
	for _, s := range slices.Backward(m.Snaps) {
		if s.Damage == "" && s.Version.Known() {
			m.Version = cmp.Or(m.Version, s.Version)
			return s.Index
		}
	}
	return 0
}

func ofDB(db *source.DBFile, depth mvcc.Depth) *DB {
	d := &DB{
		File: db.File.Name, Size: db.File.Size, PageSize: db.Bolt.PageSize, Metas: db.Bolt.Metas, Checksum: db.Checksum,
		StoredFreelist: db.Bolt.StoresFreelist(), Condition: db.Condition, AtOdds: db.AtOdds, Downgrading: db.Downgrading(),
		Index: db.Index(), Term: db.Term(), Revision: db.Revision(), Compacted: db.Compacted(), Finished: db.Finished(),
		ClusterVersion: db.ClusterVersion(), StorageVersion: db.StorageVersion(), Membership: db.Membership(), ConfState: db.ConfState(),
		AuthEnabled: db.AuthEnabled(), Users: db.Users(), Leases: len(db.Buckets[mvcc.LeaseBucket]),
	}
	if n := len(db.Rows); n > 0 {
		d.LastRow = db.Rows[n-1].Main
	}
	if depth == mvcc.Everything {
		d.Keys = KeysOf(db.Image)
	}
	return d
}

func (m *Source) ofLog(c *source.Contents, applied, versionAt etcd.Index) (*WAL, error) {
	log := c.Log
	w := &WAL{Summary: log.Summary, First: c.LogStart, End: log.End(), Runs: log.Runs()}
	cuts := snapshotIndices(log.SnapshotRecords, m.Snaps)
	reader := log.Reader()
	for _, e := range log.Entries {
		if e.Op.Writes() {
			if w.LastWrite = e.Index; e.Index <= log.State.Commit {
				w.Settled = MarkOf(e)
			}
		}
		if e.Index > applied {
			passed := false
			for ; len(cuts) > 0 && cuts[0] < e.Index; cuts = cuts[1:] {
				passed = true
			}
			w.count(e, passed)
		}
		switch e.Op {
		case wal.OpV2Key:
			w.V2Keys = etcd.Span{First: cmp.Or(w.V2Keys.First, e.Index), Last: e.Index}
		case wal.OpV2Sync:
			w.V2Syncs = etcd.Span{First: cmp.Or(w.V2Syncs.First, e.Index), Last: e.Index}
		case wal.OpConfChange, wal.OpClusterVersion, wal.OpAlarm:
			payload, err := reader.Payload(e)
			if err != nil {
				return nil, err
			}
			switch {
			case e.Op == wal.OpConfChange:
				w.ConfChanges = append(w.ConfChanges, wal.DecodeConfChange(e.Index, payload))
			case e.Op == wal.OpAlarm && e.Index > applied:
				if !m.applyAlarm(wal.DecodeRequest(payload)) {
					w.Unapplied[len(w.Unapplied)-1].Effective--
				}
			case e.Op == wal.OpClusterVersion:
				version := etcd.OnDisk(wal.DecodeClusterVersion(payload))
				w.Versions = append(w.Versions, VersionChange{e.Index, version})
				if e.Index > versionAt {
					m.Version = cmp.Or(version, m.Version)
				}
			}
		default:
		}
	}
	return w, nil
}

// snapshotIndices lists, in order, the index of every raft snapshot that the log or a file records.
func snapshotIndices(records []wal.SnapshotRecord, snaps []Snap) (indices []etcd.Index) {
	for _, r := range records {
		indices = append(indices, r.Index)
	}
	for _, s := range snaps {
		indices = append(indices, s.Index)
	}
	slices.Sort(indices)
	return indices
}

// applyAlarm takes in an AlarmRequest{1 action, 2 memberID, 3 alarm}, and reports whether it changes the alarms. A full
// member raises its alarm again for each write that it refuses.
func (m *Source) applyAlarm(r wal.Request) (changed bool) {
	alarm := etcd.Alarm{Member: etcd.ID(protoscan.Uint(r.Body, 2)), Type: etcd.AlarmName(protoscan.Uint(r.Body, 3))}
	was := slices.Contains(m.Alarms, alarm)
	m.Alarms = slices.DeleteFunc(m.Alarms, func(a etcd.Alarm) bool { return a == alarm })
	if r.Raises() && alarm.Type != "" {
		m.Alarms = append(m.Alarms, alarm)
	}
	return was != slices.Contains(m.Alarms, alarm)
}

func (w *WAL) count(e wal.Entry, newSpan bool) {
	if newSpan || len(w.Unapplied) == 0 {
		w.Unapplied = append(w.Unapplied, EntryCounts{Span: etcd.Span{First: e.Index}, Ops: map[string]int{}})
	}
	c := &w.Unapplied[len(w.Unapplied)-1]
	c.Last = e.Index
	c.Ops[e.Op.String()]++
	if !e.Op.Inert() {
		c.Effective++
	}
}
