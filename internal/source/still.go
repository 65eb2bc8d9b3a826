package source

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// Still is a copy, in scratch space, of files that a server is writing to. It holds what a crash could have left.
type Still struct {
	copy    Source
	scratch scratch.Dir
}

// TakeStill copies a data dir or kine's database. It calls open whenever it needs to see which files there are.
func TakeStill(ctx context.Context, open func() (*Source, error), dir scratch.Dir) (*Still, error) {
	s, err := open()
	if err != nil {
		return nil, err
	}
	defer s.Close()
	var size int64
	for _, f := range s.Files {
		if f.needed() {
			size += f.Size
		}
	}
	if err := dir.Need(size); err != nil {
		return nil, err
	}
	still := &Still{copy: Source{Header: s.Header}, scratch: dir}
	if s.Kind == Kine {
		err = still.takeKine(ctx, s)
	} else {
		err = still.takeMember(ctx, s, open)
	}
	if err != nil {
		still.Close()
		return nil, err
	}
	still.copy.sort()
	return still, nil
}

// takeMember lists the raft snapshots before it copies the db, and the segments afterwards. So the db is neither behind
// a snapshot nor ahead of the log.
func (st *Still) takeMember(ctx context.Context, before *Source, open func() (*Source, error)) error {
	inLog := func(f *File) bool { return strings.HasPrefix(f.Name, "wal/") }
	if err := st.add(ctx, slices.DeleteFunc(slices.Clone(before.Files), inLog)); err != nil {
		return err
	}
	after, err := open()
	if err != nil {
		return err
	}
	defer after.Close()
	return st.add(ctx, slices.DeleteFunc(slices.Clone(after.Files), func(f *File) bool { return !inLog(f) }))
}

// takeKine needs the -wal to last while the database is copied. It then overrides every page that was written meanwhile.
func (st *Still) takeKine(ctx context.Context, s *Source) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		before, err := walHeader(s)
		if err == nil {
			err = st.add(ctx, s.Files)
		}
		if err != nil {
			return err
		}
		if after, err := walHeader(s); err != nil || bytes.Equal(before, after) {
			return err
		}
		if attempt == attempts {
			return tooBusy(s.Name)
		}
		st.Close()
	}
}

// walHeader changes whenever SQLite starts its -wal afresh.
func walHeader(s *Source) ([]byte, error) {
	header := make([]byte, 32)
	if f := s.File(KineName + WALSuffix); f != nil {
		if _, err := f.ReadAt(header, 0); !errors.Is(err, io.EOF) {
			return header, err
		}
	}
	return header, nil
}

func (st *Still) add(ctx context.Context, files []*File) error {
	for _, f := range files {
		from, onDisk := f.blob.(diskBlob)
		if !f.regular() {
			st.copy.Files = append(st.copy.Files, f)
		}
		if !onDisk || !f.needed() {
			continue
		}
		to, err := st.scratch.File()
		if err != nil {
			return err
		}
		m := &mirror{from: from, to: to, live: make([]byte, chunkSize), held: make([]byte, chunkSize)}
		switch {
		case f.Name == DBName:
			err = m.followDB(ctx)
		case strings.HasSuffix(f.Name, ".wal"), strings.HasSuffix(f.Name, WALSuffix):
			err = m.followLog(ctx)
		default:
			_, err = m.updateAll(ctx)
		}
		stat := f.Stat
		stat.Size = m.size
		st.copy.Files = append(st.copy.Files, &File{Stat: stat, blob: localBlob{to, stat}, inherited: f.Unreadable()})
		if err != nil {
			return err
		}
	}
	return nil
}

// Open returns the copy as a source, which nothing holds. Closing that leaves the copy as it is.
func (st *Still) Open() *Source {
	return &Source{Header: st.copy.Header, Files: st.copy.Files, borrowed: true}
}

// Close gives the scratch space back.
func (st *Still) Close() {
	st.copy.Close()
	st.copy.Files = nil
}
