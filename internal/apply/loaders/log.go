package loaders

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	etcdsnap "go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Staged is a member that has yet to be installed.
type Staged struct {
	ID              etcd.ID
	SnapDir, WALDir string
	// Version is the etcd that is to start on it.
	Version etcd.Version
	// NewLog says that this tool wrote the WAL and the .snap file. Otherwise they are the original's, flaws and all.
	NewLog bool
	// Scratch takes a copy of a segment, in the rare case that one is needed.
	Scratch scratch.Dir
	// Preloaded is what Preload gave for these very files, or nil.
	Preloaded *Log

	// The rest is what this tool's readers found in it.
	WAL       wal.Summary
	Snaps     []source.SnapFile
	DBIndex   etcd.Index
	DBMembers etcd.Membership
}

// Log is a staged member's raft state, as the server loads it.
type Log struct {
	staged          Staged
	member, cluster etcd.ID
	state           wal.HardState
	// start is the raft snapshot that the entries follow. Its index is 0 if there is none.
	start   *walpb.Snapshot
	entries []entry
}

func (l *Log) snapshotIndex() etcd.Index { return etcd.Index(l.start.GetIndex()) }
func (l *Log) lastIndex() etcd.Index     { return l.snapshotIndex() + etcd.Index(len(l.entries)) }

// LoadLog reads the WAL and the raft snapshot as a starting server does (server/etcdserver/bootstrap.go).
func LoadLog(ctx context.Context, m Staged) (*Log, error) {
	if m.NewLog && (len(m.WAL.Damage) > 0 || len(m.Snaps) != 1 || m.Snaps[0].Damage != "") {
		return nil, errs.Refusef(errs.CheckFailed, "the new WAL or .snap file does not read back as it was written")
	}
	log := m.Preloaded
	if log == nil || log.staged.Version != m.Version {
		var err error
		if log, err = Preload(ctx, m); err != nil {
			return nil, err
		}
	}
	log.staged = m
	switch commit := log.state.Commit; {
	case log.member != m.ID:
		return nil, errs.Refusef(errs.CheckFailed, "the staged WAL is that of member %s, not %s", log.member, m.ID)
	case commit < log.snapshotIndex() || commit > log.lastIndex():
		return nil, errs.Refusef(errs.CheckFailed, "the staged WAL's commit index, %d, is outside its log, %d to %d", commit, log.snapshotIndex(), log.lastIndex())
	case m.DBIndex < log.snapshotIndex():
		return nil, errs.Refusef(errs.CheckFailed, "the staged db, at index %d, is behind the raft snapshot at %d", m.DBIndex, log.snapshotIndex())
	}
	return log, nil
}

// Preload is the part of LoadLog that reads the files. For a log that is not new, it needs to know nothing of the db.
func Preload(ctx context.Context, m Staged) (*Log, error) {
	log, err := load(ctx, m, m.WALDir)
	if end, torn := m.tornForOlderEtcd(); torn && errs.IsRefusal(err) {
		err = m.Scratch.Folder(func(dir string) error {
			if err := m.linkWALUpTo(end, dir); err != nil {
				return err
			}
			log, err = load(ctx, m, dir)
			return err
		})
	}
	return log, err
}

