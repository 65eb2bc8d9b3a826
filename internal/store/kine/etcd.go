package kine

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// grantLeases gives each TTL a lease. kine, too, starts every TTL afresh when it starts.
func grantLeases(im *mvcc.Image) {
	granted := map[int64]bool{}
	for _, row := range im.Rows {
		if row.Lease != 0 && !granted[row.Lease] {
			granted[row.Lease] = true
			im.Grant(row.Lease, row.Lease)
		}
	}
}

// ForEtcd is the last state, as an etcd can serve it. Its revision is kine's, or that of the last row put back.
func (m *Mended) ForEtcd() *mvcc.Image {
	rev := m.table.Top()
	if n := len(m.Image.Rows); n > 0 {
		rev = max(rev, m.Image.Rows[n-1].Main)
	}
	return forEtcd(m.Image, rev)
}

// ForEtcd is the table's state at a revision, as an etcd can serve it.
func (t *Table) ForEtcd(rev etcd.Revision) *mvcc.Image { return forEtcd(t.Image, rev) }

// forEtcd keeps the keys' revisions. It compacts the history, since etcd's has no gaps and counts versions.
func forEtcd(from *mvcc.Image, rev etcd.Revision) *mvcc.Image {
	im := mvcc.Empty(from.Pool)
	im.Rows = slices.DeleteFunc(memory.Clone(from.Live(rev)), func(row mvcc.Row) bool { return string(im.Pool.Key(row.Key)) == apiMarkerName })
	im.MarkCompacted(rev)
	grantLeases(im)
	return im
}
