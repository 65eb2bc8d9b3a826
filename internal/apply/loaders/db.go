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
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// DB is what etcd's code must find in a db. It is small enough to send to another host, and holds no secret.
type DB struct {
	// LastRow and Keys are the revision and the key count of `etcdutl snapshot status`.
	LastRow etcd.Revision
	Keys    int
	// Buckets has a digest of every byte of each bucket but "key".
	Buckets map[string]digest
}

type digest [sha256.Size]byte

// Describe says what the db that holds an image must be like.
func Describe(im *mvcc.Image) DB {
	want := DB{Keys: im.Summary().Keys, Buckets: map[string]digest{}}
	if len(im.Rows) > 0 {
		want.LastRow = im.Rows[len(im.Rows)-1].Main
	}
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
	// Status begins with bbolt's Tx.Check, and fails on any complaint (etcdutl/snapshot/v3_snapshot.go). A call of our
	// own would map and walk the whole file a second time.
	status, err := guarded(ctx, func(lg *zap.Logger) (snapshot.Status, error) { return snapshot.NewV3(lg).Status(path) })
	if err != nil {
		return rejected("etcdutl's snapshot status", "the new db", err)
	}
	if etcd.Revision(status.Revision) != want.LastRow || status.TotalKey != want.Keys {
		return errs.Refusef(errs.CheckFailed, "etcdutl finds revision %d and %d keys in the new db, where revision %d and %d keys were meant",
			status.Revision, status.TotalKey, want.LastRow, want.Keys)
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
	db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	digests := map[string]digest{}
	err = db.View(func(tx *bbolt.Tx) error {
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