func load(ctx context.Context, m Staged, walDir string) (*Log, error) {
	// Before 3.4, etcd goes by the .snap files alone, and never opens the segments below its snapshot.
	byRecord := m.NewLog || m.Version.AtLeast(4, 0)
	var records []*walpb.Snapshot
	var err error
	if byRecord {
		records, err = guarded(ctx, func(lg *zap.Logger) ([]*walpb.Snapshot, error) { return etcdwal.ValidSnapshotEntries(lg, walDir) })
		if err != nil {
			return nil, rejected("etcd's WAL loader", "the staged WAL", err)
		}
	}
	recordOf := func(index etcd.Index, term uint64) *walpb.Snapshot {
		for _, record := range records {
			if record.GetIndex() == uint64(index) && record.GetTerm() == term {
				return record
			}
		}
		return nil
	}

	// This is the choice of Snapshotter.LoadNewestAvailable, which cannot be called: it renames a damaged file.
	start := &walpb.Snapshot{}
	for _, file := range slices.Backward(m.Snaps) {
		record := recordOf(file.Index, file.Term)
		if file.Damage != "" || byRecord && record == nil {
			continue
		}
		loaded, err := guarded(ctx, func(lg *zap.Logger) (*raftpb.Snapshot, error) {
			return readSnap(lg, filepath.Join(m.SnapDir, file.Name))
		})
		if err != nil {
			return nil, rejected("etcd's snapshot loader", "snap/"+file.Name, err)
		}
		if m.NewLog {
			if err := m.agreeOnVoters(record, loaded); err != nil {
				return nil, err
			}
		}
		meta := loaded.GetMetadata()
		start = &walpb.Snapshot{Index: new(meta.GetIndex()), Term: new(meta.GetTerm()), ConfState: meta.GetConfState()}
		break
	}
	if m.NewLog && start.GetIndex() == 0 {
		return nil, errs.Refusef(errs.CheckFailed, "the new WAL has no committed record of snap/%s", m.Snaps[0].Name)
	}
	if m.Version.AtLeast(7, 0) && len(records) > 0 {
		start = records[len(records)-1] // from 3.7 the record is enough
	}

	log, err := guarded(ctx, func(lg *zap.Logger) (*Log, error) { return m.readWAL(lg, walDir, start) })
	if err != nil {
		return nil, rejected("etcd's WAL loader", "the staged WAL", err)
	}
	log.staged = m
	return log, nil
}

func readSnap(lg *zap.Logger, path string) (*raftpb.Snapshot, error) {
	loaded, err := etcdsnap.Read(lg, path)
	if err != nil || len(loaded.GetData()) == 0 {
		return loaded, err
	}
	return loaded, v2store.New("/0", "/1").Recovery(loaded.GetData())
}

// agreeOnVoters holds together the places that name the voters. Raft counts votes by the ConfState, while the server
// dials the members of the v2 store up to 3.5, and those of the db from 3.6.
func (m Staged) agreeOnVoters(record *walpb.Snapshot, file *raftpb.Snapshot) error {
	store, err := snap.Store(file.GetData()).Contents()
	if err != nil {
		return errs.Refusef(errs.CheckFailed, "the new .snap file is unusable: %w", err)
	}
	voters := votersOf(file.GetMetadata().GetConfState())
	disagree := func(where string, others []etcd.ID) error {
		return errs.Refusef(errs.CheckFailed, "the new raft snapshot has the voters %v, and %s has %v", voters, where, others)
	}
	inRecord, inStore, inDB := votersOf(record.GetConfState()), store.Membership.ConfState().Voters, m.DBMembers.ConfState().Voters
	switch {
	case !slices.Equal(voters, inRecord):
		return disagree("the WAL's record of it", inRecord)
	case !slices.Equal(voters, inStore):
		return disagree("its v2 store", inStore)
	case m.Version.AtLeast(6, 0) && !slices.Equal(voters, inDB):
		return disagree("the db", inDB)
	}
	return nil
}

// votersOf lists the voters in ID order.
func votersOf(state *raftpb.ConfState) []etcd.ID {
	var ids []etcd.ID
	for _, id := range slices.Sorted(slices.Values(state.GetVoters())) {
		ids = append(ids, etcd.ID(id))
	}
	return ids
}

// tornForOlderEtcd finds a last record that ends inside a field. Up to 3.6 the protobuf decoder reports that as
// io.ErrUnexpectedEOF, and etcd drops the record as a torn write. The loader linked here, that of 3.7, fails on it.
func (m Staged) tornForOlderEtcd() (offset int64, found bool) {
	if len(m.WAL.Damage) == 0 || m.Version.AtLeast(7, 0) {
		return 0, false
	}
	first := m.WAL.Damage[0]
	return first.Offset, first.Truncated && first.Tail && first.Segment == len(m.WAL.Segments)-1
}

// linkWALUpTo lays out in dir the WAL as it will be once etcd has cut its last segment at end.
func (m Staged) linkWALUpTo(end int64, dir string) error {
	walDir, err := filepath.Abs(m.WALDir)
	if err != nil {
		return err
	}
	last := len(m.WAL.Segments) - 1
	for _, segment := range m.WAL.Segments[:last] {
		if err := os.Symlink(filepath.Join(walDir, segment.Name), filepath.Join(dir, segment.Name)); err != nil {
			return err
		}
	}
	name := m.WAL.Segments[last].Name
	in, err := os.Open(filepath.Join(walDir, name))
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(out, in, end)
	return errors.Join(err, out.Close())
}
