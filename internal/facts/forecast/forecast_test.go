package forecast_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func soundDB(file string, index etcd.Index) *facts.DB {
	return &facts.DB{File: file, Size: 1 << 20, PageSize: 4096, Metas: [2]bolt.Meta{{Valid: true}, {Valid: true}}, Index: index, LastRow: 50}
}

// member is a sound single member. It has a raft snapshot at 100, and two segments that hold entries 1 to 150.
func member() *facts.Source {
	m := &facts.Source{Header: source.Header{Kind: source.DataDir}, DB: soundDB(source.DBName, 150)}
	m.Membership.Members = []etcd.Member{{ID: 1}}
	m.Snaps = []facts.Snap{{Index: 100, Term: 2}}
	m.WAL = &facts.WAL{First: 1, End: wal.Position{Index: 150, Term: 2}, Runs: []etcd.Span{{First: 1, Last: 150}}}
	m.WAL.Member, m.WAL.State = 1, wal.HardState{Term: 2, Commit: 150}
	m.WAL.Segments = []wal.Segment{{Seq: 0, From: 0}, {Seq: 1, From: 90}}
	m.WAL.SnapshotRecords = []wal.SnapshotRecord{{}, {Index: 100, Term: 2}}
	return m
}

// atEnd adds damage after the log's last record.
func atEnd(d wal.Damage) func(*facts.Source) {
	return func(m *facts.Source) {
		d.Segment, d.Offset, d.Before = 1, 9000, wal.Progress{State: m.WAL.State, Last: 150, SnapshotRecords: 2}
		m.WAL.Damage = []wal.Damage{d}
	}
}

func badPage(fault bolt.DamageKind, storedFreelist bool) func(*facts.Source) {
	return func(m *facts.Source) {
		m.DB.Damage, m.DB.StoredFreelist = []bolt.Damage{{Page: 7, Kind: fault}}, storedFreelist
	}
}

func badRow(row mvcc.BadRow) func(*facts.Source) {
	return func(m *facts.Source) { m.DB.BadRows = []mvcc.BadRow{row} }
}

func twoLearners(m *facts.Source) {
	m.DB.Membership.Members = []etcd.Member{{ID: 1}, {ID: 2, Learner: true}, {ID: 3, Learner: true}}
}

func downgraded(m *facts.Source) {
	m.Version, m.Snaps[0].Version = etcd.Latest(5), etcd.Latest(6)
}

// The outcomes other than a failed check.
const (
	serves forecast.Check = "(serves)"
	cuts   forecast.Check = "(cuts the log, and serves)"
	stalls forecast.Check = "(stalls)"
)

func outcome(f forecast.Forecast) forecast.Check {
	switch {
	case !f.Starts():
		return f.Fails
	case !f.Serves():
		return stalls
	case f.Cuts:
		return cuts
	}
	return serves
}

