package replay

import (
	"cmp"
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// scope is the rows that etcd's store is shown. Its index costs more time and memory than all else in a short replay,
// so it gets only the keys that the entries can reach. A nil scope shows every row.
//
// Nothing rests on the foresight: each request is held against the scope, and one that leaves it gets a store with
// every row.
type scope struct {
	pool *mvcc.Pool
	keys []bool
	// history is set when the store is to compact, and so needs all the rows of those keys. Otherwise it gets the newest.
	history bool
	newest  []bool
}

// foresee returns the scope for replaying entries onto an image.
func foresee(ctx context.Context, im *mvcc.Image, log *wal.Log, entries []wal.Entry) (*scope, error) {
	var touched []mvcc.KeyID
	compacts, reader := im.Compacted() > im.Finished(), log.Reader()
	for _, e := range entries {
		if compacts = compacts || e.Op == wal.OpCompact; !e.Op.Writes() {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil || ctx.Err() != nil {
			return nil, cmp.Or(err, ctx.Err())
		}
		for _, w := range wal.DecodeRequest(payload).Writes {
			if len(w.End) > 0 {
				return nil, nil
			}
			touched = append(touched, im.Pool.Intern(w.Key))
		}
	}
	s := &scope{pool: im.Pool, keys: make([]bool, im.Pool.Len())}
	for _, key := range touched {
		s.keys[key] = true
	}
	seen := make([]bool, len(s.keys))
	for i := range im.Rows {
		// A lease takes its keys with it, the last row gives the store its revision, and a compaction leaves alone only
		// a key that was written once.
		row := &im.Rows[i]
		if row.Lease != 0 || i == len(im.Rows)-1 || compacts && (row.Tombstone || seen[row.Key]) {
			s.keys[row.Key] = true
		}
		seen[row.Key] = true
	}
	if s.history = compacts; !compacts {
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
	return s == nil || !r.ranges && (s.history || !r.compacts) && !slices.ContainsFunc(r.keys, func(key []byte) bool {
		id := s.pool.Intern(key)
		return int(id) >= len(s.keys) || !s.keys[id]
	})
}

// reach is what in the key bucket can decide the outcome of a request, besides the keys of leases. What a request only
// reads goes into its reply, which no one waits for.
type reach struct {
	keys                     [][]byte
	ranges, values, compacts bool
}

func reachOf(request *pb.InternalRaftRequest) reach {
	r := reach{compacts: request.Compaction != nil}
	r.add(request.Put, request.DeleteRange, request.Txn)
	return r
}

func (r *reach) add(put *pb.PutRequest, remove *pb.DeleteRangeRequest, txn *pb.TxnRequest) {
	if put != nil {
		r.keys, r.values = append(r.keys, put.Key), r.values || put.IgnoreValue
	}
	if remove != nil {
		r.keys, r.ranges = append(r.keys, remove.Key), r.ranges || len(remove.RangeEnd) > 0
	}
	for _, c := range txn.GetCompare() {
		r.keys, r.ranges, r.values = append(r.keys, c.Key), r.ranges || len(c.RangeEnd) > 0, r.values || c.Target == pb.Compare_VALUE
	}
	for _, ops := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		for _, op := range ops {
			r.add(op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn())
		}
	}
}
