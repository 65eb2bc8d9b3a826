package loaders

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// entry is one that etcd's code has read, without its data.
type entry struct {
	term      uint64
	size, sum uint32
	normal    bool
}

func entryOf(e *raftpb.Entry) entry {
	return entry{e.GetTerm(), uint32(len(e.GetData())), crc.Sum(e.GetData()), e.GetType() == raftpb.EntryNormal}
}

// entryBytes is what etcd's loader takes for an entry besides its data, and readAllBytes the most that it is let take.
const entryBytes, readAllBytes = 250, 256 << 20

// readWAL reads the log from a raft snapshot on. The server's ReadAll holds it all in memory. Where that is too much,
// etcd's Verify makes the same checks of the records, and its decoder gives the entries one by one.
func (m Staged) readWAL(lg *zap.Logger, dir string, start *walpb.Snapshot) (*Log, error) {
	segments, need := m.WAL.Segments, int64(0)
	for len(segments) > 1 && uint64(segments[1].From) <= start.GetIndex() {
		segments = segments[1:]
	}
	for _, s := range segments {
		need += s.Used*5/4 + int64(s.Entries.Len())*entryBytes
	}
	l := &Log{start: start}
	if alwaysLean || need > readAllBytes || !memory.Fits(need) {
		return l, l.stream(dir, segments)
	}
	return l, l.readAll(lg, dir)
}

// unlessNoSnapshot drops the error that ReadAll drops too when the server opens its WAL for writing (server/storage/wal/wal.go).
func unlessNoSnapshot(err error) error {
	if errors.Is(err, etcdwal.ErrSnapshotNotFound) {
		return nil
	}
	return err
}

// readAll opens the files for reading only. Otherwise ReadAll would zero the end of the last one.
func (l *Log) readAll(lg *zap.Logger, dir string) error {
	w, err := etcdwal.OpenForRead(lg, dir, l.start)
	if err != nil {
		return err
	}
	defer w.Close()
	metadata, state, entries, err := w.ReadAll()
	if err := unlessNoSnapshot(err); err != nil {
		return err
	}
	for _, e := range entries {
		l.entries = memory.Append(l.entries, entryOf(e))
	}
	l.setState(state)
	return l.setOwner(metadata)
}

func (l *Log) stream(dir string, segments []wal.Segment) error {
	var verifying errgroup.Group
	verifying.Go(func() error {
		_, err := guarded(context.Background(), func(lg *zap.Logger) (*raftpb.HardState, error) { return etcdwal.Verify(lg, dir, l.start) })
		return unlessNoSnapshot(err)
	})
	decoded := l.decode(dir, segments)
	if err := verifying.Wait(); err != nil {
		return err
	}
	return decoded
}

func (l *Log) decode(dir string, segments []wal.Segment) error {
	var files []fileutil.FileReader
	for _, s := range segments {
		f, err := os.Open(filepath.Join(dir, s.Name))
		if err != nil {
			return err
		}
		defer f.Close()
		files = append(files, fileutil.NewFileReader(f))
	}
	decoder := etcdwal.NewDecoder(files...)
	for {
		var record walpb.Record
		if err := decoder.Decode(&record); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := l.take(decoder, &record); err != nil {
			return err
		}
	}
}

func (l *Log) take(decoder etcdwal.Decoder, record *walpb.Record) error {
	switch record.GetType() {
	case etcdwal.CrcType:
		decoder.UpdateCRC(record.GetCrc())
	case etcdwal.MetadataType:
		return l.setOwner(record.Data)
	case etcdwal.StateType:
		l.setState(etcdwal.MustUnmarshalState(record.Data))
	case etcdwal.EntryType:
		e := etcdwal.MustUnmarshalEntry(record.Data)
		switch index := etcd.Index(e.GetIndex()); {
		case index > l.lastIndex()+1:
			return fmt.Errorf("%w: entry %d follows entry %d", etcdwal.ErrSliceOutOfRange, index, l.lastIndex())
		case index > l.snapshotIndex(): // it may replace earlier ones
			l.entries = memory.Append(l.entries[:index-l.snapshotIndex()-1], entryOf(e))
		}
	}
	return nil
}

func (l *Log) setState(s *raftpb.HardState) {
	l.state = wal.HardState{Term: s.GetTerm(), Vote: etcd.ID(s.GetVote()), Commit: etcd.Index(s.GetCommit())}
}

func (l *Log) setOwner(encoded []byte) error {
	var metadata pb.Metadata
	err := proto.Unmarshal(encoded, &metadata)
	l.member, l.cluster = etcd.ID(metadata.GetNodeID()), etcd.ID(metadata.GetClusterID())
	return err
}
