package mvcc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/fault"
	"github.com/etcdrescue/etcd-rescue/internal/progress"
)

// A write transaction holds its rows in memory, so each takes only this much.
const (
	batchBytes = 8 << 20
	batchRows  = 20_000
)

// PackedSize predicts the size of a db that holds these rows and no free pages, by filling pages as bbolt does.
func PackedSize(rows []Row, buckets map[string]Bucket) int64 {
	const page, header, element = 4096, 16, 16
	var total, leaves int64
	leaf, count := int64(header), 0
	for _, row := range rows {
		size := int64(row.Size) + element + tombstoneLen
		if count >= 2 && leaf+size > page {
			total, leaves, leaf, count = total+(leaf+page-1)/page*page, leaves+1, header, 0
		}
		leaf, count = leaf+size, count+1
	}
	total += leaf + leaves*(element+tombstoneLen)*21/20
	for _, b := range buckets {
		for key, value := range b {
			total += int64(element + len(key) + len(value))
		}
	}
	return (total/page + 12) * page
}

// Size predicts the size of the file that Write makes.
func (im *Image) Size() int64 { return PackedSize(im.Rows, im.Buckets) }

// Write makes a new db, with no free pages, in an empty file. It does not sync.
func (im *Image) Write(ctx context.Context, file *os.File) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("bbolt failed while writing the new db: %v", r)
		}
	}()
	db, err := bbolt.Open(file.Name(), 0o600, &bbolt.Options{
		NoSync: true, NoGrowSync: true, PageSize: 4096,
		InitialMmapSize: int(im.Size() + im.Size()/4), // a remap copies the open transaction
		// The file has no name to open, and bbolt closes what it is given.
		OpenFile: func(name string, _ int, _ os.FileMode) (*os.File, error) {
			fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			return os.NewFile(uintptr(fd), name), err
		},
	})
	if err != nil {
		return fmt.Errorf("create the new db: %w", err)
	}
	err = errors.Join(im.fill(ctx, db), db.Close())
	if err != nil {
		return fmt.Errorf("write the new db: %w", err)
	}
	return nil
}

func (im *Image) fill(ctx context.Context, db *bbolt.DB) error {
	if err := db.Update(im.writeSmall); err != nil {
		return err
	}
	add, done := progress.Start(ctx, "writing the db", int64(len(im.Rows)))
	defer done()
	var buf []byte
	for rows := im.Rows; len(rows) > 0; {
		n, size := 0, 0
		for ; n < len(rows) && n < batchRows && size < batchBytes; n++ {
			size += int(rows[n].Size) + tombstoneLen
		}
		if cap(buf) < size {
			buf = make([]byte, 0, size+size/4)
		}
		if err := errors.Join(ctx.Err(), fault.Check("write", db.Path())); err != nil {
			return err
		}
		if err := db.Update(func(tx *bbolt.Tx) error { return im.writeRows(tx, rows[:n], buf) }); err != nil {
			return err
		}
		rows = rows[n:]
		add(int64(n))
	}
	return nil
}

func (im *Image) writeSmall(tx *bbolt.Tx) error {
	for _, name := range Buckets {
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	for name, bucket := range im.Buckets {
		b, err := tx.CreateBucketIfNotExists([]byte(name))
		if err != nil {
			return err
		}
		for _, key := range bucket.Keys() {
			if err := b.Put([]byte(key), bucket[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeRows needs buf to have room for all the rows, since bbolt keeps each slice until the commit.
func (im *Image) writeRows(tx *bbolt.Tx, rows []Row, buf []byte) (err error) {
	b := tx.Bucket([]byte(KeyBucket))
	b.FillPercent = 1
	for _, row := range rows {
		start := len(buf)
		buf = row.AppendKey(buf)
		split := len(buf)
		if buf, err = im.Pool.Read(buf, row); err != nil {
			return err
		}
		if err := b.Put(buf[start:split], buf[split:]); err != nil {
			return err
		}
	}
	return nil
}

// Verify reads back a file that Write made, and holds it to the image.
func (im *Image) Verify(ctx context.Context, r io.ReaderAt, size int64) error {
	file, err := bolt.Open(r, size)
	if err != nil {
		return err
	}
	db, err := Load(ctx, im.Pool, r, file, append(file.Commits(), bolt.Meta{})[0], Everything)
	if err != nil {
		return err
	}
	if diffs, _ := Diff(im.Rows, db.Rows); len(diffs) > 0 || !db.Whole() || len(db.Damage) > 0 {
		return errors.New("the new db does not read back as it was written; the disk may be failing")
	}
	return nil
}
