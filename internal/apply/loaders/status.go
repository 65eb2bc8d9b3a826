package loaders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	etcdmvcc "go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// `etcdutl snapshot status` is bbolt's Tx.Check, and then a walk that decodes every row with etcd's types
// (etcdutl/snapshot/v3_snapshot.go). To count the keys it holds them all on the heap, and it reads a page at a time on
// one core. So a db that is large, or does not fit in memory, gets the same checks from here, and a checksum of all its
// rows in place of the count.

// statusKeys and statusSize are the most that etcdutl is given, and statusKeyBytes is about what it takes for each key.
const statusKeys, statusSize, statusKeyBytes = 250_000, 1 << 30, 160

// pageBytes is what Tx.Check takes for each page.
const pageBytes = 48

// NeedMemory fails unless a db of this size can be checked.
func NeedMemory(size int64) error { return memory.Need("to check the new db", size/4096*pageBytes) }

// alwaysLean is set by the tests, which have only small files.
var alwaysLean bool

func checkRows(ctx context.Context, path string, want DB) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := NeedMemory(info.Size()); err != nil {
		return err
	}
	if alwaysLean || want.Keys > statusKeys || info.Size() > statusSize || !memory.Fits(info.Size()+int64(want.Keys)*statusKeyBytes) {
		return checkRowsWithBbolt(ctx, path, want)
	}
	status, err := guarded(ctx, func(lg *zap.Logger) (snapshot.Status, error) { return snapshot.NewV3(lg).Status(path) })
	if err != nil {
		return rejected("etcdutl's snapshot status", "the new db", err)
	}
	if etcd.Revision(status.Revision) != want.LastRow || status.TotalKey != want.Keys {
		return errs.Refusef(errs.CheckFailed, "etcdutl finds revision %d and %d keys in the new db, where revision %d and %d keys were meant",
			status.Revision, status.TotalKey, want.LastRow, want.Keys)
	}
	return nil
}

func checkRowsWithBbolt(ctx context.Context, path string, want DB) error {
	rows, err := guarded(ctx, func(*zap.Logger) (rows mvcc.RowsSum, _ error) {
		err := readDB(path, checkPages, func(tx *bbolt.Tx) error { return sumRows(tx, &rows) })
		return rows, err
	})
	if err != nil {
		return rejected("bbolt", "the new db", err)
	}
	if rows != want.RowsSum {
		return errs.Refusef(errs.CheckFailed, "bbolt finds %d rows up to revision %d with the checksum %d in the new db, where %d up to %d with %d were meant",
			rows.Count, rows.LastRow, rows.Sum, want.Count, want.LastRow, want.Sum)
	}
	return nil
}

// readDB has bbolt read a file, in several transactions side by side. It returns the error of the first that has one.
func readDB(path string, reads ...func(*bbolt.Tx) error) error {
	db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true}) // or Check would load it under the others
	if err != nil {
		return err
	}
	defer db.Close()
	failures := make([]error, len(reads))
	var all sync.WaitGroup
	for i, read := range reads {
		all.Go(func() {
			_, failures[i] = guarded(context.Background(), func(*zap.Logger) (none struct{}, _ error) {
				return none, db.View(func(tx *bbolt.Tx) error {
					// bbolt turns read-ahead off. A db of ours is in key order, and may be far larger than the memory.
					_, _, _ = unix.Syscall(unix.SYS_MADVISE, db.Info().Data, uintptr(tx.Size()), unix.MADV_SEQUENTIAL) // it is only advice
					return read(tx)
				})
			})
		})
	}
	all.Wait()
	return cmp.Or(failures...)
}

func checkPages(tx *bbolt.Tx) (first error) {
	for err := range tx.Check() {
		if first == nil {
			first = fmt.Errorf("its integrity check failed: %w", err)
		}
	}
	return first
}

func sumRows(tx *bbolt.Tx, rows *mvcc.RowsSum) error {
	bucket := tx.Bucket([]byte(mvcc.KeyBucket))
	if bucket == nil {
		return errors.New("it has no key bucket")
	}
	table, into := crc32.MakeTable(crc32.Castagnoli), new(emptypb.Empty)
	return bucket.ForEach(func(key, value []byte) error {
		if err := skim.Unmarshal(value, into); err != nil {
			return fmt.Errorf("cannot unmarshal the row %x: %w", key, err)
		}
		rows.LastRow, rows.Count = etcd.Revision(etcdmvcc.BytesToRev(key).Main), rows.Count+1
		rows.Sum = crc32.Update(crc32.Update(rows.Sum, table, key), table, value)
		return nil
	})
}

// skim decodes a row into a message without fields, and so copies nothing. A KeyValue has only numbers and bytes, so the
// same rows fail as would for etcd.
var skim = proto.UnmarshalOptions{DiscardUnknown: true, Merge: true, AllowPartial: true}
