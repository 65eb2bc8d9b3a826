package bykey

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// claim is a version's bid for its place. Of those in one revision, stored rows go first, and then the earlier values.
type claim struct {
	main etcd.Revision
	// turn is 0 for a stored row, and else one more than the step that has the value.
	turn stepID
	key  mvcc.KeyID
}

// rowsOf stores the versions that steps have made of some keys, and returns the rows of all those keys in order. Two
// whose revisions are only estimates may fall in one place, and then the later moves on.
func (w *walk) rowsOf(keys []mvcc.KeyID) ([]mvcc.Row, error) {
	claims := memory.Table[claim](len(keys))
	defer memory.Free(claims)
	for i, key := range keys {
		v := &w.versions[key]
		if claims[i] = (claim{main: v.Main, key: key}); v.madeBy != 0 {
			claims[i].turn = v.value.by + 1
		}
	}
	slices.SortFunc(claims, func(a, b claim) int {
		if order := cmp.Or(cmp.Compare(a.main, b.main), cmp.Compare(a.turn, b.turn)); order != 0 || a.turn == 0 {
			return order // stored rows each have a place of their own
		}
		return w.pool.Compare(a.key, b.key)
	})
	rows := memory.Empty[mvcc.Row](len(keys) + 1) // a bump may follow
	for from, to := 0, 0; from < len(claims); from = to {
		for to < len(claims) && claims[to].main == claims[from].main {
			to++
		}
		taken := seats{}
		for _, c := range claims[from:to] {
			v := &w.versions[c.key]
			if to-from > 1 {
				v.Sub = taken.take(v.Sub)
			}
			row, err := w.rowOf(c.key, v)
			if err != nil {
				return nil, err
			}
			rows = append(rows, row)
		}
		slices.SortFunc(rows[from:], func(a, b mvcc.Row) int { return cmp.Compare(a.Sub, b.Sub) })
	}
	return rows, nil
}

func (w *walk) rowOf(key mvcc.KeyID, v *version) (mvcc.Row, error) {
	if v.madeBy == 0 {
		return w.rows[v.value.nth], nil
	}
	row := mvcc.Row{Main: v.Main, Sub: v.Sub, Create: v.Create, Version: v.Version, Lease: v.Lease, Key: key}
	value, err := w.valueOf(v)
	if err != nil {
		return mvcc.Row{}, err
	}
	if v.value.by == 0 || len(value) == 0 || len(w.pool.Key(key)) == 0 || !plausible(row) {
		return w.pool.Put(row, w.pool.Key(key), value)
	}
	// The value stays where it is, in the log.
	file, offset := w.Log.Locate(w.askedAt)
	w.pointer.Into(file)
	w.pointer.Complete(&row, w.pool.Key(key), mvcc.ValueRef{
		Offset: offset + int64(protoscan.Offset(w.payload, value)), Size: uint32(len(value)), Sum: mvcc.Sum(value),
	})
	return row, nil
}

// plausible reports whether etcd could have written a put's numbers. Pool.Put says what is wrong with any other.
func plausible(row mvcc.Row) bool {
	return row.Create >= 1 && row.Create <= row.Main && (row.Version > 1 || row.Version == 1 && row.Create == row.Main)
}

// seats holds the sub revisions of one revision that are taken. Each leads to a later one, with none free in between.
type seats map[int32]int32

// take takes the first that is free from one on.
func (s seats) take(wanted int32) int32 {
	free := wanted
	for s[free] != 0 {
		free = s[free]
	}
	for at := wanted; at != free; {
		at, s[at] = s[at], free+1
	}
	s[free] = free + 1
	return free
}
