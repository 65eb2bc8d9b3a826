package replay

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// scope is the rows that etcd's store is shown. Its index costs more time and memory than all else in a short replay,
// so it gets only the keys that the entries can reach. A nil scope shows every row.
//
// Nothing rests on the foresight: each request is held against the scope, and one that leaves it gets a store with
// every row.
type scope struct {
	keys []bool
	// history is set when the store is to compact, and so needs all the rows of those keys. Otherwise it gets the newest.
	history bool
	newest  []bool
}

// foresee returns the scope for replaying entries onto an image.
func foresee(ctx context.Context, im *mvcc.Image, log *wal.Log, entries []wal.Entry) (*scope, error) {
	var touched []mvcc.KeyID
	var ranges bool
	err := wal.Decode(ctx, log, entries, func(e wal.Entry, payload []byte) (r reach) {
		if e.Op.Writes() {
			for _, w := range wal.DecodeRequest(payload).Writes {
				r.touch(im.Pool, w.Key, w.End)
			}
		}
		return r
	}, func(r reach) { touched, ranges = append(touched, r.keys...), ranges || r.ranges })
	if err != nil || ranges {
		return nil, err
	}
	compacts := im.Compacted() > im.Finished() || slices.ContainsFunc(entries, func(e wal.Entry) bool { return e.Op == wal.OpCompact })
	s := &scope{keys: make([]bool, im.Pool.Len())}
	for _, key := range touched {
		s.keys[key] = true
	}
	seen := make([]bool, len(s.keys))
	for i := range im.Rows {
		// A lease takes its keys with it, the last row gives the store its revision, and a compaction leaves alone only
		// a key that was written once.
		row := &im.Rows[i]
		compactable := row.Tombstone || seen[row.Key]
		if row.Lease != 0 || i == len(im.Rows)-1 || compacts && compactable {
			s.keys[row.Key] = true
		}
		seen[row.Key] = true
	}
	s.history = compacts
	if !compacts {
		s.newest = im.Newest()
	}
	return s, nil
}

// shows reports whether the store is to see the row at this position.
func (s *scope) shows(at int, row *mvcc.Row) bool {
	return s == nil || s.keys[row.Key] && (s.history || s.newest[at])
}

// admits reports whether a request comes out the same as it would with every row.
func (s *scope) admits(r reach) bool {
	if s == nil {
		return true
	}
	if r.ranges || r.compacts && !s.history {
		return false
	}
	return !slices.ContainsFunc(r.keys, func(key mvcc.KeyID) bool { return int(key) >= len(s.keys) || !s.keys[key] })
}

// reach is what in the key bucket can decide the outcome of a request, besides the keys of leases. What a request only
// reads goes into its reply, which no one waits for.
type reach struct {
	keys                     []mvcc.KeyID
	ranges, values, compacts bool
}

func (r *reach) touch(pool *mvcc.Pool, key, end []byte) {
	r.keys, r.ranges = append(r.keys, pool.Intern(key)), r.ranges || len(end) > 0
}

func reachOf(pool *mvcc.Pool, request *pb.InternalRaftRequest) reach {
	r := reach{compacts: request.Compaction != nil}
	r.add(pool, request.Put, request.DeleteRange, request.Txn)
	return r
}

func (r *reach) add(pool *mvcc.Pool, put *pb.PutRequest, remove *pb.DeleteRangeRequest, txn *pb.TxnRequest) {
	if put != nil {
		r.touch(pool, put.Key, nil)
		r.values = r.values || put.IgnoreValue
	}
	if remove != nil {
		r.touch(pool, remove.Key, remove.RangeEnd)
	}
	for _, c := range txn.GetCompare() {
		r.touch(pool, c.Key, c.RangeEnd)
		r.values = r.values || c.Target == pb.Compare_VALUE
	}
	for _, ops := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		for _, op := range ops {
			r.add(pool, op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn())
		}
	}
}
