package loaders_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdsnap "go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/apply/loaders"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func TestMain(m *testing.M) {
	etcdwal.SegmentSizeBytes = 64 << 10 // etcd's writer allocates two segments for each WAL
	// Every test runs a second time, on the loaders for files that do not fit in memory.
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	loaders.UseLeanLoaders()
	m.Run()
}

const (
	self etcd.ID = 1<<60 + iota
	second
	third
	fourth
	cluster
)

// member describes files for etcd's writers to make.
type member struct {
	id, cluster etcd.ID
	minor       int
	state       wal.HardState
	// index and term place the raft snapshot.
	index, term uint64
	voters      []etcd.ID
	entries     []*raftpb.Entry
	// inStore and inDB are the voters there, and dbIndex is the consistent index. They default to the snapshot's.
	inStore, inDB, removedInDB []etcd.ID
	dbIndex                    uint64
	noWAL, noSnap, carried     bool
}

func write(index, term uint64) *raftpb.Entry {
	return &raftpb.Entry{Index: &index, Term: &term, Data: fmt.Append(nil, "write ", index)}
}

func peerURL(id etcd.ID) string { return "http://" + id.String() + ":2380" }

func change(index uint64, kind raftpb.ConfChangeType, id etcd.ID, url string) *raftpb.Entry {
	m := etcd.Member{ID: id, PeerURLs: []string{url}, Learner: kind == raftpb.ConfChangeAddLearnerNode}
	data, _ := proto.Marshal(&raftpb.ConfChange{Type: kind.Enum(), NodeId: new(uint64(id)), Context: m.Encode()}) // it cannot fail
	return &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Index: &index, Term: new(uint64(3)), Data: data}
}

// damaged is one of three, with entries 11 to 14 of which two are committed.
func damaged() member {
	return member{
		id: self, cluster: cluster, minor: 6, state: wal.HardState{Term: 4, Vote: second, Commit: 12},
		index: 10, term: 3, voters: []etcd.ID{self, second, third},
		entries: []*raftpb.Entry{write(11, 3), write(12, 3), write(13, 3), write(14, 3)},
	}
}

// rewritten is a sound repair of damaged.
func rewritten() member {
	m := damaged()
	m.index, m.entries = 12, m.entries[2:]
	return m
}

func membership(voters, removed []etcd.ID) etcd.Membership {
	out := etcd.Membership{Removed: removed}
	for _, id := range voters {
		out.Members = append(out.Members, etcd.Member{ID: id, PeerURLs: []string{peerURL(id)}})
	}
	return out
}

func (m member) orVoters(ids []etcd.ID) []etcd.ID {
	if ids == nil {
		return m.voters
	}
	return ids
}

func (m member) files(t *testing.T) (dataDir string, _ *source.Contents) {
	t.Helper()
	dataDir = t.TempDir()
	snapDir, lg := filepath.Join(dataDir, "member", "snap"), zap.NewNop()
	fixtures.Must(t, os.MkdirAll(snapDir, 0o700))
	state := &raftpb.ConfState{Voters: etcd.Numbers(m.voters)}
	if !m.noSnap {
		store := v2store.New("/0", "/1")
		for _, id := range m.orVoters(m.inStore) {
			key, value := "/0/members/"+id.String()+"/raftAttributes", fmt.Sprintf(`{"peerURLs":[%q]}`, peerURL(id))
			_, err := store.Create(key, false, value, false, v2store.TTLOptionSet{})
			fixtures.Must(t, err)
		}
		data, err := store.Save()
		fixtures.Must(t, err)
		metadata := &raftpb.SnapshotMetadata{Index: &m.index, Term: &m.term, ConfState: state}
		fixtures.Must(t, etcdsnap.New(lg, snapDir).SaveSnap(&raftpb.Snapshot{Data: data, Metadata: metadata}))
	}
	if !m.noWAL {
		metadata, err := proto.Marshal(&pb.Metadata{NodeID: new(uint64(m.id)), ClusterID: new(uint64(m.cluster))})
		fixtures.Must(t, err)
		w, err := etcdwal.Create(lg, filepath.Join(dataDir, "member", "wal"), metadata)
		fixtures.Must(t, err)
		w.SetUnsafeNoFsync()
		fixtures.Must(t, w.SaveSnapshot(&walpb.Snapshot{Index: &m.index, Term: &m.term, ConfState: state}))
		hardState := &raftpb.HardState{Term: &m.state.Term, Vote: new(uint64(m.state.Vote)), Commit: new(uint64(m.state.Commit))}
		fixtures.Must(t, w.Save(hardState, m.entries))
		fixtures.Must(t, w.Close())
	}
	im := mvcc.Empty(mvcc.NewPool(""))
	im.SetMembership(membership(m.orVoters(m.inDB), m.removedInDB))
	im.SetClusterVersion(etcd.Latest(m.minor))
	if m.dbIndex == 0 {
		m.dbIndex = m.index
	}
	im.Stamp(etcd.Index(m.dbIndex), m.term, etcd.Latest(m.minor))
	fixtures.Must(t, os.Rename(writeDB(t, im), fixtures.DB(dataDir)))
	return dataDir, read(t, dataDir)
}

