package mvcc

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// joiner computes a CRC-32C over rows from the rows' own checksums, so that a db is read once, in any order.
// Appending n bytes multiplies the running value by x^(8n) in the CRC's field.
type joiner struct {
	sum    uint32
	powers [1 << 14]uint32
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}

func shiftFor(bytes uint32) uint32 {
	power, square := uint32(1<<31), uint32(1<<23) // 1 and x^8
	for ; bytes != 0; bytes >>= 1 {
		if bytes&1 != 0 {
			power = multiply(power, square)
		}
		square = multiply(square, square)
	}
	return power
}

func (j *joiner) bytes(data []byte) { j.sum = crc32.Update(j.sum, castagnoli, data) }

func (j *joiner) row(row Row) {
	n := row.Size + revisionLen
	if row.Tombstone {
		n++
	}
	if int(n) >= len(j.powers) {
		j.sum = multiply(shiftFor(n), j.sum) ^ row.Sum
		return
	}
	if j.powers[n] == 0 {
		j.powers[n] = shiftFor(n)
	}
	j.sum = multiply(j.powers[n], j.sum) ^ row.Sum
}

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
	for i, row := range rows {
		keep[i] = keep[i] && !row.Tombstone
		anyLive = anyLive || keep[i]
	}
	var j joiner
	j.bytes([]byte(KeyBucket))
	for i, row := range rows {
		if row.Main > compacted || keep[i] || !anyLive && (!row.Tombstone || row.Main != compacted) {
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
			if s.Revision = db.Rows[i].Main; last && !db.Rows[i].Tombstone {
				s.TotalKey++
			}
		}
	}
	s.Hash = j.sum
	return s
}
