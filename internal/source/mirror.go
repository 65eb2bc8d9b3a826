package source

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

const (
	// blockSize is the grain at which a mirror tells what has changed.
	blockSize = 4096
	// maxAttempts bounds the tries to catch a file between two writes.
	maxAttempts = 200
)

// mirror is a scratch copy of a file that a server is writing to.
type mirror struct {
	from diskBlob
	to   *os.File
	size int64
	// live and held are buffers.
	live, held []byte
}

// resize gives the copy the size that the file has now.
func (m *mirror) resize() error {
	info, err := m.from.File.Stat()
	if err != nil {
		return err
	}
	m.size = info.Size()
	return m.to.Truncate(m.size)
}

// update makes a range of the copy equal to the file, and returns the offsets of the blocks that differed.
func (m *mirror) update(ctx context.Context, off, end int64) (changed []int64, err error) {
	for end = min(end, m.size); off < end && ctx.Err() == nil; off += chunkSize {
		live, held := m.live[:min(chunkSize, end-off)], m.held[:min(chunkSize, end-off)]
		n, err := m.from.ReadAt(live, off)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		clear(live[n:]) // etcd shortens a segment when it starts the next
		if _, err := m.to.ReadAt(held, off); err != nil {
			return nil, err
		}
		if bytes.Equal(live, held) {
			continue
		}
		for at := 0; at < len(live); at += blockSize {
			if to := min(at+blockSize, len(live)); !bytes.Equal(live[at:to], held[at:to]) {
				changed = append(changed, off+int64(at))
			}
		}
		if _, err := m.to.WriteAt(live, off); err != nil {
			return nil, err
		}
	}
	return changed, ctx.Err()
}

func (m *mirror) updateAll(ctx context.Context) ([]int64, error) {
	if err := m.resize(); err != nil {
		return nil, err
	}
	return m.update(ctx, 0, m.size)
}

func tooBusy(name string) error {
	return errs.Refusef(errs.InUse, "%s changes too fast to be read while its server runs", name).
		Because("Try again when it is less busy.", "Nothing was changed.")
}

// followLog copies a file that is written in order, up to the end of some write.
func (m *mirror) followLog(ctx context.Context) error {
	if _, err := m.updateAll(ctx); err != nil {
		return err
	}
	changed, err := m.updateAll(ctx)
	for attempt := 0; err == nil && len(changed) > 0; attempt++ {
		if attempt == maxAttempts {
			return tooBusy(m.from.Name())
		}
		if err = m.resize(); err == nil {
			changed, err = m.update(ctx, changed[0], changed[len(changed)-1]+2*chunkSize)
		}
	}
	return err
}

// followDB copies one commit of a bbolt file. A large one takes many commits to read, so the copy is then brought up
// to date along the paths that have changed, until that fits between two commits.
func (m *mirror) followDB(ctx context.Context) error {
	first, err := m.openDB()
	if err != nil {
		return err
	}
	if _, err := m.updateAll(ctx); err != nil {
		return err
	}
	if same, err := m.stillAt(first); same || err != nil {
		return err
	}
	// A page that is new since the first pass may have been copied after the pages below it.
	changed, err := m.updateAll(ctx)
	if err != nil {
		return err
	}
	heats := map[int64]bolt.Heat{}
	for _, off := range changed {
		heats[off] = bolt.Hot
	}
	for range maxAttempts {
		if caught, err := m.catchUp(ctx, heats); caught || err != nil {
			return err
		}
	}
	return tooBusy(m.from.Name())
}

func (m *mirror) catchUp(ctx context.Context, heats map[int64]bolt.Heat) (bool, error) {
	db, err := m.openDB()
	if err != nil || len(db.Commits()) == 0 {
		return false, err
	}
	if _, err := m.update(ctx, 0, 2*int64(db.PageSize)); err != nil {
		return false, err
	}
	err = db.Descend(db.Commits()[0], func(off, length int64) (bolt.Heat, error) {
		changed, err := m.update(ctx, off, off+length)
		heat := heats[off]
		if heat == bolt.Hot {
			heats[off] = bolt.Warm
		}
		for _, block := range changed { // they stay hot, since they may belong to a commit that has cut in
			heats[block], heat = bolt.Hot, bolt.Hot
		}
		return heat, err
	})
	if err != nil {
		return false, err
	}
	return m.stillAt(db)
}

func (m *mirror) openDB() (*bolt.File, error) {
	if err := m.resize(); err != nil {
		return nil, err
	}
	return bolt.Open(m.from, m.size)
}

// stillAt reports whether the file has neither grown nor had a commit since db was opened. No page of db's commit has
// been reused then.
func (m *mirror) stillAt(db *bolt.File) (bool, error) {
	now, err := m.openDB()
	return err == nil && now.Metas == db.Metas && now.Pages() == db.Pages(), err
}
