package crosscheck

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// request is what an entry asks of the keys and leases. A put or delete on its own is a transaction with no guard.
type request struct {
	op               wal.Op
	guard            *guard
	success, failure []write
	// opaque is set when something other than the guard picks the writes: other compares, or an inner transaction.
	opaque bool
	// mayFail is set when etcd may have refused the whole request.
	mayFail bool
	// lease is the one that is granted or revoked.
	lease int64
}

// guard is the one compare of a compare-and-swap: the key is still at this revision, or at 0 does not exist.
type guard struct {
	key      mvcc.KeyID
	revision etcd.Revision
}

func (g *guard) holds(row mvcc.Row) bool { return row.Main == g.revision }

// names reports whether the client had seen this revision or a later one.
func (g *guard) names(rev etcd.Revision) bool { return g.revision >= rev }

type write struct {
	key    mvcc.KeyID
	delete bool
	end    []byte
	value  []byte
	sum    uint32
	lease  int64
	// inherits is set for a put that keeps the key's value or lease.
	inherits bool
}

func (w write) covers(pool *mvcc.Pool, key mvcc.KeyID) bool {
	return key == w.key || len(w.end) > 0 && wal.Write{Key: pool.Key(w.key), End: w.end}.Covers(pool.Key(key))
}

// reach is the keys that some writes cover. The zero value has none.
type reach struct {
	named  map[mvcc.KeyID]bool
	ranges wal.Ranges
}

func (r *reach) add(pool *mvcc.Pool, w write) {
	if r.named == nil {
		r.named = map[mvcc.KeyID]bool{}
	}
	if r.named[w.key] = true; len(w.end) > 0 {
		r.ranges.Add(wal.Write{Key: pool.Key(w.key), End: w.end})
	}
}

func (r *reach) covers(pool *mvcc.Pool, key mvcc.KeyID) bool {
	return r.named != nil && (r.named[key] || r.ranges.Covers(pool.Key(key)))
}

// gives reports whether the row is what the write stores.
func (w write) gives(pool *mvcc.Pool, row mvcc.Row) bool {
	if w.delete || row.Tombstone {
		return w.delete && row.Tombstone && w.covers(pool, row.Key)
	}
	return w.key == row.Key && (w.inherits || w.sum == row.ValueSum && w.lease == row.Lease)
}

func (r request) writes() []write {
	if len(r.failure) == 0 {
		return r.success
	}
	return slices.Concat(r.success, r.failure)
}

// onlyGuardDecides reports whether the request makes its writes if its guard holds, and otherwise makes none.
func (r request) onlyGuardDecides() bool { return !r.opaque && !r.mayFail && len(r.failure) == 0 }

// plain reports whether the request is one write, under no guard or under one on the same key.
func (r request) plain() bool {
	return r.onlyGuardDecides() && len(r.success) == 1 && (r.guard == nil || r.guard.key == r.success[0].key)
}

// mayLeave reports whether a key can be at this row, or absent, right after a plain request on it.
func (r request) mayLeave(row mvcc.Row) bool {
	w := r.success[0]
	switch {
	case row.Main == 0:
		return true
	case r.guard != nil:
		return row.Main > r.guard.revision // it won, or another had
	}
	return !w.delete && w.sum == row.ValueSum
}

func readRequests(pool *mvcc.Pool, log *wal.Log, entries []wal.Entry) ([]request, error) {
	var out []request
	reader := log.Reader()
	for _, e := range entries {
		if !e.Op.Writes() && e.Op != wal.OpGrant && e.Op != wal.OpAlarm {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return nil, err
		}
		var raw pb.InternalRaftRequest
		if proto.Unmarshal(payload, &raw) != nil {
			continue // etcd applies nothing of it either
		}
		r := request{op: e.Op, lease: raw.LeaseGrant.GetID() + raw.LeaseRevoke.GetID()}
		r.success = r.add(nil, pool, raw.Put, raw.DeleteRange)
		if raw.Txn != nil {
			r.addTxn(pool, raw.Txn)
		}
		out = append(out, r)
	}
	return out, nil
}

func (r *request) add(writes []write, pool *mvcc.Pool, put *pb.PutRequest, remove *pb.DeleteRangeRequest) []write {
	if put != nil {
		inherits := put.IgnoreValue || put.IgnoreLease
		r.mayFail = r.mayFail || inherits // it needs the key to exist
		w := write{key: pool.Intern(put.Key), value: put.Value, sum: mvcc.Sum(put.Value), lease: put.Lease, inherits: inherits}
		writes = append(writes, w)
	}
	if remove != nil {
		writes = append(writes, write{key: pool.Intern(remove.Key), delete: true, end: remove.RangeEnd})
	}
	return writes
}

func (r *request) addTxn(pool *mvcc.Pool, txn *pb.TxnRequest) {
	if len(txn.Compare) == 1 {
		r.guard = guardOf(pool, txn.Compare[0])
	}
	r.opaque = len(txn.Compare) > 0 && r.guard == nil
	r.success, r.failure = r.addOps(nil, pool, txn.Success), r.addOps(nil, pool, txn.Failure)
}

func (r *request) addOps(writes []write, pool *mvcc.Pool, ops []*pb.RequestOp) []write {
	for _, op := range ops {
		writes = r.add(writes, pool, op.GetRequestPut(), op.GetRequestDeleteRange())
		r.mayFail = r.mayFail || op.GetRequestRange().GetRevision() != 0 // it may have been compacted
		if inner := op.GetRequestTxn(); inner != nil {
			r.opaque = true
			writes = r.addOps(r.addOps(writes, pool, inner.Success), pool, inner.Failure)
		}
	}
	return writes
}

// guardOf returns nil for a compare that is no guard.
func guardOf(pool *mvcc.Pool, c *pb.Compare) *guard {
	if c.Result != pb.Compare_EQUAL || len(c.RangeEnd) > 0 {
		return nil
	}
	absent := c.Target == pb.Compare_CREATE && c.GetCreateRevision() == 0 || c.Target == pb.Compare_VERSION && c.GetVersion() == 0
	if c.Target != pb.Compare_MOD && !absent {
		return nil
	}
	return &guard{pool.Intern(c.Key), etcd.Revision(c.GetModRevision())}
}
