// Package mvcc reads etcd's buckets out of a bbolt file into an Image: every row's revision and checksum, but no values.
// Images are cheap to copy, compare, mend and hash, and one can be written out as a new db.
package mvcc

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// Pool holds what the images of one job share: key names, the files that rows point into, and new rows.
type Pool struct {
	mu      sync.Mutex
	files   []file
	keys    keyTable
	encoded []byte // a buffer for pointInto
	spool   spool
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
	return len(p.keys.ends)
}

// Key returns the bytes of a key, which the caller must not change.
func (p *Pool) Key(id KeyID) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keys.key(id)
}

// Intern returns a key's ID.
func (p *Pool) Intern(key []byte) KeyID {
	hash := p.keys.hash(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keys.intern(key, hash)
}

// ValueRef is a stretch of a file that stays open, such as an entry of the log, and that may hold a new row's value.
type ValueRef struct {
	File   io.ReaderAt
	Offset int64
	Bytes  []byte
}

// Add stores a new row of the key bucket. If ref holds its value, the row points there and takes no scratch space.
func (p *Pool) Add(key, stored []byte, ref ValueRef) (Row, error) {
	row, name, flaw := decodeRow(key, stored)
	if flaw != "" {
		return Row{}, fmt.Errorf("cannot store revision %d: %s", row.Main, flaw)
	}
	row.Key = p.Intern(name)
	if p.pointInto(&row, name, stored, ref) {
		return row, nil
	}
	var err error
	row.offset, err = p.spool.add(stored)
	return row, err
}

func (p *Pool) pointInto(row *Row, name, stored []byte, ref ValueRef) bool {
	value := protoscan.Bytes(stored, 5)
	at := bytes.Index(ref.Bytes, value)
	if len(value) == 0 || at < 0 {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.encoded = row.Encode(p.encoded[:0], name, value)
	if !bytes.Equal(p.encoded, stored) {
		return false
	}
	id := slices.Index(p.files, file{ref.File, bareValues})
	if id < 0 {
		id, p.files = len(p.files), append(p.files, file{ref.File, bareValues})
	}
	row.file, row.offset = uint16(id), ref.Offset+int64(at)
	return true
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
