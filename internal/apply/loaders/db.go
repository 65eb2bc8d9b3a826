package loaders

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// DB is what etcd's code must find in a db. It is small enough to send to another host, and holds no secret.
type DB struct {
	mvcc.RowsSum
	// Keys is the count of `etcdutl snapshot status`.
	Keys int
	// Buckets has a digest of every byte of each bucket but "key".
	Buckets map[string]digest
}

type digest [sha256.Size]byte

// Describe says what the db that holds an image must be like.
func Describe(im *mvcc.Image) DB {
	want := DB{RowsSum: im.RowsSum(), Keys: im.Summary().Keys, Buckets: map[string]digest{}}
	if slices.ContainsFunc(im.Rows, mvcc.Row.Bump) {
		want.Keys++ // etcdutl takes the empty row of a revision bump for a key with no name
	}
	for _, name := range slices.AppendSeq(slices.Clone(mvcc.Buckets), maps.Keys(im.Buckets)) {
		if _, done := want.Buckets[name]; done || name == mvcc.KeyBucket {
			continue
		}
		sum, bucket := sha256.New(), im.Buckets[name]
		for _, key := range bucket.Keys() {
			addRecord(sum, []byte(key), bucket[key])
		}
		want.Buckets[name] = digest(sum.Sum(nil))
	}
	return want
}

func addRecord(sum hash.Hash, key, value []byte) {
	for _, field := range [][]byte{key, value} {
		sum.Write(binary.AppendUvarint(nil, uint64(len(field))))
		sum.Write(field)
	}
}

// CheckDB has bbolt and etcdutl read the db or backup at path, and holds what they find to want.
func CheckDB(ctx context.Context, path string, want DB) error {
	if err := checkRows(ctx, path, want); err != nil {
		return err
	}
	found, err := guarded(ctx, func(*zap.Logger) (map[string]digest, error) { return digestBuckets(path) })
	if err != nil {
		return rejected("bbolt", "the new db", err)
	}
	if names := differing(found, want.Buckets); len(names) > 0 {
		return errs.Refusef(errs.CheckFailed, "bbolt does not find what was meant in these buckets of the new db: %s", strings.Join(names, ", "))
	}
	return nil
}

func digestBuckets(path string) (map[string]digest, error) {
	digests := map[string]digest{}
	err := readDB(path, func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			if string(name) == mvcc.KeyBucket {
				return nil
			}
			sum, cursor := sha256.New(), bucket.Cursor()
			for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
				addRecord(sum, key, value)
			}
			digests[string(name)] = digest(sum.Sum(nil))
			return nil
		})
	})
	return digests, err
}

// differing names the buckets that only one side has, or that have other contents.
func differing(a, b map[string]digest) []string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return a[name] == b[name] })
}
