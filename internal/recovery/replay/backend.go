package replay

import (
	"errors"
	"sync"

	"go.etcd.io/etcd/server/v3/storage/backend"

	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// overlay is the backend on which etcd keeps leases, users, alarms and members: an Image's small buckets in place of a
// bbolt file. So etcd's code never opens a source, and a replay starts without copying the db.
//
// One entry is applied at a time, so the transactions need no isolation and only share a lock on the data.
type overlay struct {
	mu sync.Mutex
	// image has no rows. Those are the store's.
	image *mvcc.Image
	fail  func(error)
}

var (
	_ backend.Backend = (*overlay)(nil)
	_ backend.BatchTx = (*overlay)(nil)

	errUnsupported = errors.New("replay does not need this part of etcd's backend")
)

// UnsafeRange follows etcd's backend: no end means one key, and no limit means all.
func (o *overlay) UnsafeRange(b backend.Bucket, key, end []byte, limit int64) (keys, values [][]byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	bucket := o.image.Buckets[string(b.Name())]
	if len(end) == 0 {
		if value, ok := bucket[string(key)]; ok {
			return [][]byte{key}, [][]byte{value}
		}
		return nil, nil
	}
	for _, k := range bucket.Keys() {
		if k >= string(key) && k < string(end) && (limit <= 0 || int64(len(keys)) < limit) {
			keys, values = append(keys, []byte(k)), append(values, bucket[k])
		}
	}
	return keys, values
}

func (o *overlay) UnsafeForEach(b backend.Bucket, visit func(k, v []byte) error) error {
	bucket := o.image.Buckets[string(b.Name())]
	for _, key := range bucket.Keys() {
		if err := visit([]byte(key), bucket[key]); err != nil {
			return err
		}
	}
	return nil
}

func (o *overlay) UnsafePut(b backend.Bucket, key, value []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.image.Bucket(string(b.Name()))[string(key)] = append([]byte{}, value...)
}

func (o *overlay) UnsafeSeqPut(b backend.Bucket, key, value []byte) { o.UnsafePut(b, key, value) }

func (o *overlay) UnsafeDelete(b backend.Bucket, key []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.image.Buckets[string(b.Name())], string(key))
}

// snapshot returns a copy that later entries will not change.
func (o *overlay) snapshot() *mvcc.Image {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.image.Clone()
}

func (o *overlay) UnsafeCreateBucket(b backend.Bucket) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.image.Bucket(string(b.Name()))
}

func (o *overlay) UnsafeDeleteBucket(backend.Bucket) { o.fail(errUnsupported) }

func (o *overlay) ReadTx() backend.ReadTx           { return o }
func (o *overlay) BatchTx() backend.BatchTx         { return o }
func (o *overlay) ConcurrentReadTx() backend.ReadTx { return o }

func (*overlay) Hash(func(_, _ []byte) bool) (uint32, error) { return 0, errUnsupported }
func (*overlay) Defrag() error                               { return errUnsupported }
func (*overlay) Snapshot() backend.Snapshot                  { return nil }
func (*overlay) Size() int64                                 { return 0 }
func (*overlay) SizeInUse() int64                            { return 0 }
func (*overlay) OpenReadTxN() int64                          { return 0 }
func (*overlay) Close() error                                { return nil }
func (*overlay) ForceCommit()                                {}
func (*overlay) SetTxPostLockInsideApplyHook(func())         {}
func (*overlay) Commit()                                     {}
func (*overlay) CommitAndStop()                              {}
func (*overlay) Lock()                                       {}
func (*overlay) Unlock()                                     {}
func (*overlay) LockInsideApply()                            {}
func (*overlay) LockOutsideApply()                           {}
func (*overlay) RLock()                                      {}
func (*overlay) RUnlock()                                    {}
