package bykey

import (
	"bytes"
	"cmp"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// evaluate holds a transaction's compares to the versions found so far, and returns the positions of the writes in the
// branches that they choose.
func (w *walk) evaluate(st step) ([]int, error) {
	asked, err := w.request(st.Index)
	if err != nil {
		return nil, err
	}
	var txn pb.TxnRequest
	if err := proto.Unmarshal(asked.Body, &txn); err != nil {
		return nil, fmt.Errorf("entry %d: %w", st.Index, err)
	}
	e := evaluation{walk: w, st: st}
	e.txn(&txn, true)
	return e.chosen, e.err
}

// evaluation numbers a transaction's writes as wal.Request does.
type evaluation struct {
	*walk
	st     step
	seen   int
	chosen []int
	err    error
}

func (e *evaluation) txn(txn *pb.TxnRequest, reached bool) {
	success := reached
	for _, c := range txn.GetCompare() {
		success = success && e.holds(c)
	}
	e.ops(txn.GetSuccess(), success)
	e.ops(txn.GetFailure(), reached && !success)
}

func (e *evaluation) ops(ops []*pb.RequestOp, reached bool) {
	for _, op := range ops {
		switch {
		case op.GetRequestTxn() != nil:
			e.txn(op.GetRequestTxn(), reached)
		case op.GetRequestPut() != nil, op.GetRequestDeleteRange() != nil:
			if reached {
				e.chosen = append(e.chosen, e.seen)
			}
			e.seen++
		}
	}
}

// holds reports whether a compare is true of every key that it names. With none, it is held to a key that does not exist.
func (e *evaluation) holds(c *pb.Compare) bool {
	absent, found := &version{}, false
	for _, key := range e.keysIn(wal.Write{Key: c.GetKey(), End: c.GetRangeEnd()}) {
		v := e.versionOf(key)
		switch {
		case e.st.Index <= v.since:
			return true // only a later version is known, and most compares hold
		case !v.present:
			absent = v
		case !e.holdsOf(c, v):
			return false
		default:
			found = true
		}
	}
	return found || e.holdsOf(c, absent)
}

func (e *evaluation) holdsOf(c *pb.Compare, v *version) bool {
	known, equal := e.standsUntil(v, e.st), c.GetResult() == pb.Compare_EQUAL
	var has, asked int64
	switch c.GetTarget() {
	case pb.Compare_VALUE:
		return equal && !known || v.present && fits(c, e.compareValue(v, c.GetValue()))
	case pb.Compare_LEASE:
		return fits(c, cmp.Compare(v.Lease, c.GetLease()))
	case pb.Compare_VERSION:
		has, asked = v.Version, c.GetVersion()
	case pb.Compare_CREATE:
		has, asked = int64(v.Create), c.GetCreateRevision()
	case pb.Compare_MOD:
		has, asked = int64(v.floor), c.GetModRevision()
		if equal && asked == 1 {
			return false // the first write makes revision 2
		}
	}
	if !v.present {
		has = 0
	}
	// A client names a number that it has read, and may have read a version that is lost.
	if numbersKnown := known && (v.counted || !v.present); equal && asked != 0 && !numbersKnown {
		return asked >= has || c.GetTarget() == pb.Compare_CREATE
	}
	return fits(c, cmp.Compare(has, asked))
}

func (e *evaluation) compareValue(v *version, asked []byte) int {
	value, err := e.valueOf(v)
	e.err = cmp.Or(e.err, err)
	return bytes.Compare(value, asked)
}

// fits reports whether the order of a key's field and the compare's operand is the one that the compare asks for.
func fits(c *pb.Compare, order int) bool {
	switch c.GetResult() {
	case pb.Compare_NOT_EQUAL:
		return order != 0
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_LESS:
		return order < 0
	default:
		return order == 0
	}
}
