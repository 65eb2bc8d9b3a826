package mvcc

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
)

// PackedSize is the size of a db that holds these rows and no free pages.
func PackedSize(rows []Row, buckets map[string]Bucket) int64 {
	return (&Image{Rows: rows, Buckets: buckets}).Size()
}

// Size is that of the file that Write makes.
func (im *Image) Size() int64 { return im.layout().Size() }

func (im *Image) layout() *bolt.Layout {
	tables := []bolt.Table{im.rowTable()}
	for _, name := range Buckets {
		if _, present := im.Buckets[name]; !present && name != KeyBucket {
			tables = append(tables, Bucket{}.table(name))
		}
	}
	for name, bucket := range im.Buckets {
		tables = append(tables, bucket.table(name))
	}
	return bolt.Lay(tables)
}

func (b Bucket) table(name string) bolt.Table {
	keys := b.Keys()
	return bolt.Table{
		Name: name, Len: len(keys),
		Size: func(i int) int { return len(keys[i]) + len(b[keys[i]]) },
		Key:  func(buf []byte, i int) []byte { return append(buf, keys[i]...) },
		Values: func(from, to int, each func([]byte)) error {
			for _, key := range keys[from:to] {
				each(b[key])
			}
			return nil
		},
	}
}

func (im *Image) rowTable() bolt.Table {
	rows, readers := im.Rows, &sync.Pool{New: func() any { return &reader{pool: im.Pool} }}
	return bolt.Table{
		Name: KeyBucket, Len: len(rows),
		Size: func(i int) int { return rows[i].keyLen() + int(rows[i].Size) },
		Key:  func(buf []byte, i int) []byte { return rows[i].AppendKey(buf) },
		Values: func(from, to int, each func([]byte)) error {
			r := readers.Get().(*reader)
			defer readers.Put(r)
			return r.each(rows[from:to], each)
		},
	}
}

// Write writes the image as a new db, with no free pages. The same image always gives the same bytes.
func (im *Image) Write(ctx context.Context, w io.Writer) error {
	layout := im.layout()
	return parallel.InTurns(ctx, layout.Parts(), func() (work, finish func(int) error) {
		var buf []byte
		work = func(n int) (err error) {
			buf, err = layout.Part(buf, n)
			return err
		}
		return work, func(int) error {
			_, err := w.Write(buf)
			return err
		}
	})
}

// Verify reads back a file that Write made of an image with these rows.
func Verify(ctx context.Context, r io.ReaderAt, size int64, want RowsSum) error {
	file, err := bolt.Open(r, size)
	if err != nil {
		return err
	}
	db, err := Load(ctx, NewPool(""), r, file, append(file.Commits(), bolt.Meta{})[0], Summed)
	if err != nil {
		return err
	}
	if db.Summed != want || !db.Whole() || len(db.Damage) > 0 {
		return errors.New("the new db does not read back as it was written; the disk may be failing")
	}
	return nil
}
