package source

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
)

// Checksum is the state of the SHA-256 that `snapshot save` puts after a db.
type Checksum string

// The states of a checksum.
const (
	NoChecksum   Checksum = "absent"
	GoodChecksum Checksum = "good"
	BadChecksum  Checksum = "wrong"
	Unchecked    Checksum = "not checked"
)

// hasChecksum is etcd's own test.
func (f *File) hasChecksum() bool { return f.Size%512 == sha256.Size }

// startVerifying returns a function that waits for the result.
func (f *File) startVerifying(ctx context.Context) func() (Checksum, error) {
	verified := sync.OnceValues(func() (Checksum, error) { return f.verify(ctx) })
	go func() { _, _ = verified() }() // the caller gets the same results
	return verified
}

// AwaitChecksum finishes a read that left the checksum for later. It reports whether there was one.
func (db *DBFile) AwaitChecksum() (awaited bool, err error) {
	if db == nil || db.verified == nil {
		return false, nil
	}
	db.Checksum, err = db.verified()
	return true, err
}

func (f *File) verify(ctx context.Context) (Checksum, error) {
	size := f.Size - sha256.Size
	add, done := progress.Start(ctx, "checking the backup", size)
	defer done()
	hash := sha256.New()
	// Hashing is the slow part and cannot be shared, so other cores do the reading.
	err := parallel.InTurns(ctx, int((size+chunkSize-1)/chunkSize), func() (work, finish func(int) error) {
		buf := make([]byte, chunkSize)
		work = func(n int) (err error) {
			buf = buf[:min(chunkSize, size-int64(n)*chunkSize)]
			_, err = f.ReadAt(buf, int64(n)*chunkSize)
			return err
		}
		return work, func(int) error {
			hash.Write(buf)
			add(int64(len(buf)))
			return nil
		}
	})
	if err != nil {
		return Unchecked, err
	}
	stored := make([]byte, sha256.Size)
	if _, err := io.ReadFull(io.NewSectionReader(f, size, sha256.Size), stored); err != nil {
		return Unchecked, err
	}
	switch {
	case f.Unreadable() != nil:
		return Unchecked, nil
	case bytes.Equal(hash.Sum(nil), stored):
		return GoodChecksum, nil
	}
	return BadChecksum, nil
}
