package mvcc

import (
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/crc"
)

// joiner computes a CRC-32C over rows from the rows' own checksums, so that a db is read once, in any order.
type joiner struct{ sum uint32 }

func (j *joiner) bytes(data []byte) { j.sum = crc.Update(j.sum, data) }

func (j *joiner) row(row Row) { j.sum = crc.Join(j.sum, row.Sum, uint32(row.keyLen())+row.Size) }

// KVHash is the result of etcd's HashKV, under etcdutl's names.
type KVHash struct {
	Hash            uint32        `json:"hash"`
	HashRevision    etcd.Revision `json:"hashRevision"`
	CompactRevision etcd.Revision `json:"compactRevision"`
}

// CheckRevision fails unless the image can be read at rev.
func (im *Image) CheckRevision(rev etcd.Revision) error {
	switch {
	case rev < im.Compacted():
		return fmt.Errorf("revision %d has been compacted; the db holds revisions %d to %d", rev, im.Compacted(), im.Revision())
	case rev > im.Revision():
		return fmt.Errorf("revision %d is in the future; the db is at revision %d", rev, im.Revision())
	}
	return nil
}

// HashKV is etcd's hash of the key bucket at rev (storage/mvcc/hash.go). 0 means the current revision.
func (im *Image) HashKV(rev etcd.Revision) (KVHash, error) {
	if rev == 0 {
		rev = im.Revision()
	}
	if err := im.CheckRevision(rev); err != nil {
		return KVHash{}, err
	}
	compacted := im.Compacted()
	rows := Through(im.Rows, rev)
	keep, anyLive := newest(im.Pool, rows), false
	defer memory.Free(keep)
	for i, row := range rows {
		keep[i] = keep[i] && !row.Tombstone
		anyLive = anyLive || keep[i]
	}
	var j joiner
	j.bytes([]byte(KeyBucket))
	for i, row := range rows {
		// With no live key, etcd filters out nothing but a tombstone at the compact revision.
		unfiltered := !anyLive && (!row.Tombstone || row.Main != compacted)
		if row.Main > compacted || keep[i] || unfiltered {
			j.row(row)
		}
	}
	if compacted == 0 {
		compacted = -1
	}
	return KVHash{j.sum, rev, compacted}, nil
}

// Status is the result of `etcdutl snapshot status` 3.7, under its names.
type Status struct {
	Hash      uint32        `json:"hash"`
	Revision  etcd.Revision `json:"revision"`
	TotalKey  int           `json:"totalKey"`
	TotalSize int64         `json:"totalSize"`
	Version   string        `json:"version"`
}

// Status hashes every bucket.
func (db *DB) Status() Status {
	s := Status{TotalSize: db.Allocated, Version: db.StorageVersion()}
	var j joiner
	names := slices.Collect(maps.Keys(db.Buckets))
	if slices.ContainsFunc(db.Sizes, func(b BucketSize) bool { return b.Name == KeyBucket }) {
		names = append(names, KeyBucket)
	}
	slices.Sort(names)
	for _, name := range names {
		j.bytes([]byte(name))
		for _, key := range db.Buckets[name].Keys() {
			j.bytes([]byte(key))
			j.bytes(db.Buckets[name][key])
		}
		if name != KeyBucket {
			continue
		}
		for i, last := range newest(db.Pool, db.Rows) {
			j.row(db.Rows[i])
			s.Revision = db.Rows[i].Main
			if last && !db.Rows[i].Tombstone {
				s.TotalKey++
			}
		}
	}
	s.Hash = j.sum
	return s
}
