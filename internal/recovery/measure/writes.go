package measure

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// noGuard stands for the guard of a write that is not a compare-and-swap on its own key.
const noGuard etcd.Revision = -1

// write is a put or delete that some entry asks for. Whether it happened may depend on the state that it met.
type write struct {
	index etcd.Index
	lease int64
	// guard is the mod revision that the key must have for the write to happen: 0 for "it does not exist", or noGuard.
	guard etcd.Revision
	// authRevision is the one that root sent the request under, or 0 for any other user.
	authRevision uint32
	key          mvcc.KeyID
	// end stands for the key at which the delete of a range stops, if ranged is set.
	end mvcc.KeyID
	sum uint32
	// nth is its place among the entry's writes.
	nth int32
	// compared is set if a compare decides on it, and refusable if its request can fail on a lease or on a read.
	compared, refusable      bool
	remove, ranged, inherits bool
}

// event is an entry that changes what later writes are allowed to do.
type event struct {
	index etcd.Index
	op    wal.Op
	lease int64
	// ttl is set for a grant.
	ttl int64
	// on is set for raising an alarm, and for turning auth on or off.
	on bool
}

// writeIndex is the log's writes, arranged so that a db's rows can be looked up in it.
type writeIndex struct {
	pool *mvcc.Pool
	// all and events are in the log's order.
	all    []write
	events []event
	// puts is in the order of key, checksum, guard and index. Each key's start at its item of firstPut.
	puts     []put
	firstPut []int32
	// marks is by key.
	marks   []mark
	ranges  wal.Ranges
	revoked map[int64]bool
	// changesGuards is set if an entry changes an alarm or auth.
	changesGuards bool
	// historic counts the transactions that write and also read at a fixed revision.
	historic int
	// forced lists, in order, the entries that --force-new-cluster wrote over requests that a db may have applied.
	forced []etcd.Index
}

// put is a position in writeIndex.all. It repeats the checksum, so that a search stays within its key's puts.
type put struct {
	sum uint32
	at  int32
}

// mark is what the log does to a key, besides puts that spell out their rows.
type mark uint8

const (
	// inherited is for a put that keeps an old value or lease.
	inherited mark = 1 << iota
	deleted
)

func (x *writeIndex) marked(key mvcc.KeyID, m mark) bool {
	return int(key) < len(x.marks) && x.marks[key]&m != 0
}

// span is the keys that a write covers.
func (x *writeIndex) span(w *write) wal.Write {
	return wal.Write{Key: x.pool.Key(w.key), End: x.pool.Key(w.end)}
}

// decoder holds what one batch of entries asks for.
type decoder struct {
	names    *mvcc.Names
	request  wal.Request
	writes   []write
	events   []event
	historic int
}

func indexWrites(ctx context.Context, pool *mvcc.Pool, log *wal.Log) (*writeIndex, error) {
	x := &writeIndex{pool: pool, all: memory.Empty[write](len(log.Entries)), revoked: map[int64]bool{}}
	err := log.Batches(ctx, log.Entries, func() (func(*wal.Batch), func(*wal.Batch) error) {
		d := &decoder{names: pool.Names()}
		return d.decode, func(*wal.Batch) error {
			x.all, x.events, x.historic = memory.Append(x.all, d.writes...), memory.Append(x.events, d.events...), x.historic+d.historic
			return nil
		}
	})
	x.markKeys()
	x.sortPuts()
	return x, err
}

func (x *writeIndex) free() {
	memory.Free(x.all)
	memory.Free(x.puts)
	memory.Free(x.firstPut)
	memory.Free(x.marks)
}

func (d *decoder) decode(b *wal.Batch) {
	d.writes, d.events, d.historic = d.writes[:0], d.events[:0], 0
	r := &d.request
	for i, e := range b.Entries {
		switch e.Op {
		case wal.OpPut, wal.OpDelete, wal.OpTxn:
			r.Decode(b.Payloads[i])
			d.addWrites(b, e.Index, r)
		case wal.OpGrant, wal.OpRevoke, wal.OpAlarm, wal.OpAuth:
			r.Decode(b.Payloads[i])
			d.events = append(d.events, event{e.Index, e.Op, r.Number(), r.TTL(), e.Op == wal.OpAlarm && r.Raises() || r.SwitchesAuth()})
		}
	}
	ids := d.names.Intern()
	for i := range d.writes {
		w := &d.writes[i]
		if w.key = ids[w.key]; w.ranged {
			w.end = ids[w.end]
		}
	}
}

