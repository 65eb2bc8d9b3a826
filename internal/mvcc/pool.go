// Package mvcc reads etcd's buckets out of a bbolt file into an Image: every row's place and checksum, but no values.
// Images are cheap to copy, compare, mend and hash, and one can be written out as a new db.
package mvcc

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/fault"
	"github.com/etcdrescue/etcd-rescue/internal/scratch"
)

// KeyID stands for a key. IDs from one Pool are equal exactly when the keys are.
type KeyID uint32

// Pool holds what the images of one job share: key names, the files that rows point into, and new rows.
type Pool struct {
	mu    sync.Mutex
	files []io.ReaderAt

	// Keys sit in one arena, with no pointers for the collector to follow, since there can be millions.
	seed  maphash.Seed
	arena []byte
	ends  []int
	slots []KeyID // ID+1, or 0 when free

	spool spool
}

// NewPool makes a pool that spills new rows into dir.
func NewPool(dir scratch.Dir) *Pool {
	p := &Pool{seed: maphash.MakeSeed(), slots: make([]KeyID, 1024), spool: spool{dir: dir}}
	p.files = []io.ReaderAt{&p.spool}
	return p
}

// Close frees the scratch space.
func (p *Pool) Close() {
	if p.spool.file != nil {
		p.spool.file.Close()
	}
}

func (p *Pool) addFile(r io.ReaderAt) uint16 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.files = append(p.files, r)
	return uint16(len(p.files) - 1)
}

// Len is one more than the highest KeyID so far.
func (p *Pool) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.ends)
}

// Key returns the bytes of a key, which the caller must not change.
func (p *Pool) Key(id KeyID) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.key(id)
}

func (p *Pool) key(id KeyID) []byte {
	start := 0
	if id > 0 {
		start = p.ends[id-1]
	}
	return p.arena[start:p.ends[id]:p.ends[id]]
}

// Intern returns a key's ID.
func (p *Pool) Intern(key []byte) KeyID {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot := p.find(key)
	if *slot != 0 {
		return *slot - 1
	}
	p.arena = append(p.arena, key...)
	p.ends = append(p.ends, len(p.arena))
	*slot = KeyID(len(p.ends))
	if 2*len(p.ends) > len(p.slots) {
		p.slots = make([]KeyID, 2*len(p.slots))
		for id := range KeyID(len(p.ends)) {
			*p.find(p.key(id)) = id + 1
		}
	}
	return KeyID(len(p.ends) - 1)
}

func (p *Pool) find(key []byte) *KeyID {
	mask := uint64(len(p.slots) - 1)
	for at := maphash.Bytes(p.seed, key) & mask; ; at = (at + 1) & mask {
		if id := p.slots[at]; id == 0 || bytes.Equal(p.key(id-1), key) {
			return &p.slots[at]
		}
	}
}

// Read appends a row's stored bytes to buf, and holds them to the checksum taken when the row was first read.
func (p *Pool) Read(buf []byte, row Row) ([]byte, error) {
	p.mu.Lock()
	file := p.files[row.file]
	p.mu.Unlock()
	start := len(buf)
	buf = append(buf, make([]byte, row.Size)...)
	if n, err := file.ReadAt(buf[start:], row.offset); n < int(row.Size) {
		return nil, fmt.Errorf("read revision %d: %w", row.Main, err)
	}
	var key [tombstoneLen]byte
	if rowSum(row.AppendKey(key[:0]), buf[start:]) != row.Sum {
		return nil, fmt.Errorf("revision %d changed on disk while it was being read; is etcd running?", row.Main)
	}
	return buf, nil
}

// Add stores a new row of the key bucket.
func (p *Pool) Add(key, value []byte) (Row, error) {
	row, flaw := p.decodeRow(key, value)
	if flaw != "" {
		return Row{}, fmt.Errorf("cannot store revision %d: %s", row.Main, flaw)
	}
	var err error
	row.offset, err = p.spool.add(value)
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
		err := fault.Do("write", s.dir.Path(), func() error { _, err := s.file.WriteAt(s.tail, s.flushed); return err })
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
	if offset >= s.flushed {
		return copy(p, s.tail[offset-s.flushed:]), nil
	}
	return s.file.ReadAt(p, offset)
}
