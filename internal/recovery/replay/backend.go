package replay

import (
	"errors"
	"slices"
	"sync"

	"go.etcd.io/etcd/server/v3/storage/backend"

	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// overlay is the backend that etcd's stores run on: an Image in place of a bbolt file. Old rows stay in the source,
// read through our bounds-checked reader, and new ones point into the log. So etcd's code never opens a source, and
// a replay starts without copying the db.
//
// One entry is applied at a time, so the transactions need no isolation and only share a lock on the data.
type overlay struct {
	mu         sync.Mutex
	image      *mvcc.Image
	owned      bool // the rows are not shared with another image
	hasDropped bool // a compaction has marked rows
	scope      *scope
	// expected is how many entries are still to be applied.
	expected int
	// values is set when the request in hand depends on a stored value, and loan is the entry that holds it.
	values bool
	loan   mvcc.ValueRef
	added  func(mvcc.Row)
	fail   func(error)
}

var (
	_ backend.Backend = (*overlay)(nil)
	_ backend.BatchTx = (*overlay)(nil)

	errUnsupported = errors.New("replay does not need this part of etcd's backend")
)

func isKeys(b backend.Bucket) bool { return string(b.Name()) == mvcc.KeyBucket }

// UnsafeRange follows etcd's backend: no end means one key, and no limit means all.
func (o *overlay) UnsafeRange(b backend.Bucket, key, end []byte, limit int64) (keys, values [][]byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if isKeys(b) {
		return o.rangeRows(key, end, limit)
	}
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

func (o *overlay) rangeRows(key, end []byte, limit int64) (keys, values [][]byte) {
	from := mvcc.DecodeRevKey(key)
	first := mvcc.Search(o.image.Rows, from)
	rows := o.image.Rows[first:]
	if len(end) == 0 {
		if len(rows) == 0 || rows[0].RevKey() != from {
			return nil, nil
		}
		if !o.values {
			return [][]byte{key}, [][]byte{rows[0].Encode(make([]byte, 0, 128), o.image.Pool.Key(rows[0].Key), nil)}
		}
		value, err := o.image.Pool.Read(rows[0])
		if err != nil {
			o.fail(err)
		}
		return [][]byte{key}, [][]byte{value}
	}
	// etcd ranges over rows only to build its index and to compact (storage/mvcc/kvstore.go, kvstore_compaction.go).
	// Neither looks at a client's value, so none is read.
	rows = rows[:mvcc.Search(rows, mvcc.DecodeRevKey(append(slices.Clip(end), make([]byte, 9)...)))]
	var buf []byte
	for i := range rows {
		if limit > 0 && int64(len(keys)) == limit {
			break
		}
		row := &rows[i]
		if !o.scope.shows(first+i, row) {
			continue
		}
		name := o.image.Pool.Key(row.Key)
		if need := len(name) + 80; cap(buf)-len(buf) < need {
			buf = make([]byte, 0, need+64<<10)
		}
		start := len(buf)
		buf = row.AppendKey(buf)
		split := len(buf)
		buf = row.Encode(buf, name, nil)
		keys, values = append(keys, buf[start:split]), append(values, buf[split:])
	}
	return keys, values
}

func (o *overlay) UnsafeForEach(b backend.Bucket, visit func(k, v []byte) error) error {
	if isKeys(b) {
		return errUnsupported
	}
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
	if !isKeys(b) {
		o.image.Bucket(string(b.Name()))[string(key)] = append([]byte{}, value...)
		return
	}
	row, err := o.image.Pool.Add(key, value, o.loan)
	if err != nil {
		o.fail(err)
	}
	if rows := o.image.Rows; len(rows) == cap(rows) {
		// Room for a row from each entry to come, which append would reach by copying them all several times.
		o.image.Rows, o.owned = append(make([]mvcc.Row, 0, len(rows)+max(o.expected, len(rows)/16)+1), rows...), true
	}
	o.image.Rows = append(o.image.Rows, row)
	o.added(row)
}

func (o *overlay) UnsafeSeqPut(b backend.Bucket, key, value []byte) { o.UnsafePut(b, key, value) }

func (o *overlay) UnsafeDelete(b backend.Bucket, key []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !isKeys(b) {
		delete(o.image.Buckets[string(b.Name())], string(key))
		return
	}
	if !o.owned {
		o.image.Rows, o.owned = slices.Clone(o.image.Rows), true
	}
	if at := mvcc.Search(o.image.Rows, mvcc.DecodeRevKey(key)); !survives(o.image, at) {
		o.image.Rows[at].Dropped, o.hasDropped = true, true
	}
}

// sweep removes the rows that a finished compaction marked.
func (o *overlay) sweep() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hasDropped {
		o.image.Rows, o.hasDropped = slices.DeleteFunc(o.image.Rows, func(row mvcc.Row) bool { return row.Dropped }), false
	}
}

// snapshot returns a copy that later entries will not change.
func (o *overlay) snapshot() *mvcc.Image {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.owned = false
	return o.image.Clone()
}

func (o *overlay) UnsafeCreateBucket(b backend.Bucket) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !isKeys(b) {
		o.image.Bucket(string(b.Name()))
	}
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
