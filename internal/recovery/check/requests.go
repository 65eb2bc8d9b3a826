package check

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// kind is what a change asks for.
type kind uint8

const (
	put kind = iota
	// putKeeping keeps the key's old value or lease.
	putKeeping
	deleteKey
	deleteRange
	revokeLease
)

// change is one change to keys that an entry asks for.
type change struct {
	index etcd.Index
	// swaps is the mod revision that a compare-and-swap on the key asks for, or 0.
	swaps etcd.Revision
	lease int64
	// end stands for the key at which deleteRange stops.
	key, end mvcc.KeyID
	sum      uint32
	kind     kind
	// compared is set if a compare decides on it, and fragile if its request can fail for a reason besides that.
	compared, fragile bool
}

// requests is the changes in a log, in order.
type requests struct {
	pool    *mvcc.Pool
	changes []change
	// values holds, in order, what each put asks for. It is nil until wrote needs it.
	values []keyValue
}

// keyValue is a key's ID and a value's checksum.
type keyValue uint64

func pair(key mvcc.KeyID, sum uint32) keyValue { return keyValue(key)<<32 | keyValue(sum) }

func readRequests(ctx context.Context, pool *mvcc.Pool, log *wal.Log) (*requests, error) {
	r := &requests{pool: pool, changes: memory.Empty[change](len(log.Entries))}
	return r, log.Batches(ctx, log.Entries, func() (work func(*wal.Batch), finish func(*wal.Batch) error) {
		var request wal.Request
		var changes []change
		names := pool.Names()
		work = func(b *wal.Batch) {
			changes = changes[:0]
			for i, e := range b.Entries {
				if e.Op.Writes() {
					request.Decode(b.Payloads[i])
					changes = appendChanges(changes, names, b, e, &request)
				}
			}
			ids := names.Intern()
			for i, c := range changes {
				if c.kind != revokeLease {
					changes[i].key, changes[i].end = ids[c.key], ids[c.end]
				}
			}
		}
		return work, func(*wal.Batch) error {
			r.changes = memory.Append(r.changes, changes...)
			return nil
		}
	})
}

// appendChanges gives each key its position among the names, in place of its ID.
func appendChanges(changes []change, names *mvcc.Names, b *wal.Batch, e wal.Entry, request *wal.Request) []change {
	if e.Op == wal.OpRevoke {
		return append(changes, change{index: e.Index, kind: revokeLease, lease: request.Number()})
	}
	fragile := request.ReadsHistory || slices.ContainsFunc(request.Writes, func(w wal.Write) bool { return w.Lease != 0 || w.Inherits })
	for i := range request.Writes {
		w := &request.Writes[i]
		c := change{index: e.Index, key: names.Add(w.Key), sum: b.Sum(w.Value), compared: w.Conditional, fragile: fragile}
		switch {
		case w.Delete && len(w.End) > 0:
			c.kind, c.end = deleteRange, names.Add(w.End)
		case w.Delete:
			c.kind = deleteKey
		case w.Inherits:
			c.kind = putKeeping
		}
		if w.IfGuardHolds && bytes.Equal(request.Guard.Key, w.Key) {
			c.swaps = request.Guard.Mod
		}
		changes = append(changes, c)
	}
	return changes
}

func (r *requests) free() {
	memory.Free(r.changes)
	memory.Free(r.values)
	r.changes, r.values = nil, nil
}

// rangeOf is the keys that a deleteRange covers.
func (r *requests) rangeOf(c *change) wal.Write {
	return wal.Write{Key: r.pool.Key(c.key), End: r.pool.Key(c.end)}
}

// in returns the changes of the entries in (after, through].
func (r *requests) in(after, through etcd.Index) []change {
	rest := r.changes[sort.Search(len(r.changes), func(i int) bool { return r.changes[i].index > after }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].index > through })]
}

// makes reports whether a change can have made a row.
func (r *requests) makes(c *change, row *mvcc.Row) bool {
	switch c.kind {
	case put:
		return !row.Tombstone && c.key == row.Key && c.sum == row.ValueSum
	case putKeeping:
		return !row.Tombstone && c.key == row.Key
	case deleteKey:
		return row.Tombstone && c.key == row.Key
	case deleteRange:
		return row.Tombstone && r.rangeOf(c).Covers(r.pool.Key(row.Key))
	default:
		return row.Tombstone
	}
}

// firstToMake returns the position of the first change that can have made a row, or -1.
func (r *requests) firstToMake(changes []change, row *mvcc.Row) int {
	for at := range changes {
		if r.makes(&changes[at], row) {
			return at
		}
	}
	return -1
}

// wrote reports whether any entry asks for a row's key and value. A tombstone says nothing that could be wrong.
func (r *requests) wrote(row mvcc.Row) bool {
	if r.values == nil {
		r.values = memory.Empty[keyValue](len(r.changes))
		for _, c := range r.changes {
			switch c.kind {
			case put:
				r.values = append(r.values, pair(c.key, c.sum))
			case putKeeping:
				r.values = append(r.values, pair(c.key, 0))
			default:
			}
		}
		slices.Sort(r.values)
	}
	asks := func(sum uint32) bool {
		_, found := slices.BinarySearch(r.values, pair(row.Key, sum))
		return found
	}
	return row.Tombstone || asks(row.ValueSum) || asks(0)
}

// reach is what some changes can have replaced or deleted.
type reach struct {
	*requests
	keys   []bool
	leases map[int64]bool
	ranges wal.Ranges
}

// newReach starts with nothing. Call done afterwards.
func (r *requests) newReach() *reach {
	return &reach{requests: r, keys: memory.Table[bool](r.pool.Len()), leases: map[int64]bool{}}
}

func (r *reach) done() { memory.Free(r.keys) }

func (r *reach) add(c *change) {
	switch c.kind {
	case deleteRange:
		r.ranges.Add(r.rangeOf(c))
	case revokeLease:
		r.leases[c.lease] = true
	default:
		r.keys[c.key] = true
	}
}

func (r *reach) covers(key mvcc.KeyID, lease int64) bool {
	return r.keys[key] || lease != 0 && r.leases[lease] || r.ranges.Covers(r.pool.Key(key))
}
