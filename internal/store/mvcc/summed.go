package mvcc

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// RowsSum is the key bucket in brief. It shows that a file holds the very rows of an image, without a second image.
type RowsSum struct {
	Count   int
	LastRow etcd.Revision
	// Sum is the CRC-32C of every row's key and value.
	Sum uint32
}

// RowsSum sums up the image's rows.
func (im *Image) RowsSum() RowsSum {
	var j joiner
	s := RowsSum{Count: len(im.Rows)}
	for i := range im.Rows {
		j.row(im.Rows[i])
		s.LastRow = im.Rows[i].Main
	}
	s.Sum = j.sum
	return s
}

// sumRows checks every page of the key bucket, and fills in db.Summed.
func (db *DB) sumRows(ctx context.Context, tree *bolt.Tree, b bolt.Bucket) error {
	leaves, err := tree.Leaves(b)
	if err != nil {
		return err
	}
	type leafSum struct {
		last             etcd.Revision
		sum, size, count uint32
		sound            bool
	}
	sums := memory.Table[leafSum](leaves.Len())
	defer memory.Free(sums)
	visit := func(ordinal int, items []bolt.Item, sound bool) {
		s := &sums[ordinal]
		if s.sound = sound; sound && len(items) > 0 {
			packed, last := bolt.Packed(items), items[len(items)-1].Key
			s.sum, s.size, s.count = crc.Sum(packed), uint32(len(packed)), uint32(len(items))
			if len(last) >= revisionLen {
				s.last = DecodeRevKey(last).Main
			}
		}
	}
	if err := leaves.Scan(ctx, func() bolt.Visitor { return visit }, func(int64) {}); err != nil {
		return err
	}
	for _, s := range sums {
		db.Summed = RowsSum{db.Summed.Count + int(s.count), s.last, crc.Join(db.Summed.Sum, s.sum, s.size)}
		if !s.sound {
			db.Holes = []Hole{{Before: End}}
		}
	}
	if db.Summed.Count > 0 {
		db.Rows = []Row{{Main: db.Summed.LastRow, Key: db.Pool.Intern(nil)}}
	}
	return nil
}
