package measure

import (
	"cmp"
	"context"
	"slices"
	"sort"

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
	// end is set for the delete of a range.
	end []byte
	// authRevision is the one that root sent the request under, or 0 for any other user.
	authRevision uint64
	key          mvcc.KeyID
	sum          uint32
	// nth is its place among the entry's writes.
	nth int32
	// compared is set if a compare decides on it, and refusable if its request can fail on a lease or on a read.
	compared, refusable bool
	remove, inherits    bool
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
	// puts holds positions in all, by key, checksum, guard and index. Each key's start at its item of firstPut.
	puts, firstPut []int32
	// inherited marks the keys of puts that keep an old value or lease, whose rows the log does not spell out.
	inherited, deleted map[mvcc.KeyID]bool
	ranges             []wal.Write
	revoked            map[int64]bool
	// historic counts the transactions that write and also read at a fixed revision.
	historic int
	// forced lists, in order, the entries that --force-new-cluster wrote over requests that a db may have applied.
	forced []etcd.Index
}

// decodedEntry is what one entry asks for.
type decodedEntry struct {
	writes   []write
	event    event
	historic bool
}

func indexWrites(ctx context.Context, pool *mvcc.Pool, log *wal.Log) (*writeIndex, error) {
	x := &writeIndex{
		pool: pool, all: make([]write, 0, len(log.Entries)),
		inherited: map[mvcc.KeyID]bool{}, deleted: map[mvcc.KeyID]bool{}, revoked: map[int64]bool{},
	}
	err := wal.Decode(ctx, log, log.Entries, func(e wal.Entry, payload []byte) decodedEntry {
		switch e.Op {
		case wal.OpPut, wal.OpDelete, wal.OpTxn:
			r := wal.DecodeRequest(payload)
			return decodedEntry{writes: writesOf(pool, e.Index, r), historic: r.ReadsHistory}
		case wal.OpGrant, wal.OpRevoke, wal.OpAlarm, wal.OpAuth:
			r := wal.DecodeRequest(payload)
			return decodedEntry{event: event{e.Index, e.Op, r.Number(), r.TTL(), e.Op == wal.OpAlarm && r.Raises() || r.SwitchesAuth()}}
		default:
			return decodedEntry{}
		}
	}, x.add)
	x.sortPuts()
	return x, err
}

func writesOf(pool *mvcc.Pool, index etcd.Index, r wal.Request) []write {
	// One refusal stops a whole transaction.
	refusable := r.ReadsHistory || slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return w.Lease != 0 || w.Inherits })
	writes := make([]write, len(r.Writes))
	for nth, w := range r.Writes {
		writes[nth] = write{
			index: index, key: pool.Intern(w.Key), sum: mvcc.Sum(w.Value), lease: w.Lease, end: slices.Clone(w.End), nth: int32(nth),
			guard: noGuard, compared: w.Conditional, refusable: refusable, remove: w.Delete, inherits: w.Inherits,
		}
		if w.IfGuardHolds && slices.Equal(r.Guard.Key, w.Key) && r.Guard.Mod >= 0 {
			writes[nth].guard = r.Guard.Mod
		}
		if r.User == "root" {
			writes[nth].authRevision = r.AuthRevision
		}
	}
	return writes
}

func (x *writeIndex) add(d decodedEntry) {
	x.all = append(x.all, d.writes...)
	if d.historic {
		x.historic++
	}
	if d.event != (event{}) {
		x.events = append(x.events, d.event)
	}
	if d.event.op == wal.OpRevoke {
		x.revoked[d.event.lease] = true
	}
	for _, w := range d.writes {
		switch {
		case len(w.end) > 0:
			x.ranges = append(x.ranges, wal.Write{Key: x.pool.Key(w.key), End: w.end})
		case w.remove:
			x.deleted[w.key] = true
		case w.inherits:
			x.inherited[w.key] = true
		}
	}
}

func (x *writeIndex) sortPuts() {
	keys := x.pool.Len()
	x.firstPut = make([]int32, keys+1)
	for _, w := range x.all {
		if !w.remove {
			x.firstPut[w.key]++
		}
	}
	for key := range keys {
		x.firstPut[key+1] += x.firstPut[key]
	}
	// Each key's stretch is filled from its end, which leaves firstPut at its start.
	x.puts = make([]int32, x.firstPut[keys])
	for at, w := range slices.Backward(x.all) {
		if !w.remove {
			x.firstPut[w.key]--
			x.puts[x.firstPut[w.key]] = int32(at)
		}
	}
	for key := range mvcc.KeyID(keys) {
		slices.SortFunc(x.putsOf(key), func(a, b int32) int {
			return cmp.Or(cmp.Compare(x.all[a].sum, x.all[b].sum), cmp.Compare(x.all[a].guard, x.all[b].guard), cmp.Compare(a, b))
		})
	}
}

func (x *writeIndex) putsOf(key mvcc.KeyID) []int32 {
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
func (x *writeIndex) matching(row mvcc.Row) []int32 {
	return narrow(x.putsOf(row.Key), func(at int32) int { return cmp.Compare(x.all[at].sum, row.ValueSum) })
}

// onlyWriter returns the one put that can have made a row, or nil if there are none or several. previous is the
// revision of the key's row before it: 0 if it creates the key, or noGuard if that is not known.
func (x *writeIndex) onlyWriter(row mvcc.Row, previous etcd.Revision) *write {
	found := x.matching(row)
	if previous != noGuard {
		guarded := narrow(found, func(at int32) int { return cmp.Compare(x.all[at].guard, previous) })
		found = narrow(found, func(at int32) int { return cmp.Compare(x.all[at].guard, noGuard) })
		if len(found) == 0 {
			found = guarded
		} else if len(guarded) > 0 {
			return nil
		}
	}
	if len(found) != 1 || x.inherited[row.Key] {
		return nil
	}
	w := &x.all[found[0]]
	if w.guard >= row.Main || w.guard == 0 && row.Version != 1 {
		return nil
	}
	return w
}

// logged reports whether some entry could have written the row. Without an index, none could.
func (x *writeIndex) logged(row mvcc.Row) bool {
	return x != nil && (row.Tombstone || x.inherited[row.Key] || len(x.matching(row)) > 0)
}

// touches reports whether some entry could have replaced or deleted the row.
func (x *writeIndex) touches(row mvcc.Row) bool {
	if x == nil || row.Bump() {
		return false
	}
	if len(x.putsOf(row.Key)) > 0 || x.deleted[row.Key] || row.Lease != 0 && x.revoked[row.Lease] {
		return true
	}
	key := x.pool.Key(row.Key)
	return slices.ContainsFunc(x.ranges, func(w wal.Write) bool { return w.Covers(key) })
}

// between returns the writes of the entries in (after, through].
func (x *writeIndex) between(after, through etcd.Index) []write {
	rest := x.all[sort.Search(len(x.all), func(i int) bool { return x.all[i].index > after }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].index > through })]
}
