package replay

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	etcdmvcc "go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// store is what etcd's applier and lessor take for their key-value store (storage/mvcc/kvstore_txn.go). Old rows stay in
// the source, read through our bounds-checked reader, and new ones point into the log.
//
// One entry is applied at a time, so the store is its own transaction.
type store struct {
	*keyspace
	backend *overlay
	lessor  lease.Lessor
	pointer *mvcc.Pointer

	// compacted is -1 before the first compaction, as in etcd.
	revision, compacted etcd.Revision
	// changes counts the rows of the revision under way, and written holds all those of the entry.
	changes int32
	written []mvcc.Row
	// request is the one that etcd's applier has in hand.
	request *request
	nothing []*mvccpb.KeyValue
}

var (
	_ etcdmvcc.KV       = kv{}
	_ etcdmvcc.TxnWrite = (*store)(nil)
)

// restore does what etcd's store does as it starts: it gives the leases their keys, and finishes a compaction.
func (s *store) restore() {
	s.backend.image.Bucket(mvcc.MetaBucket)
	s.compacted = -1
	if finished, found := etcdmvcc.UnsafeReadFinishedCompact(s.backend); found {
		s.compacted = etcd.Revision(finished)
	}
	s.lessor.SetRangeDeleter(func() lease.TxnDelete { return s })
	for i := range s.rows {
		if row := &s.rows[i]; row.Lease != 0 && s.row(row.Key) == row {
			_ = s.lessor.Attach(lease.LeaseID(row.Lease), s.itemsOf(row.Key)) // etcd too goes on without a lease that is gone
		}
	}
	if scheduled := s.backend.image.Compacted(); scheduled > max(s.compacted, 0) {
		s.compactAt(scheduled)
	}
}

func (s *store) itemsOf(key mvcc.KeyID) []lease.LeaseItem {
	return []lease.LeaseItem{{Key: string(s.pool.Key(key))}}
}

func (s *store) compactAt(rev etcd.Revision) {
	s.compacted = rev
	s.backend.image.MarkCompacted(rev)
	s.compact(rev)
}

// next is the row that a put of a key makes, but for its value.
func (s *store) next(key mvcc.KeyID, leaseID int64) mvcc.Row {
	row := mvcc.Row{Main: s.revision + 1, Sub: s.changes, Create: s.revision + 1, Version: 1, Lease: leaseID, Key: key}
	if old := s.row(key); old != nil {
		row.Create, row.Version = old.Create, old.Version+1
	}
	return row
}

func (s *store) put(key mvcc.KeyID, leaseID int64, value mvcc.ValueRef) {
	row := s.next(key, leaseID)
	s.pointer.Complete(&row, s.pool.Key(key), value)
	s.write(row)
}

// remove deletes a key, or with an end a range of them, and returns how many there were.
func (s *store) remove(key mvcc.KeyID, end []byte) int {
	keys := s.existing(key, end)
	for _, key := range keys {
		row := mvcc.Row{Main: s.revision + 1, Sub: s.changes, Key: key, Tombstone: true}
		s.pointer.Complete(&row, s.pool.Key(key), mvcc.ValueRef{})
		s.write(row)
	}
	return len(keys)
}

// existing follows etcd's index: no end means one key, and an empty one all that follow.
func (s *store) existing(key mvcc.KeyID, end []byte) []mvcc.KeyID {
	switch {
	case end != nil:
		return s.between(s.pool.Key(key), end)
	case s.row(key) != nil:
		return []mvcc.KeyID{key}
	}
	return nil
}

// write adds a row, and moves its key from one lease to another.
func (s *store) write(row mvcc.Row) {
	if old := s.row(row.Key); row.Lease != 0 || old != nil && old.Lease != 0 {
		items := s.itemsOf(row.Key)
		if was, now := s.lessor.GetLease(items[0]), lease.LeaseID(row.Lease); was != now {
			_ = s.lessor.Detach(was, items) // it may have had none
			if err := s.lessor.Attach(now, items); err != nil && now != lease.NoLease {
				s.backend.fail(err)
			}
		}
	}
	s.add(row)
	s.written, s.changes = memory.Append(s.written, row), s.changes+1
}

// End closes the revision under way.
func (s *store) End() {
	if s.changes > 0 {
		s.revision, s.changes = s.revision+1, 0
	}
}

func (s *store) Rev() int64      { return int64(s.revision) }
func (s *store) FirstRev() int64 { return int64(s.compacted) }

// Changes is only ever counted.
func (s *store) Changes() []*mvccpb.KeyValue {
	for len(s.nothing) < int(s.changes) {
		s.nothing = append(s.nothing, nil)
	}
	return s.nothing[:s.changes]
}

// Range serves compares, and puts that keep a value or a lease. What a request only reads is never executed.
func (s *store) Range(_ context.Context, key, end []byte, opts etcdmvcc.RangeOptions) (*etcdmvcc.RangeResult, error) {
	if opts != (etcdmvcc.RangeOptions{}) {
		s.backend.fail(errUnsupported)
	}
	result := &etcdmvcc.RangeResult{Rev: s.Rev()}
	for _, id := range s.existing(s.pool.Intern(key), end) {
		row := s.row(id)
		kv := &mvccpb.KeyValue{
			Key: s.pool.Key(id), CreateRevision: int64(row.Create), ModRevision: int64(row.Main), Version: row.Version, Lease: row.Lease,
		}
		if s.request.needsValues {
			var err error
			if kv.Value, err = s.pool.Value(*row); err != nil {
				s.backend.fail(err) // the applier would take it for a compare that does not hold
			}
		}
		result.KVs, result.Count = append(result.KVs, kv), result.Count+1
	}
	return result, nil
}

func (s *store) Put(key, value []byte, leaseID lease.LeaseID) int64 {
	id := s.pool.Intern(key)
	if ref, logged := s.request.locate(value); logged {
		s.put(id, int64(leaseID), ref)
		return s.Rev() + 1
	}
	row, err := s.pool.Put(s.next(id, int64(leaseID)), key, value)
	if err != nil {
		s.backend.fail(err)
	}
	s.write(row)
	return s.Rev() + 1
}

func (s *store) DeleteRange(key, end []byte) (n, rev int64) {
	n = int64(s.remove(s.pool.Intern(key), end))
	return n, s.Rev() + int64(min(s.changes, 1))
}

// kv is the store outside a transaction. The applier writes only inside one.
type kv struct {
	etcdmvcc.ReadView
	etcdmvcc.WriteView
	store *store
}

func (k kv) Read(etcdmvcc.ReadTxMode, *traceutil.Trace) etcdmvcc.TxnRead { return k.store }
func (k kv) Write(*traceutil.Trace) etcdmvcc.TxnWrite                    { return k.store }

// Compact returns no channel, since there is nothing to wait for.
func (k kv) Compact(_ *traceutil.Trace, rev int64) (<-chan struct{}, error) {
	switch {
	case rev <= k.store.FirstRev():
		return nil, etcdmvcc.ErrCompacted
	case rev > k.store.Rev():
		return nil, etcdmvcc.ErrFutureRev
	}
	k.store.compactAt(etcd.Revision(rev))
	return nil, nil
}

func (kv) HashStorage() etcdmvcc.HashStorage { return nil }
func (kv) Restore(backend.Backend) error     { return errUnsupported }
func (kv) Commit()                           {}
func (kv) Close() error                      { return nil }
