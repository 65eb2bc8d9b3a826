package loaders_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	etcdsnap "go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/apply/loaders"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func staged(t *testing.T, dataDir string, c *source.Contents) loaders.Staged {
	m := loaders.Staged{
		ID: c.Log.Member, SnapDir: filepath.Join(dataDir, "member", "snap"), WALDir: filepath.Join(dataDir, "member", "wal"),
		Scratch: scratch.Dir(t.TempDir()), WAL: c.Log.Summary, Snaps: c.Snaps,
	}
	if c.DB != nil {
		m.Version, m.DBIndex, m.DBMembers = c.DB.ClusterVersion(), c.DB.Index(), c.DB.Membership()
	}
	return m
}

// carryOver checks a member as if a repair had kept its log, and fails if that changes a byte.
func carryOver(t *testing.T, dataDir string) error {
	t.Helper()
	before, c := fixtures.Tree(t, dataDir), read(t, dataDir)
	log, err := loaders.LoadLog(t.Context(), staged(t, dataDir, c))
	if err == nil {
		err = log.KeepsPromisesOf(c)
	}
	if fixtures.Tree(t, dataDir) != before {
		t.Fatal("the check changed the member's files")
	}
	return err
}

func TestLogsThatEtcdStartsOnPass(t *testing.T) {
	for _, name := range []string{
		"healthy-3.2.21", "healthy-3.3.15", "healthy-3.4.16", "healthy-3.5.0", "healthy-3.5.37", "healthy-3.6.18", "healthy-3.7.4",
		"quorum-lost", "diverged-member", "v2-content", "wal-torn-tail",
	} {
		t.Run(name, func(t *testing.T) {
			r := fixtures.Incident(t, name)
			for _, member := range r.Names() {
				expect(t, carryOver(t, r.Path(member)), "")
			}
		})
	}
}

func TestLogWithAFlippedBitIsRefused(t *testing.T) {
	dir := fixtures.Incident(t, "healthy-3.6.18").Path("m1")
	segment := fixtures.LastSegment(t, dir)
	frames := fixtures.Frames(t, segment)
	fixtures.FlipBit(t, segment, frames[len(frames)/2].Offset+12, 0)
	expect(t, carryOver(t, dir), "etcd's WAL loader rejects")
}

func TestDamagedSnapFilesAreLeftAsTheyAre(t *testing.T) {
	dir := fixtures.Incident(t, "healthy-3.5.37").Path("m1")
	for _, name := range []string{"0000000000000001-0000000000000001.snap", "00000000000000ff-00000000000fffff.snap", "db.tmp.1"} {
		fixtures.Must(t, os.WriteFile(filepath.Join(dir, "member", "snap", name), []byte("not a snapshot"), 0o600))
	}
	expect(t, carryOver(t, dir), "")
}

// Real etcd drops such a record up to 3.6 and dies on it from 3.7, whose loader is the one that is linked.
func TestLastRecordThatEndsInsideAField(t *testing.T) {
	for name, refusal := range map[string]string{"healthy-3.5.37": "", "healthy-3.6.18": "", "healthy-3.7.4": "etcd's WAL loader rejects"} {
		t.Run(name, func(t *testing.T) {
			dir := fixtures.Incident(t, name).Path("m1")
			segment := fixtures.LastSegment(t, dir)
			frames := fixtures.Frames(t, segment)
			record := []byte("\x08\x02\x10\x01\x1a\x7fab") // its data claims 127 bytes
			fixtures.Overwrite(t, segment, frames[len(frames)-1].End, append(binary.LittleEndian.AppendUint64(nil, 8), record...))
			expect(t, carryOver(t, dir), refusal)
		})
	}
}

func TestNewLogMustLoadWhole(t *testing.T) {
	for _, c := range []struct {
		name    string
		change  func(*member)
		refusal string
	}{
		{"sound", func(*member) {}, ""},
		{"a commit index past the log", func(m *member) { m.state.Commit = 99 }, "outside its log"},
		{"a commit index below the snapshot", func(m *member) { m.state.Commit = 11 }, "no committed record"},
		{"a gap after the snapshot", func(m *member) { m.entries = m.entries[1:] }, "etcd's WAL loader rejects"},
		{"a db behind the snapshot", func(m *member) { m.dbIndex = 11 }, "behind the raft snapshot"},
		{"other voters in the v2 store", func(m *member) { m.inStore = []etcd.ID{self} }, "its v2 store has"},
		{"other voters in the db of 3.6", func(m *member) { m.inDB = []etcd.ID{self} }, "the db has"},
		{"other voters in the db of 3.5", func(m *member) { m.inDB, m.minor = []etcd.ID{self}, 5 }, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := rewritten()
			c.change(&m)
			_, err := m.load(t)
			expect(t, err, c.refusal)
		})
	}
}

// Each fault comes after this tool's readers have passed the files, and so stands for one that they overlook.
func TestLoadersDoNotTakeOurReadersWord(t *testing.T) {
	for _, c := range []struct {
		name    string
		plant   func(t *testing.T, dataDir string, s *loaders.Staged)
		refusal string
	}{
		{"a flipped bit in the .snap file", func(t *testing.T, dataDir string, _ *loaders.Staged) {
			fixtures.FlipBit(t, fixtures.Snaps(t, dataDir)[0], 40, 0)
		}, "etcd's snapshot loader rejects"},
		{"a v2 store that does not load", func(t *testing.T, _ string, s *loaders.Staged) {
			metadata := &raftpb.SnapshotMetadata{Index: new(rewritten().index), Term: new(rewritten().term)}
			fixtures.Must(t, etcdsnap.New(zap.NewNop(), s.SnapDir).SaveSnap(&raftpb.Snapshot{Data: []byte("{"), Metadata: metadata}))
		}, "etcd's snapshot loader rejects"},
		{"another member's WAL", func(_ *testing.T, _ string, s *loaders.Staged) { s.ID = second }, "is that of member"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dataDir, contents := rewritten().files(t)
			s := staged(t, dataDir, contents)
			s.NewLog = true
			c.plant(t, dataDir, &s)
			before := fixtures.Tree(t, dataDir)
			_, err := loaders.LoadLog(t.Context(), s)
			expect(t, err, c.refusal)
			if fixtures.Tree(t, dataDir) != before {
				t.Fatal("the check changed the member's files")
			}
		})
	}
}
