package bykey

import (
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// datingRows is how many rows before a revision are searched for a time. Heartbeats make most of them.
const datingRows = 64

// date gives the revisions as of which keys are known their times. etcd records none, but Kubernetes objects do.
func (p *Past) date(ctx context.Context, s *State, revisions []etcd.Revision) error {
	slices.Sort(revisions)
	revisions = slices.Compact(revisions)
	// The rows of each revision end where ends says, among those of all.
	near, ends := mvcc.Empty(p.pool), memory.Table[int32](len(revisions))
	defer func() { memory.Free(near.Rows); memory.Free(ends) }()
	var since etcd.Revision
	for i, revision := range revisions {
		last := func(rows []mvcc.Row) []mvcc.Row {
			rows = mvcc.Through(rows, revision)
			return rows[max(len(rows)-datingRows, mvcc.Search(rows, mvcc.RevKey{Main: since + 1})):]
		}
		near.Rows = memory.Append(near.Rows, last(mvcc.Merge(last(s.Rows), last(p.rows)))...)
		ends[i], since = int32(len(near.Rows)), revision
	}
	objects, stamps := memory.Empty[int32](len(near.Rows)), memory.Table[when.Instant](len(near.Rows))
	defer func() { memory.Free(objects); memory.Free(stamps) }()
	for i, row := range near.Rows {
		if !row.Tombstone && kube.IsKey(p.pool.Key(row.Key)) {
			objects = append(objects, int32(i))
		}
	}
	rest := objects
	err := mvcc.Values(ctx, near, objects, new(kube.Keyring).Stamp, func(t time.Time) {
		stamps[rest[0]], rest = when.InstantOf(t), rest[1:]
	})
	if err != nil || len(objects) == 0 {
		return err
	}
	for i, end := range ends {
		var latest time.Time
		for _, at := range stamps[max(0, end-datingRows):end] {
			if t := at.Time(); t.After(latest) {
				latest = t
			}
		}
		s.Census.Date(revisions[i], latest)
	}
	return nil
}
