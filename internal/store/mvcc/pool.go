// Package mvcc reads etcd's buckets out of a bbolt file into an Image: every row's revision and checksum, but no values.
// Images are cheap to copy, compare, mend and hash, and one can be written out as a new db.
package mvcc

import (
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// Pool holds what the images of one job share: key names, the files that rows point into, and new rows.
type Pool struct {
	mu    sync.Mutex
	files []file
	keys  *keyTable
	spool spool
}

// file is one that rows point into.
type file struct {
	io.ReaderAt
	holds holding
}

// holding is what a row's offset leads to.
type holding uint8

const (
	wholeRows holding = iota
	// bareValues are the clients' values, without the rest of what etcd stores.
	bareValues
	// handles are not offsets at all. Each gives one whole row.
	handles
)

// NewPool makes a pool that spills new rows into dir.
func NewPool(dir scratch.Dir) *Pool {
	memory.UseScratch(dir)
	p := &Pool{keys: newKeyTable(), spool: spool{dir: dir}}
	p.files = []file{{&p.spool, wholeRows}}
	return p
}

// Close frees the scratch space.
func (p *Pool) Close() {
	if p.spool.file != nil {
		p.spool.file.Close()
	}
}

// Free is Close for a job that reads one source after another. It also gives back the keys and the rows of the last, of
// which nothing may be used afterwards.
func (p *Pool) Free(rows []Row) {
	p.Close()
	memory.Free(rows)
	memory.Free(p.keys.arena)
	memory.Free(p.keys.bounds)
	memory.Free(p.keys.slots)
}

func (p *Pool) addFile(f file) uint16 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.files = append(p.files, f)
	return uint16(len(p.files) - 1)
}

// Len is one more than the highest KeyID so far.
func (p *Pool) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keys.count()
}

// Key returns the bytes of a key, which the caller must not change.
func (p *Pool) Key(id KeyID) []byte { return p.keys.shared.Load().key(id) }

// Intern returns a key's ID.
func (p *Pool) Intern(key []byte) KeyID {
	hash := p.keys.hash(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keys.intern(key, hash)
}

// add stores a new row of the key bucket.
func (p *Pool) add(key, stored []byte) (Row, error) {
	row, name, flaw := decodeRow(key, stored)
	if flaw != "" {
		return Row{}, fmt.Errorf("cannot store revision %d: %s", row.Main, flaw)
	}
	row.Key = p.Intern(name)
	var err error
	row.offset, err = p.spool.add(stored)
	return row, err
}

// spool is an append-only file whose end stays in memory, so that a short replay never touches the disk.
type spool struct {
	mu      sync.Mutex
	dir     scratch.Dir
	file    *os.File
	flushed int64
	tail    []byte
}

const spoolMemory = 8 << 20

func (s *spool) add(value []byte) (offset int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.tail)+len(value) > spoolMemory {
		if s.file == nil {
			if s.file, err = s.dir.File(); err != nil {
				return 0, err
			}
		}
		err := failpoint.Do("write", s.dir.Path(), func() error { _, err := s.file.WriteAt(s.tail, s.flushed); return err })
		if err != nil {
			return 0, fmt.Errorf("write scratch data (--scratch-dir names another folder): %w", err)
		}
		s.flushed, s.tail = s.flushed+int64(len(s.tail)), s.tail[:0]
	}
	offset = s.flushed + int64(len(s.tail))
	s.tail = append(s.tail, value...)
	return offset, nil
}

func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := 0
	if offset < s.flushed {
		var err error
		if n, err = s.file.ReadAt(p[:min(int64(len(p)), s.flushed-offset)], offset); err != nil || n == len(p) {
			return n, err
		}
	}
	return n + copy(p[n:], s.tail[offset+int64(n)-s.flushed:]), nil
}
