package replay

import (
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/lease"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Nearly every entry is a plain write: puts and deletes, perhaps under compares of single keys' numbers. With auth off and
// no alarm, only a missing lease can refuse one. etcd's applier takes ten times as long over its traces, metrics and reply
// as over such a write, so it goes to the store directly. All else, and every refusal, is the applier's.

// plain is one such request. Its slices point into its decoder.
type plain struct {
	compares         []comparison
	success, failure []change
}

type comparison struct {
	key    mvcc.KeyID
	target pb.Compare_CompareTarget
	result pb.Compare_CompareResult
	number int64
}

// change is a put, or else the delete of a key or of a range.
type change struct {
	key   mvcc.KeyID
	put   bool
	lease int64
	value mvcc.ValueRef
	end   []byte
}

// holds follows compareKV in etcdserver/txn/txn.go. A key that does not exist has 0 for each number.
func (c comparison) holds(row *mvcc.Row) bool {
	var have int64
	switch {
	case row == nil:
	case c.target == pb.Compare_VERSION:
		have = row.Version
	case c.target == pb.Compare_CREATE:
		have = int64(row.Create)
	case c.target == pb.Compare_MOD:
		have = int64(row.Main)
	case c.target == pb.Compare_LEASE:
		have = row.Lease
	}
	switch order := cmp.Compare(have, c.number); c.result {
	case pb.Compare_EQUAL:
		return order == 0
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_LESS:
		return order < 0
	default:
		return order != 0
	}
}

// applyPlain carries out a request, unless it would be refused.
func (s *store) applyPlain(p *plain) (done bool) {
	changes := p.success
	if slices.ContainsFunc(p.compares, func(c comparison) bool { return !c.holds(s.row(c.key)) }) {
		changes = p.failure
	}
	for i := range changes {
		if id := lease.LeaseID(changes[i].lease); id != lease.NoLease && s.lessor.Lookup(id) == nil {
			return false
		}
	}
	for i := range changes {
		if c := &changes[i]; c.put {
			s.put(c.key, c.lease, c.value)
		} else {
			s.remove(c.key, c.end)
		}
	}
	s.End()
	return true
}

// plainDecoder reads the plain requests of one batch. Any field that it does not know makes a request the applier's, and
// so does any that comes twice or out of order.
type plainDecoder struct {
	batch    *wal.Batch
	names    *mvcc.Names
	compares []comparison
	changes  []change

	// payload is the one in hand, which lies at offset in its segment.
	payload []byte
	offset  int64
}

// extent is where a plain request lies among its decoder's compares and changes.
type extent struct {
	plain                   bool
	compares, comparesEnd   int
	success, failure, after int
}

func (d *plainDecoder) reset(b *wal.Batch) {
	d.batch, d.compares, d.changes = b, d.compares[:0], d.changes[:0]
}

// intern gives the keys their IDs, once the batch has been decoded.
func (d *plainDecoder) intern() {
	ids := d.names.Intern()
	for i := range d.compares {
		d.compares[i].key = ids[d.compares[i].key]
	}
	for i := range d.changes {
		d.changes[i].key = ids[d.changes[i].key]
	}
}

func (d *plainDecoder) at(e extent) plain {
	return plain{d.compares[e.compares:e.comparesEnd], d.changes[e.success:e.failure], d.changes[e.failure:e.after]}
}

// decode reads InternalRaftRequest{1 ID, 4 put, 5 delete_range, 6 txn, 100 header}.
func (d *plainDecoder) decode(payload []byte, offset int64) extent {
	d.payload, d.offset = payload, offset
	e := extent{compares: len(d.compares), success: len(d.changes), failure: -1}
	requests, m := 0, protoscan.Read(payload)
	for m.Next() {
		switch m.Field {
		case 1, 100:
			continue
		case 4:
			e.plain = d.put(m.Bytes())
		case 5:
			e.plain = d.remove(m.Bytes())
		case 6:
			e.plain = d.txn(m.Bytes(), &e)
		}
		requests++
	}
	e.plain, e.comparesEnd, e.after = e.plain && requests == 1 && m.OK(), len(d.compares), len(d.changes)
	if e.failure < 0 {
		e.failure = e.after
	}
	return e
}

// txn reads TxnRequest{1 compare, 2 success, 3 failure}.
func (d *plainDecoder) txn(body []byte, e *extent) bool {
	m := protoscan.Read(body)
	for last := 0; m.Next(); last = m.Field {
		if m.Field == 3 && last != 3 {
			e.failure = len(d.changes)
		}
		if m.Field < last || m.Field > 3 || m.Field == 1 && !d.compare(m.Bytes()) || m.Field > 1 && !d.op(m.Bytes()) {
			return false
		}
	}
	return m.OK()
}

// op reads RequestOp{1 range, 2 put, 3 delete_range}.
func (d *plainDecoder) op(body []byte) bool {
	m := protoscan.Read(body)
	if !m.Next() || m.Rest() > 0 || !m.IsBytes() {
		return false
	}
	switch m.Field {
	case 1:
		return readsPresent(m.Bytes())
	case 2:
		return d.put(m.Bytes())
	case 3:
		return d.remove(m.Bytes())
	}
	return false
}

// readsPresent reports whether a RangeRequest{4 revision} names no revision, and so cannot fail.
func readsPresent(body []byte) bool {
	m := protoscan.Read(body)
	for m.Next() {
		if m.Field == 4 && m.Uint() != 0 {
			return false
		}
	}
	return m.OK()
}

// numberFields holds the field of Compare that has the number for each target.
var numberFields = [...]int{pb.Compare_VERSION: 4, pb.Compare_CREATE: 5, pb.Compare_MOD: 6, pb.Compare_LEASE: 8}

// compare reads Compare{1 result, 2 target, 3 key}.
func (d *plainDecoder) compare(body []byte) bool {
	var key []byte
	var result, target, number uint64
	m := protoscan.Read(body)
	for last := 0; m.Next(); last = m.Field {
		switch {
		case m.Field <= last:
			return false
		case m.Field == 1:
			result = m.Uint()
		case m.Field == 2:
			target = m.Uint()
		case m.Field == 3:
			key = m.Bytes()
		case target < uint64(len(numberFields)) && m.Field == numberFields[target]:
			number = m.Uint()
		default:
			return false
		}
	}
	known := result <= uint64(pb.Compare_NOT_EQUAL) && target < uint64(len(numberFields)) && numberFields[target] != 0
	d.compares = append(d.compares, comparison{d.names.Add(key), pb.Compare_CompareTarget(target), pb.Compare_CompareResult(result), int64(number)})
	return m.OK() && known
}

// put reads PutRequest{1 key, 2 value, 3 lease, 4 prev_kv}.
func (d *plainDecoder) put(body []byte) bool {
	var key []byte
	c, m := change{put: true}, protoscan.Read(body)
	for last := 0; m.Next(); last = m.Field {
		switch {
		case m.Field <= last || m.Field > 4:
			return false
		case m.Field == 1:
			key = m.Bytes()
		case m.Field == 2:
			c.value = refOf(m.Bytes(), d.batch.Sum(m.Bytes()), d.payload, d.offset)
		case m.Field == 3:
			c.lease = int64(m.Uint())
		}
	}
	return d.add(c, key) && m.OK()
}

// remove reads DeleteRangeRequest{1 key, 2 range_end, 3 prev_kv}.
func (d *plainDecoder) remove(body []byte) bool {
	var key []byte
	c, m := change{}, protoscan.Read(body)
	for last := 0; m.Next(); last = m.Field {
		switch {
		case m.Field <= last || m.Field > 3:
			return false
		case m.Field == 1:
			key = m.Bytes()
		case m.Field == 2 && string(m.Bytes()) == "\x00":
			c.end = []byte{}
		case m.Field == 2 && len(m.Bytes()) > 0:
			c.end = m.Bytes()
		}
	}
	return d.add(c, key) && m.OK()
}

func (d *plainDecoder) add(c change, key []byte) bool {
	c.key = d.names.Add(key)
	d.changes = append(d.changes, c)
	return len(key) > 0
}
