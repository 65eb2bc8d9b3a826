package replay

import (
	"bytes"
	"slices"

	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// keyspace is the key bucket of the state in hand, with an index of four bytes a key. etcd's own index holds every key's
// every revision on the heap, and takes longer to build than most logs take to replay.
type keyspace struct {
	pool *mvcc.Pool
	rows []mvcc.Row
	// owned is set while no image shares the rows. expected is about how many more will come.
	owned    bool
	expected int
	// guide is the rows of a db that the replay should lead to. As long as it does, rows is the start of them.
	guide []mvcc.Row

	// current holds, by key, the position of its row plus one, or 0 if it does not exist. It is nil until it is needed.
	current []int32
	// ordered holds the keys that exist. It is nil until scans shows that it pays.
	ordered *btree.BTree[mvcc.KeyID]
	scans   int

	// unswept is the revision of a compaction whose rows have yet to go, or 0. swept counts the rows that the last one left.
	unswept etcd.Revision
	swept   int
}

// row returns a key's row, or nil if the key does not exist. It is valid until the next change.
func (k *keyspace) row(key mvcc.KeyID) *mvcc.Row {
	k.index()
	if int(key) >= len(k.current) || k.current[key] == 0 {
		return nil
	}
	return &k.rows[k.current[key]-1]
}

func (k *keyspace) index() {
	if k.current != nil {
		return
	}
	k.current = memory.Table[int32](k.pool.Len())
	for at := range k.rows {
		k.point(at)
	}
}

// point makes the row at a position its key's.
func (k *keyspace) point(at int) {
	row := &k.rows[at]
	if int(row.Key) >= len(k.current) {
		keys := k.pool.Len()
		k.current = memory.Grow(k.current, keys-len(k.current))[:keys]
	}
	k.current[row.Key] = int32(at + 1)
	if row.Tombstone {
		k.current[row.Key] = 0
	}
}

// follow names the rows of a db that the entries to come should write. Each that they do write takes no memory.
func (k *keyspace) follow(guide []mvcc.Row) {
	if n := len(k.rows); n == 0 || n <= len(guide) && &k.rows[0] == &guide[0] {
		k.guide = guide
	}
}

// add appends a row that is later than all the others.
func (k *keyspace) add(row mvcc.Row) {
	existed, n := k.row(row.Key) != nil, len(k.rows)
	if n < len(k.guide) && k.guide[n].Same(row) && k.guide[n].Key == row.Key && k.guide[n].ValueSum == row.ValueSum {
		k.rows, k.owned = k.guide[:n+1:n+1], false
	} else {
		if n == cap(k.rows) {
			k.move(memory.Grow(k.rows, max(k.expected, n/4)+1))
		}
		k.rows, k.guide = append(k.rows, row), nil
	}
	k.point(n)
	switch {
	case k.ordered == nil:
	case row.Tombstone:
		k.ordered.Delete(row.Key)
	case !existed:
		k.ordered.ReplaceOrInsert(row.Key)
	}
}

// move goes on with another table of rows.
func (k *keyspace) move(rows []mvcc.Row) {
	if cap(k.rows) > 0 && cap(rows) > 0 && &k.rows[:1][0] == &rows[:1][0] {
		k.rows = rows // it has grown in place
		return
	}
	if k.owned {
		memory.Free(k.rows)
	}
	k.rows, k.owned, k.guide = rows, true, nil
}

// scansPerSort is how many ranges are served by a pass over the keys, before it pays to put those in order.
const scansPerSort = 16

// between lists the keys that exist from one up to another, in order. An empty end is past every key.
func (k *keyspace) between(from, end []byte) (keys []mvcc.KeyID) {
	k.index()
	beforeEnd := func(key mvcc.KeyID) bool { return len(end) == 0 || bytes.Compare(k.pool.Key(key), end) < 0 }
	if k.scans++; k.scans <= scansPerSort {
		for key := range mvcc.KeyID(len(k.current)) {
			if k.current[key] != 0 && bytes.Compare(k.pool.Key(key), from) >= 0 && beforeEnd(key) {
				keys = append(keys, key)
			}
		}
		k.pool.Sort(keys)
		return keys
	}
	if k.ordered == nil {
		k.ordered = btree.New(32, func(a, b mvcc.KeyID) bool { return k.pool.Compare(a, b) < 0 })
		for key := range mvcc.KeyID(len(k.current)) {
			if k.current[key] != 0 {
				k.ordered.ReplaceOrInsert(key)
			}
		}
	}
	k.ordered.AscendGreaterOrEqual(k.pool.Intern(from), func(key mvcc.KeyID) bool {
		if !beforeEnd(key) {
			return false
		}
		keys = append(keys, key)
		return true
	})
	return keys
}

// compact drops the history before a revision. A later compaction removes all that an earlier one does, so the rows are
// swept only once they have doubled, or are asked for.
func (k *keyspace) compact(rev etcd.Revision) {
	if k.unswept = rev; len(k.rows) > 2*max(k.swept, k.pool.Len()) {
		k.sweep()
	}
}

// sweep keeps, of the rows up to the compact revision, each key's value there, and a key's first tombstone in that very
// revision (doCompact in storage/mvcc/key_index.go). recreated.go says where it differs from etcd.
func (k *keyspace) sweep() {
	old := mvcc.Through(k.rows, k.unswept)
	values, deleted := mvcc.CurrentOf(k.pool, old), map[mvcc.KeyID]bool{}
	defer values.Free()
	stays := memory.Table[bool](len(old))
	defer memory.Free(stays)
	left := len(k.rows)
	for i := range old {
		row := &old[i]
		if stays[i] = values.Row(row.Key) == row; row.Tombstone && row.Main == k.unswept {
			stays[i], deleted[row.Key] = !deleted[row.Key], true
		}
		if !stays[i] {
			left--
		}
	}
	if k.unswept, k.swept = 0, left; left == len(k.rows) {
		return
	}
	kept := k.rows[:0]
	if !k.owned {
		kept = memory.Empty[mvcc.Row](left)
	}
	for i := range old {
		if stays[i] {
			kept = append(kept, old[i])
		}
	}
	k.move(append(kept, k.rows[len(old):]...))
	memory.Free(k.current)
	k.current = nil
}

// share returns the rows as they stand. Later changes leave them alone.
func (k *keyspace) share() []mvcc.Row {
	if k.unswept != 0 {
		k.sweep()
	}
	k.owned = false
	return slices.Clip(k.rows)
}

func (k *keyspace) free() {
	memory.Free(k.current)
	k.current = nil
}