func (m member) load(t *testing.T) (*loaders.Log, error) {
	t.Helper()
	dataDir, contents := m.files(t)
	s := staged(t, dataDir, contents)
	s.NewLog = !m.carried
	return loaders.LoadLog(t.Context(), s)
}

func TestKeepsPromises(t *testing.T) {
	const add, addLearner, remove = raftpb.ConfChangeAddNode, raftpb.ConfChangeAddLearnerNode, raftpb.ConfChangeRemoveNode
	alone, two, four := []etcd.ID{self}, []etcd.ID{self, second}, []etcd.ID{self, second, third, fourth}
	// jump moves the new snapshot, and leaves no entry after it.
	jump := func(m *member, index, term uint64) {
		m.index, m.term, m.entries, m.state.Commit = index, term, nil, etcd.Index(index)
	}
	forgetAll := func(m *member) { m.voters, m.entries, m.state.Term, m.state.Vote = alone, nil, 3, 0 }

	for _, c := range []struct {
		name    string
		plant   func(old, staged *member)
		refusal string
	}{
		{"sound", func(_, _ *member) {}, ""},
		{"another member", func(_, m *member) { m.id = second }, "it would be member"},
		{"another cluster", func(_, m *member) { m.cluster++ }, "it would be member"},
		{"a lower term", func(_, m *member) { m.state.Term = 3 }, "term would go back from 4 to 3"},
		{"a lost vote", func(_, m *member) { m.state.Vote = 0 }, "vote in term 4 would change"},
		{"another vote", func(_, m *member) { m.state.Vote = third }, "vote in term 4 would change"},
		{"no vote in a later term", func(_, m *member) { m.state.Term, m.state.Vote = 5, 0 }, ""},
		{"a lower commit index", func(old, _ *member) { old.state.Commit = 13 }, "commit index would go back"},
		{"a term below the snapshot's", func(_, m *member) { jump(m, 20, 5) }, "below that of its raft snapshot"},
		{"no old WAL", func(old, _ *member) { old.noWAL = true }, "no old WAL"},

		{"a dropped entry", func(_, m *member) { m.entries = m.entries[:1] }, "forget entries 14 to 14"},
		{"an entry with other data", func(_, m *member) { m.entries[0].Data[0]++ }, "entry 13 would differ"},
		{"an entry of another term", func(_, m *member) { m.entries[1] = write(14, 4) }, "entry 14 would differ"},
		{"a conf change turned into a write", func(old, m *member) {
			old.entries[2], m.entries[0] = change(13, remove, third, ""), change(13, remove, third, "")
			m.entries[0].Type = nil
		}, "entry 13 would differ"},
		{"a snapshot at the log's end", func(_, m *member) { jump(m, 14, 3) }, ""},
		{"a snapshot past the log's end", func(_, m *member) { jump(m, 20, 4) }, ""},
		{"a later term supersedes an uncommitted tail", func(_, m *member) { jump(m, 13, 4) }, ""},
		{"the same term does not", func(_, m *member) { jump(m, 13, 3) }, "forget entries 14 to 14"},
		{"no term supersedes a committed entry", func(_, m *member) { jump(m, 12, 4) }, "where the member's log has term 3"},
		{"a guessed term", func(_, m *member) { jump(m, 20, 1) }, "committed in term 3"},

		{"a lost voter", func(_, m *member) { m.voters = two }, "by its own log they are"},
		{"a further voter", func(_, m *member) { m.voters = four }, "by its own log they are"},
		{"a lost voter, with no old .snap file", func(old, m *member) { old.noSnap, m.voters = true, two }, "by its own log they are"},
		{"a zombie of the old db", func(old, m *member) { old.minor, old.inDB, m.minor, m.voters = 5, four, 5, four }, "by its own log they are"},
		{"a committed removal", func(old, m *member) { old.entries[0], m.voters = change(11, remove, third, ""), two }, ""},
		{"a committed removal left out", func(old, _ *member) { old.entries[0] = change(11, remove, third, "") }, "by its own log they are"},
		{"an uncommitted removal taken in", func(old, m *member) {
			old.entries[2] = change(13, remove, third, "")
			m.entries[0], m.voters = old.entries[2], two
		}, "by its own log they are"},
		{"a superseded removal", func(old, m *member) { old.entries[2] = change(13, remove, third, ""); jump(m, 13, 4) }, ""},
		{"a committed addition", func(old, m *member) { old.entries[0], m.voters = change(11, add, fourth, peerURL(fourth)), four }, ""},
		{"an addition that etcd refused", func(old, _ *member) { old.entries[0] = change(11, add, fourth, peerURL(third)) }, ""},
		{"a refused addition taken in", func(old, m *member) {
			old.entries[0], m.voters = change(11, add, fourth, peerURL(third)), four
		}, "by its own log they are"},
		{"an addition that etcd may have refused", func(old, _ *member) {
			old.noSnap, old.entries[0] = true, change(11, add, fourth, peerURL(third))
		}, ""},
		{"a learner made a voter", func(old, m *member) {
			old.entries[0], m.voters = change(11, addLearner, fourth, peerURL(fourth)), four
		}, "by its own log they are"},
		{"other voters past the log's end", func(_, m *member) { jump(m, 20, 4); m.voters = four }, ""},
		{"the only voter past the log's end", func(_, m *member) { jump(m, 20, 4); m.voters = alone }, "only voter"},
		{"no member past the log's end", func(_, m *member) { jump(m, 20, 4); m.voters = four[1:] }, "not be among the members"},

		{"the old log", func(old, m *member) { *m = *old; m.carried = true }, ""},
		{"the old log, cut short", func(old, m *member) { *m = *old; m.carried, m.entries = true, m.entries[:3] }, "forget entries"},
		{"the old log under a db that lacks a voter", func(old, m *member) { *m = *old; m.carried, m.inDB = true, two }, "the new db lacks member"},

		{"a lone member", func(old, m *member) { old.voters = alone; forgetAll(m) }, ""},
		{"a lone member with no WAL", func(old, m *member) { old.voters, old.noWAL = alone, true; forgetAll(m) }, ""},
		{"a lone member with zombies in its db", func(old, m *member) { old.minor, old.voters, old.inDB = 5, alone, four; forgetAll(m) }, ""},
		{"one of three that its db calls lone", func(old, m *member) { old.minor, old.inDB = 5, alone; forgetAll(m) }, "term would go back"},
		{"a voter with a learner", func(old, m *member) {
			old.voters, old.entries[0] = alone, change(11, addLearner, second, peerURL(second))
			forgetAll(m)
		}, "term would go back"},
		{"lone since committed removals", func(old, m *member) {
			old.entries[0], old.entries[1] = change(11, remove, second, ""), change(12, remove, third, "")
			forgetAll(m)
		}, ""},
		{"not lone by an uncommitted removal", func(old, m *member) {
			old.entries[0], old.entries[2] = change(11, remove, second, ""), change(13, remove, third, "")
			forgetAll(m)
		}, "term would go back"},
		{"lone since removals that only its db still shows", func(old, m *member) {
			old.minor, old.noWAL, old.dbIndex, old.inDB, old.removedInDB = 5, true, 12, alone, slices.Clone(four[1:3])
			forgetAll(m)
		}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			old, repaired := damaged(), rewritten()
			c.plant(&old, &repaired)
			log, err := repaired.load(t)
			fixtures.Must(t, err)
			_, original := old.files(t)
			expect(t, log.KeepsPromisesOf(original), c.refusal)
		})
	}
}
