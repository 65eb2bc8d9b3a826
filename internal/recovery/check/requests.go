package check

import (
	"bytes"
	"context"
	"slices"
	"sort"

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
	// keys is set for deleteRange.
	keys *wal.Write
	key  mvcc.KeyID
	sum  uint32
	kind kind
	// compared is set if a compare decides on it, and fragile if its request can fail for a reason besides that.
	compared, fragile bool
}

// requests is the changes in a log, in order.
type requests struct {
	pool    *mvcc.Pool
	changes []change
	// values is nil until wrote needs it.
	values map[keyValue]bool
}

type keyValue struct {
	key mvcc.KeyID
	sum uint32
}

func readRequests(ctx context.Context, pool *mvcc.Pool, log *wal.Log) (*requests, error) {
	r := &requests{pool: pool}
	return r, wal.Decode(ctx, log, log.Entries, func(e wal.Entry, payload []byte) []change {
		if !e.Op.Writes() {
			return nil
		}
		return changesOf(pool, e, wal.DecodeRequest(payload))
	}, func(changes []change) { r.changes = append(r.changes, changes...) })
}

func changesOf(pool *mvcc.Pool, e wal.Entry, request wal.Request) (changes []change) {
	if e.Op == wal.OpRevoke {
		return []change{{index: e.Index, kind: revokeLease, lease: request.Number()}}
	}
	fragile := request.ReadsHistory || slices.ContainsFunc(request.Writes, func(w wal.Write) bool { return w.Lease != 0 || w.Inherits })
	for _, w := range request.Writes {
		c := change{index: e.Index, key: pool.Intern(w.Key), sum: mvcc.Sum(w.Value), compared: w.Conditional, fragile: fragile}
		switch {
		case w.Delete && len(w.End) > 0:
			c.kind, c.keys = deleteRange, &wal.Write{Key: bytes.Clone(w.Key), End: bytes.Clone(w.End)}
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

// in returns the changes of the entries in (after, through].
func (r *requests) in(after, through etcd.Index) []change {
	rest := r.changes[sort.Search(len(r.changes), func(i int) bool { return r.changes[i].index > after }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].index > through })]
}

// makes reports whether a change can have made a row.
func (r *requests) makes(c *change, row mvcc.Row) bool {
	switch c.kind {
	case put:
		return !row.Tombstone && c.key == row.Key && c.sum == row.ValueSum
	case putKeeping:
		return !row.Tombstone && c.key == row.Key
	case deleteKey:
		return row.Tombstone && c.key == row.Key
	case deleteRange:
		return row.Tombstone && c.keys.Covers(r.pool.Key(row.Key))
	default:
		return row.Tombstone
	}
}

// wrote reports whether any entry asks for a row's key and value. A tombstone says nothing that could be wrong.
func (r *requests) wrote(row mvcc.Row) bool {
	if r.values == nil {
		r.values = map[keyValue]bool{}
		for _, c := range r.changes {
			switch c.kind {
			case put:
				r.values[keyValue{c.key, c.sum}] = true
			case putKeeping:
				r.values[keyValue{c.key, 0}] = true
			default:
			}
		}
	}
	return row.Tombstone || r.values[keyValue{row.Key, row.ValueSum}] || r.values[keyValue{row.Key, 0}]
}

// reach is what some changes can have replaced or deleted.
type reach struct {
	pool   *mvcc.Pool
	keys   []bool
	leases map[int64]bool
	ranges []*wal.Write
}

func (r *requests) newReach() *reach {
	return &reach{pool: r.pool, keys: make([]bool, r.pool.Len()), leases: map[int64]bool{}}
}

func (r *reach) add(c *change) {
	switch c.kind {
	case deleteRange:
		r.ranges = append(r.ranges, c.keys)
	case revokeLease:
		r.leases[c.lease] = true
	default:
		r.keys[c.key] = true
	}
}

func (r *reach) covers(key mvcc.KeyID, lease int64) bool {
	if r.keys[key] || lease != 0 && r.leases[lease] {
		return true
	}
	name := r.pool.Key(key)
	return slices.ContainsFunc(r.ranges, func(w *wal.Write) bool { return w.Covers(name) })
}
