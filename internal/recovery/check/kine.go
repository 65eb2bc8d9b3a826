package check

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// Table holds a mended table to the copies of its history. No live row of the table may be gone unless a later row
// replaces it, and wherever a copy has another value for a live row of the result, the mending must name the key.
func Table(own *kine.Table, mended *kine.Mended, copies []*kine.Table) error {
	im := mended.Image
	pool, named := im.Pool, map[string]bool{}
	for _, key := range slices.Concat(mended.Rotten, mended.Disputed) {
		named[key] = true
	}
	for _, c := range mended.Revived {
		named[c.Key] = true
	}
	newest := memory.Table[int32](pool.Len())
	defer memory.Free(newest)
	for i, row := range im.Rows {
		newest[row.Key] = int32(i + 1)
	}
	for _, row := range own.Image.Live(own.Image.Revision()) {
		key, at := pool.Key(row.Key), newest[row.Key]
		switch {
		case named[string(key)] || at > 0 && im.Rows[at-1].Main > row.Main:
		case at == 0 && mended.Borrowed+mended.Inferred > 0: // its delete is back, and compaction has taken both
		case at == 0 || im.Rows[at-1].Main < row.Main:
			return RowsHaveOrigin.fails("%q at revision %d is gone", key, row.Main)
		case im.Rows[at-1].ValueSum != row.ValueSum:
			return NothingOverruled.fails("%s has another value for %q", own.Name, key)
		}
	}
	for _, row := range im.Live(im.Revision()) {
		held := false
		var differing *kine.Table
		for _, t := range copies {
			if theirs, placed := rowAt(t.Image.Rows, row.RevKey()); placed && theirs.ValueSum == row.ValueSum {
				held = true
			} else if placed {
				differing = t
			}
		}
		if differing != nil && !held {
			return RowsHaveOrigin.fails("no copy has its value for %q, and %s has another", pool.Key(row.Key), differing.Name)
		}
	}
	return nil
}