func (d *decoder) addWrites(b *wal.Batch, index etcd.Index, r *wal.Request) {
	if r.ReadsHistory {
		d.historic++
	}
	// One refusal stops a whole transaction.
	refusable := r.ReadsHistory || slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return w.Lease != 0 || w.Inherits })
	for nth := range r.Writes {
		asked := &r.Writes[nth]
		w := write{
			index: index, key: d.names.Add(asked.Key), sum: b.Sum(asked.Value), lease: asked.Lease, nth: int32(nth),
			guard: noGuard, compared: asked.Conditional, refusable: refusable, remove: asked.Delete, inherits: asked.Inherits,
		}
		if len(asked.End) > 0 {
			w.end, w.ranged = d.names.Add(asked.End), true
		}
		if asked.IfGuardHolds && slices.Equal(r.Guard.Key, asked.Key) && r.Guard.Mod >= 0 {
			w.guard = r.Guard.Mod
		}
		if r.User == "root" {
			w.authRevision = uint32(min(r.AuthRevision, math.MaxUint32))
		}
		d.writes = append(d.writes, w)
	}
}

func (x *writeIndex) markKeys() {
	x.marks = memory.Table[mark](x.pool.Len())
	for i := range x.all {
		switch w := &x.all[i]; {
		case w.ranged:
			x.ranges.Add(x.span(w))
		case w.remove:
			x.marks[w.key] |= deleted
		case w.inherits:
			x.marks[w.key] |= inherited
		}
	}
	for _, ev := range x.events {
		if ev.op == wal.OpRevoke {
			x.revoked[ev.lease] = true
		}
		x.changesGuards = x.changesGuards || ev.op == wal.OpAlarm || ev.op == wal.OpAuth
	}
}

func (x *writeIndex) sortPuts() {
	keys := x.pool.Len()
	x.firstPut = memory.Table[int32](keys + 1)
	for _, w := range x.all {
		if !w.remove {
			x.firstPut[w.key]++
		}
	}
	for key := range keys {
		x.firstPut[key+1] += x.firstPut[key]
	}
	// Each key's stretch is filled from its end, which leaves firstPut at its start.
	x.puts = memory.Table[put](int(x.firstPut[keys]))
	for at, w := range slices.Backward(x.all) {
		if !w.remove {
			x.firstPut[w.key]--
			x.puts[x.firstPut[w.key]] = put{w.sum, int32(at)}
		}
	}
	for key := range mvcc.KeyID(keys) {
		slices.SortFunc(x.putsOf(key), func(a, b put) int {
			if a.sum != b.sum {
				return cmp.Compare(a.sum, b.sum)
			}
			return cmp.Or(cmp.Compare(x.all[a.at].guard, x.all[b.at].guard), cmp.Compare(a.at, b.at))
		})
	}
}

func (x *writeIndex) putsOf(key mvcc.KeyID) []put {
	if int(key)+1 >= len(x.firstPut) {
		return nil
	}
	return x.puts[x.firstPut[key]:x.firstPut[key+1]]
}

// narrow returns the stretch of a sorted list for which compare gives 0.
func narrow[T any](list []T, compare func(T) int) []T {
	rest := list[sort.Search(len(list), func(i int) bool { return compare(list[i]) >= 0 }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return compare(rest[i]) > 0 })]
}

// matching returns the puts of a row's key and value.
func (x *writeIndex) matching(row mvcc.Row) []put {
	return narrow(x.putsOf(row.Key), func(p put) int { return cmp.Compare(p.sum, row.ValueSum) })
}

// onlyWriter returns the position of the one put that can have made a row, unless there are several. previous is the
// revision of the key's row before it: 0 if it creates the key, or noGuard if that is not known.
func (x *writeIndex) onlyWriter(row mvcc.Row, previous etcd.Revision) (at int32, ok bool) {
	found := x.matching(row)
	if previous != noGuard {
		guarded := narrow(found, func(p put) int { return cmp.Compare(x.all[p.at].guard, previous) })
		found = narrow(found, func(p put) int { return cmp.Compare(x.all[p.at].guard, noGuard) })
		if len(found) == 0 {
			found = guarded
		} else if len(guarded) > 0 {
			return 0, false
		}
	}
	if len(found) != 1 || x.marked(row.Key, inherited) {
		return 0, false
	}
	w := &x.all[found[0].at]
	return found[0].at, w.guard < row.Main && (w.guard != 0 || row.Version == 1)
}

// logged reports whether some entry could have written the row. Without an index, none could.
func (x *writeIndex) logged(row mvcc.Row) bool {
	return x != nil && (row.Tombstone || x.marked(row.Key, inherited) || len(x.matching(row)) > 0)
}

// touches reports whether some entry could have replaced or deleted the row.
func (x *writeIndex) touches(row mvcc.Row) bool {
	if x == nil || row.Bump() {
		return false
	}
	if len(x.putsOf(row.Key)) > 0 || x.marked(row.Key, deleted) || row.Lease != 0 && x.revoked[row.Lease] {
		return true
	}
	return x.ranges.Covers(x.pool.Key(row.Key))
}

// between returns the writes of the entries in (after, through].
func (x *writeIndex) between(after, through etcd.Index) []write {
	rest := x.all[sort.Search(len(x.all), func(i int) bool { return x.all[i].index > after }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].index > through })]
}
