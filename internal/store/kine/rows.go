package kine

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func rowAt(rows []mvcc.Row, id etcd.Revision) (mvcc.Row, bool) {
	if at := mvcc.Search(rows, mvcc.RevKey{Main: id}); at < len(rows) && rows[at].Main == id {
		return rows[at], true
	}
	return mvcc.Row{}, false
}

// inOrder returns rows in order, with the first of each id.
func inOrder(rows []mvcc.Row) []mvcc.Row {
	return byID(rows, func(row *mvcc.Row) etcd.Revision { return row.Main })
}

// byID is inOrder for any items. It frees those that it is given. A stable sort of them would take several times as long.
func byID[T any](items []T, id func(*T) etcd.Revision) []T {
	type place struct {
		id etcd.Revision
		at int
	}
	places := memory.Table[place](len(items))
	defer memory.Free(places)
	defer memory.Free(items)
	for i := range items {
		places[i] = place{id(&items[i]), i}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.id, b.id), a.at-b.at) })
	places = slices.CompactFunc(places, func(a, b place) bool { return a.id == b.id })
	sorted := memory.Table[T](len(places))
	for i, p := range places {
		sorted[i] = items[p.at]
	}
	return sorted
}

// lastRows finds each key's last row, among those that it has passed.
type lastRows struct {
	rows []mvcc.Row
	// after holds, for each key, the position after its row.
	after []int32
}

// startOf has passed none of the rows.
func startOf(pool *mvcc.Pool, rows []mvcc.Row) lastRows {
	return lastRows{rows, memory.Table[int32](pool.Len())}
}

// lastOf has passed them all.
func lastOf(pool *mvcc.Pool, rows []mvcc.Row) lastRows {
	l := startOf(pool, rows)
	for i := range rows {
		l.pass(i)
	}
	return l
}

func (l lastRows) pass(i int) { l.after[l.rows[i].Key] = int32(i + 1) }

func (l lastRows) isLast(i int) bool { return int(l.after[l.rows[i].Key]) == i+1 }

// of returns the zero Row for a key that has none.
func (l lastRows) of(key mvcc.KeyID) mvcc.Row {
	if after := l.after[key]; after > 0 {
		return l.rows[after-1]
	}
	return mvcc.Row{}
}

func (l lastRows) live(key mvcc.KeyID) bool {
	after := l.after[key]
	return after > 0 && !l.rows[after-1].Tombstone
}

func (l lastRows) free() { memory.Free(l.after) }

// eachLive shows the rows of the keys that exist, in order. Unlike Image.Live, it copies none.
func eachLive(im *mvcc.Image, show func(*mvcc.Row)) {
	last := lastOf(im.Pool, im.Rows)
	defer last.free()
	for i := range im.Rows {
		if row := &im.Rows[i]; !row.Tombstone && last.isLast(i) {
			show(row)
		}
	}
}

// needKeys asks for the heap that it takes to keep this many keys by name, each with some bytes beside it.
func needKeys(keys, beside int) error {
	const name = 96
	return memory.Need("to list the keys that are lost or differ", int64(keys)*int64(name+beside))
}
