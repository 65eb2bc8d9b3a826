// Package memberdir makes a member's files, the WAL and raft snapshot with etcd's own writers.
package memberdir

import (
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	etcdsnap "go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/guard"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// File is one file of a member. It is in scratch space, or else it is a db that has yet to be written.
type File struct {
	Name string
	// Used is how much of Size is not padding.
	Size, Used int64
	*os.File
	image *mvcc.Image
}

// Close frees the files' scratch space.
func Close(files []File) {
	for _, f := range files {
		if f.File != nil {
			f.Close()
		}
	}
}

// Log is a WAL that starts at a raft snapshot.
type Log struct {
	Member, Cluster etcd.ID
	State           wal.HardState
	// Index and Term place the raft snapshot.
	Index      etcd.Index
	Term       uint64
	Membership etcd.Membership
	// Version goes into the snapshot if it is known.
	Version etcd.Version
	// V2 is an older v2 store whose user keys are to be kept, or nil.
	V2 snap.Store
	// Bootstrap adds an entry for each member before the snapshot, as a restore does.
	Bootstrap bool
	// Joining leaves out all but the IDs, as etcd does for a member that has yet to hear from its leader.
	Joining bool
	// Tail holds the entries of From that follow the snapshot.
	Tail []wal.Entry
	From *wal.Log
}

// ScratchSize is the room that Files needs: a segment, and the next one that etcd's writer prepares.
const ScratchSize = 2 * wal.SegmentSize

// Files writes the WAL and its .snap file.
func (l Log) Files(dir scratch.Dir) (files []File, err error) {
	err = dir.Folder(func(path string) error {
		guard := guard.New()
		if err := failpoint.Do("write", path, func() error { return guard.Run(func() error { return l.write(guard.Logger, path) }) }); err != nil {
			return err
		}
		for _, pattern := range []string{"snap/*.snap", "wal/*.wal"} {
			matches, _ := fs.Glob(os.DirFS(path), pattern) // the patterns are sound
			for _, name := range matches {
				f, err := open(path, name)
				if err != nil {
					return err
				}
				files = append(files, f)
			}
		}
		return nil
	})
	if err != nil {
		Close(files)
		return nil, err
	}
	return files, nil
}

func open(dir, name string) (File, error) {
	f, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return File{}, err
	}
	size, err := f.Seek(0, io.SeekEnd)
	used := int64(0)
	for used < size && fileio.NextData(f, used, size) < size {
		used = min(used+64<<10, size)
	}
	return File{Name: name, Size: size, Used: used, File: f}, err
}

func (l Log) write(lg *zap.Logger, dir string) error {
	metadata, err := proto.Marshal(&pb.Metadata{NodeID: new(uint64(l.Member)), ClusterID: new(uint64(l.Cluster))})
	if err != nil {
		return err
	}
	w, err := etcdwal.Create(lg, filepath.Join(dir, "wal"), metadata)
	if err != nil {
		return err
	}
	defer w.Close()
	w.SetUnsafeNoFsync() // the staged copy is what gets synced
	if l.Joining {
		return w.Sync()
	}
	state := &raftpb.HardState{Term: new(l.State.Term), Vote: new(uint64(l.State.Vote)), Commit: new(uint64(l.State.Commit))}
	if l.Bootstrap {
		if err := l.bootstrapEntries(w, state); err != nil {
			return err
		}
	}
	if err := l.snapshot(lg, w, filepath.Join(dir, "snap")); err != nil {
		return err
	}
	if len(l.Tail) > 0 {
		if err := l.copyTail(w); err != nil {
			return err
		}
	}
	if !l.Bootstrap {
		if err := w.Save(state, nil); err != nil {
			return err
		}
	}
	return w.Sync()
}

func (l Log) bootstrapEntries(w *etcdwal.WAL, state *raftpb.HardState) error {
	var entries []*raftpb.Entry
	for i, m := range l.Membership.Members {
		data, err := proto.Marshal(&raftpb.ConfChange{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: new(uint64(m.ID)), Context: m.Encode()})
		if err != nil {
			return err
		}
		entries = append(entries, &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Term: new(l.Term), Index: new(uint64(i + 1)), Data: data})
	}
	return w.Save(state, entries)
}

func (l Log) copyTail(w *etcdwal.WAL) error {
	reader := l.From.Reader()
	for _, e := range l.Tail {
		data, err := reader.Payload(e)
		if err != nil {
			return err
		}
		kind := raftpb.EntryNormal
		if e.Op == wal.OpConfChange {
			kind = raftpb.EntryConfChange
		}
		entry := &raftpb.Entry{Type: kind.Enum(), Term: new(e.Term), Index: new(uint64(e.Index)), Data: data}
		if err := w.Save(&raftpb.HardState{}, []*raftpb.Entry{entry}); err != nil {
			return err
		}
	}
	return nil
}

func (l Log) snapshot(lg *zap.Logger, w *etcdwal.WAL, dir string) error {
	store, err := l.store()
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	members := l.Membership.ConfState()
	confState := &raftpb.ConfState{Voters: etcd.Numbers(members.Voters), Learners: etcd.Numbers(members.Learners)}
	metadata := &raftpb.SnapshotMetadata{Index: new(uint64(l.Index)), Term: new(l.Term), ConfState: confState}
	if err := etcdsnap.New(lg, dir).SaveSnap(&raftpb.Snapshot{Data: store, Metadata: metadata}); err != nil {
		return err
	}
	return w.SaveSnapshot(&walpb.Snapshot{Index: metadata.Index, Term: metadata.Term, ConfState: confState})
}

// store builds the v2 store, from which etcd up to 3.5 takes its members.
func (l Log) store() (snap.Store, error) {
	st := v2store.New("/0", "/1")
	var err error
	set := func(key, value string) {
		_, failed := st.Create(key, false, value, false, v2store.TTLOptionSet{ExpireTime: v2store.Permanent})
		err = cmp.Or(err, failed)
	}
	for _, m := range l.Membership.Members {
		// Neither of these plain structs can fail to encode.
		raft, _ := json.Marshal(membership.RaftAttributes{PeerURLs: m.PeerURLs, IsLearner: m.Learner})
		attributes, _ := json.Marshal(membership.Attributes{Name: m.Name, ClientURLs: m.ClientURLs})
		if set(membership.MemberStoreKey(types.ID(m.ID))+"/raftAttributes", string(raft)); m.Name != "" {
			set(membership.MemberAttributesStorePath(types.ID(m.ID)), string(attributes))
		}
	}
	for _, id := range l.Membership.Removed {
		set(membership.RemovedMemberStoreKey(types.ID(id)), "")
	}
	if l.Version.Known() {
		set(membership.StoreClusterVersionKey(), l.Version.Stored())
	}
	data, failed := st.SaveNoCopy()
	if err = cmp.Or(err, failed); err != nil || l.V2 == nil {
		return data, err
	}
	return l.V2.WithCluster(data)
}
