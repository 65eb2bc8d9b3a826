package replay

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// request is an entry as etcd's applier takes it.
type request struct {
	*pb.InternalRaftRequest
	// keys and ranges are what in the key bucket can decide its outcome, besides the keys of leases. What it only reads
	// goes into its reply, which no one waits for.
	keys   [][]byte
	ranges bool
	// needsValues is set if it compares or keeps a stored value.
	needsValues bool

	// values holds those of its puts by their checksums. They point into payload, which is at offset in its segment.
	values  map[uint32][]byte
	payload []byte
	offset  int64
}

func decodeRequest(payload []byte, offset int64) (*request, error) {
	r := &request{InternalRaftRequest: new(pb.InternalRaftRequest), values: map[uint32][]byte{}, payload: payload, offset: offset}
	if err := proto.Unmarshal(payload, r.InternalRaftRequest); err != nil {
		return nil, err
	}
	r.survey(r.Put, r.DeleteRange, r.Txn)
	for _, w := range wal.DecodeRequest(payload).Writes {
		r.values[mvcc.Sum(w.Value)] = w.Value
	}
	return r, nil
}

func (r *request) survey(put *pb.PutRequest, remove *pb.DeleteRangeRequest, txn *pb.TxnRequest) {
	touch := func(key, end []byte) { r.keys, r.ranges = append(r.keys, key), r.ranges || len(end) > 0 }
	if put != nil {
		touch(put.Key, nil)
		r.needsValues = r.needsValues || put.IgnoreValue
	}
	if remove != nil {
		touch(remove.Key, remove.RangeEnd)
	}
	for _, c := range txn.GetCompare() {
		touch(c.Key, c.RangeEnd)
		r.needsValues = r.needsValues || c.Target == pb.Compare_VALUE
	}
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		r.survey(op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn())
	}
}

// locate finds a value in the log. One that a put keeps from an older row is not there.
func (r *request) locate(value []byte) (mvcc.ValueRef, bool) {
	sum := mvcc.Sum(value)
	logged := r.values[sum]
	return refOf(logged, sum, r.payload, r.offset), bytes.Equal(logged, value)
}

// refOf says where a value lies, given the payload that it points into and where that does.
func refOf(value []byte, sum uint32, payload []byte, offset int64) mvcc.ValueRef {
	if len(value) == 0 {
		return mvcc.ValueRef{}
	}
	return mvcc.ValueRef{Offset: offset + int64(protoscan.Offset(payload, value)), Size: uint32(len(value)), Sum: sum}
}
