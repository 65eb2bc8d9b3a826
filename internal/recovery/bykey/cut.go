package bykey

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Cut is what etcd has dropped from a lone member's log, before it went on under the same indices and revisions.
type Cut struct {
	// Log holds the dropped entries, and After is the last entry that etcd kept.
	Log   *wal.Log
	After etcd.Index
	// Lost are the dropped entries that the member lacks.
	Lost []wal.Entry
}

// PutBack makes the writes that were cut from a log again, as new revisions of the state at that log's end. A key that
// the log has written since the cut keeps that later write.
func PutBack(ctx context.Context, im *mvcc.Image, log *wal.Log, cut Cut) (*mvcc.Image, error) {
	since, err := writesSince(ctx, im.Pool, log, cut.After)
	if err != nil {
		return nil, err
	}
	live, atCut := im.Live(im.Revision()), mvcc.Empty(im.Pool)
	atCut.Rows = slices.DeleteFunc(memory.Clone(live), since.wrote)
	p, err := Solve(ctx, Sources{Log: cut.Log, Whole: atCut, WholeIndex: cut.After, Seed: true})
	if err != nil {
		return nil, err
	}
	defer p.Free()
	refused, err := p.findRefused(nil)
	if err != nil {
		return nil, err
	}
	w := p.startWalk(solve.Unbounded, refused)
	defer w.free()
	if err := w.through(ctx, cut.Log.Last().Index); err != nil {
		return nil, err
	}

	current := mvcc.CurrentOf(im.Pool, live)
	defer current.Free()
	im = im.Clone()
	for _, key := range w.madeBy(cut.Lost) {
		v := &w.versions[key]
		now, present := mvcc.Row{}, current.Row(key) != nil
		if present {
			now = *current.Row(key)
		}
		overtaken := present && since.wrote(now) || !present && since.names(im.Pool, key)
		if overtaken || !present && !v.present {
			continue
		}
		revision := im.Revision() + 1
		row, value := mvcc.Row{Main: revision, Tombstone: true}, []byte(nil)
		if v.present {
			row = mvcc.Row{Main: revision, Create: cmp.Or(now.Create, revision), Version: now.Version + 1, Lease: v.Lease}
			if value, err = w.valueOf(v); err != nil {
				return nil, err
			}
		}
		if row, err = im.Pool.Put(row, im.Pool.Key(key), value); err != nil {
			return nil, err
		}
		im.Rows = memory.Append(im.Rows, row)
	}
	im.AdoptOrphans(im.Revision())
	return im, nil
}

// madeBy lists the keys whose versions some entries have made, in the entries' order.
func (w *walk) madeBy(entries []wal.Entry) (keys []mvcc.KeyID) {
	among := func(index etcd.Index) bool {
		_, found := slices.BinarySearchFunc(entries, index, func(e wal.Entry, index etcd.Index) int { return cmp.Compare(e.Index, index) })
		return found
	}
	for key := range mvcc.KeyID(len(w.versions)) {
		if by := w.versions[key].madeBy; by != 0 && among(w.steps[by].Index) {
			keys = memory.Append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b mvcc.KeyID) int {
		return cmp.Or(cmp.Compare(w.versions[a].madeBy, w.versions[b].madeBy), w.pool.Compare(a, b))
	})
	return keys
}

// laterWrites is what a log asks for after an entry.
type laterWrites struct {
	// puts is sorted, and named has the keys of the puts and of the deletes of one key.
	puts   []uint64
	named  []mvcc.KeyID
	ranges wal.Ranges
}

func putOf(key mvcc.KeyID, sum uint32) uint64 { return uint64(key)<<32 | uint64(sum) }

func writesSince(ctx context.Context, pool *mvcc.Pool, log *wal.Log, after etcd.Index) (*laterWrites, error) {
	later, reader := &laterWrites{}, log.Reader()
	for _, e := range log.Between(after, log.Last().Index) {
		if !e.Op.Writes() {
			continue
		}
		payload, err := reader.Payload(e)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		for _, w := range wal.DecodeRequest(payload).Writes {
			key := pool.Intern(w.Key)
			if len(w.End) > 0 {
				later.ranges.Add(w)
				continue
			}
			if later.named = memory.Append(later.named, key); !w.Delete {
				later.puts = memory.Append(later.puts, putOf(key, mvcc.Sum(w.Value)))
			}
		}
	}
	slices.Sort(later.puts)
	slices.Sort(later.named)
	return later, nil
}

func (l *laterWrites) wrote(row mvcc.Row) bool {
	_, found := slices.BinarySearch(l.puts, putOf(row.Key, row.ValueSum))
	return found
}

func (l *laterWrites) names(pool *mvcc.Pool, key mvcc.KeyID) bool {
	_, named := slices.BinarySearch(l.named, key)
	return named || l.ranges.Covers(pool.Key(key))
}