func version(t *testing.T, text string) etcd.Version {
	t.Helper()
	v, err := etcd.ParseVersion(text)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestPredict(t *testing.T) {
	const all = "3.2.21 3.3.15 3.4.16 3.5.0 3.5 3.6 3.7"
	// want maps each outcome to the releases that have it.
	type want map[forecast.Check]string
	for _, c := range []struct {
		name   string
		change func(*facts.Source)
		want   want
	}{
		{"a sound member", func(*facts.Source) {}, want{serves: all}},
		{"nothing at all", func(m *facts.Source) { m.DB, m.WAL = nil, nil }, want{serves: all}},
		{"a db without a WAL", func(m *facts.Source) { m.WAL = nil }, want{stalls: all}},

		{"no meta page", func(m *facts.Source) { m.DB.Metas = [2]bolt.Meta{} }, want{forecast.OpenDB: all}},
		{"one meta page", func(m *facts.Source) { m.DB.Metas[0].Valid = false }, want{serves: all}},
		{"a zeroed page", badPage(bolt.Zeroed, true), want{forecast.OpenDB: all}},
		{"a leaked page", badPage(bolt.Leaked, false), want{serves: all}},
		{"a misnumbered page", badPage(bolt.WrongID, true), want{serves: "3.4.23 3.5.7", forecast.OpenDB: "3.4.24 3.5.8 3.7"}},
		{"a misnumbered page, no freelist", badPage(bolt.WrongID, false), want{forecast.OpenDB: all}},
		{"keys out of order", badPage(bolt.Disordered, true), want{serves: all}},
		{"keys out of order, no freelist", badPage(bolt.Disordered, false), want{serves: "3.5.7", forecast.OpenDB: "3.5.8"}},
		{"a row that does not decode", badRow(mvcc.BadRow{Revision: 9, Kind: mvcc.BadEncoding}), want{forecast.IndexRows: all}},
		{"a field of the wrong type", badRow(mvcc.BadRow{Revision: 9, Kind: mvcc.BadFieldType}), want{forecast.IndexRows: "3.6", serves: "3.7"}},
		{"a bad separator", badRow(mvcc.BadRow{Revision: 9, Kind: mvcc.BadRevision}), want{serves: "3.5", forecast.IndexRows: "3.6"}},
		{"a short key", badRow(mvcc.BadRow{Kind: mvcc.BadRevision}), want{forecast.IndexRows: all}},

		{"no db", func(m *facts.Source) { m.DB = nil }, want{forecast.DBSnapshot: all}},
		{"a db behind the snapshot", func(m *facts.Source) { m.DB.Index = 99 }, want{forecast.DBSnapshot: all}},
		{"a db at the snapshot", func(m *facts.Source) { m.DB.Index = 100 }, want{serves: all}},
		{"a db behind, with the leader's", func(m *facts.Source) {
			m.DB.Index, m.SpareDBs = 40, []facts.DB{*soundDB("snap/0000000000000064.snap.db", 100)}
		}, want{serves: all}},
		{"a db ahead of the log", func(m *facts.Source) { m.DB.Index = 151 }, want{stalls: all}},
		{"a .snap that the log does not record", func(m *facts.Source) {
			m.DB.Index, m.Snaps = 110, append(m.Snaps, facts.Snap{Index: 120, Term: 2})
		}, want{forecast.DBSnapshot: "3.2 3.3.20 3.4.7", serves: "3.3.21 3.4.8 3.5 3.7"}},
		{"no .snap, and a purged log", func(m *facts.Source) {
			m.Snaps, m.WAL.Segments = nil, m.WAL.Segments[1:]
		}, want{forecast.FindSegment: "3.3.15 3.5 3.6", serves: "3.7"}},

		{"a missing segment", func(m *facts.Source) {
			m.WAL.Segments = append(m.WAL.Segments, wal.Segment{Seq: 3, From: 140})
		}, want{forecast.FindSegment: all}},
		{"a torn write", atEnd(wal.Damage{Kind: wal.BadCRC, Torn: true}), want{cuts: all}},
		{"a wrong checksum", atEnd(wal.Damage{Kind: wal.BadCRC}), want{forecast.ReadWAL: all}},
		{"a record that ends in a field", atEnd(wal.Damage{Kind: wal.Undecodable, Truncated: true}), want{cuts: "3.6", forecast.ReadWAL: "3.7"}},
		{"a length past the end", atEnd(wal.Damage{Kind: wal.BadLength, Length: 999}), want{cuts: "3.5.4 3.5.7", forecast.ReadWAL: "3.5.5 3.5.6"}},
		{"a huge length", atEnd(wal.Damage{Kind: wal.BadLength, Length: 1 << 40}), want{forecast.ReadWAL: "3.3.15 3.4.9 3.4", cuts: "3.6"}},
		{"damage below the snapshot", func(m *facts.Source) {
			m.WAL.Damage = []wal.Damage{{Offset: 500, Kind: wal.BadCRC}}
		}, want{serves: "3.2 3.3.20 3.4.7", forecast.ReadWAL: "3.3.21 3.4.8 3.5 3.7"}},
		{"a sound entry of 10 MiB", func(m *facts.Source) { m.WAL.Largest = 10 << 20 },
			want{forecast.OversizeItem: "3.2.32 3.3.23 3.4.10 3.4.21 3.4 3.5.4", serves: "3.2.31 3.3.22 3.4.9 3.5.5"}},
		{"a jump after the snapshot", func(m *facts.Source) { m.WAL.Jumps = []wal.Jump{{After: 110, Next: 120, Segment: 1}} },
			want{forecast.EntryOrder: all}},
		{"a jump up to the snapshot", func(m *facts.Source) { m.WAL.Jumps = []wal.Jump{{After: 95, Next: 101, Segment: 1}} }, want{serves: all}},
		{"a commit index past the log", func(m *facts.Source) { m.WAL.State.Commit = 151 }, want{forecast.CommitRange: all}},
		{"no member ID", func(m *facts.Source) { m.WAL.Member = 0 }, want{forecast.Identity: all}},

		{"v2 keys in the snapshot", func(m *facts.Source) { m.Snaps[0].V2Keys = 1 }, want{serves: "3.5 3.7", forecast.V2Content: "3.6"}},
		{"v2 keys in the log", func(m *facts.Source) { m.WAL.V2Keys.Last = 101 }, want{serves: "3.5", forecast.V2Content: "3.6 3.7"}},
		{"v2 keys before the snapshot", func(m *facts.Source) { m.WAL.V2Keys.Last = 100 }, want{serves: all}},
		{"a v2 sync", func(m *facts.Source) { m.WAL.V2Syncs.Last = 101 }, want{serves: "3.5 3.7", forecast.V2Content: "3.6"}},
		{"a cluster of 3.6", func(m *facts.Source) { m.Version = etcd.Latest(6) }, want{forecast.Version: "3.4.16 3.5", serves: "3.6 3.7"}},
		{"a db of 3.7", func(m *facts.Source) { m.DB.StorageVersion = "3.7.0" }, want{forecast.Version: "3.6", serves: "3.7"}},
		{"a snapshot from before a downgrade", downgraded, want{forecast.BeforeDowngrade: "3.5.1 3.5", serves: "3.5.0 3.6"}},
		{"a downgrade under way", func(m *facts.Source) { downgraded(m); m.DB.Downgrading = true }, want{serves: "3.5"}},
		{"two learners", twoLearners, want{serves: "3.5", forecast.Learners: "3.6 3.7"}},
		{"two learners, one promoted in the snapshot", func(m *facts.Source) {
			twoLearners(m)
			m.Snaps[0].Membership.Members = []etcd.Member{{ID: 1}, {ID: 2}}
		}, want{serves: "3.6", forecast.Learners: "3.7"}},
		{"two learners, allowed", func(m *facts.Source) {
			twoLearners(m)
			m.Node = &distro.Node{Flags: distro.Flags{"max-learners": "2"}}
		}, want{serves: all}},
		{"a committed removal", func(m *facts.Source) {
			m.WAL.ConfChanges = []wal.ConfChange{{Index: 150, Change: wal.RemoveMember, Member: etcd.Member{ID: 1}}}
		}, want{forecast.Removed: all}},
		{"a member that is not listed", func(m *facts.Source) { m.Membership.Members[0].ID = 2 }, want{stalls: all}},
	} {
		for want, releases := range c.want {
			for release := range strings.FieldsSeq(releases) {
				m := member()
				c.change(m)
				if f := forecast.Predict(m, version(t, release)); outcome(f) != want {
					t.Errorf("%s, on %s: got %s %q, want %s", c.name, release, outcome(f), f.Message, want)
				}
			}
		}
	}
}

func TestTheFirstFailureIsLoggedInTheReleasesWords(t *testing.T) {
	m := member()
	m.DB.Metas, m.WAL.State.Commit = [2]bolt.Meta{}, 151
	for release, want := range map[string]string{
		"3.4.16": "cannot open database: invalid database",
		"3.5.0":  "failed to open database: invalid database",
	} {
		f := forecast.Predict(m, version(t, release))
		if f.Message != want || f.Snapshot != 100 || f.Commit != 151 || f.Last != 150 {
			t.Errorf("%s: got %+v, want %q with the indices 100, 151 and 150", release, f, want)
		}
	}
}

func TestDefaultVersion(t *testing.T) {
	for _, c := range []struct {
		node   *distro.Node
		onDisk etcd.Version
		want   string
	}{
		{nil, etcd.Version{}, "3.5"},
		{nil, etcd.Latest(0), "3.5"},
		{nil, etcd.Latest(6), "3.6"},
		{&distro.Node{}, etcd.Latest(4), "3.4"},
		{&distro.Node{Version: etcd.Version{Minor: 5, Patch: 9}}, etcd.Latest(6), "3.5.9"},
	} {
		m := member()
		m.Node, m.Version = c.node, c.onDisk
		if got := forecast.Predict(m, etcd.Version{}).Version.String(); got != c.want {
			t.Errorf("with %s on disk: got %s, want %s", c.onDisk, got, c.want)
		}
	}
}

func TestStarts(t *testing.T) {
	onKine := func(f kine.Facts) func(*facts.Source) {
		return func(m *facts.Source) {
			*m = facts.Source{Header: source.Header{Kind: source.Kine}, Kine: &facts.Kine{Facts: f}}
		}
	}
	var headless kine.Facts
	headless.Headless = true
	for _, c := range []struct {
		name   string
		change func(*facts.Source)
		want   string
	}{
		{"a sound member", func(*facts.Source) {}, "yes"},
		{"a member without a db", func(m *facts.Source) { m.DB = nil }, "no"},
		{"a running member", func(m *facts.Source) { m.Holder = &source.Holder{} }, "unknown"},
		{"a backup", func(m *facts.Source) { m.Kind = source.Backup }, "unknown"},
		{"sound kine", onKine(kine.Facts{}), "yes"},
		{"kine without its header", onKine(headless), "no"},
		{"kine with a damaged page", onKine(kine.Facts{Damaged: 1}), "unknown"},
		{"kine without its unique index", onKine(kine.Facts{UniqueIndexMissing: true}), "yes"},
		{"the same, with broken chains", onKine(kine.Facts{UniqueIndexMissing: true, Broken: kine.BadRows{Count: 1}}), "unknown"},
	} {
		m := member()
		c.change(m)
		got := "unknown"
		if starts, known := forecast.Starts(m, etcd.Version{}); known && starts {
			got = "yes"
		} else if known {
			got = "no"
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
