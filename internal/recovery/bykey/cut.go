package bykey

import (
	"cmp"
	"context"
	"slices"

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
	live := map[mvcc.KeyID]mvcc.Row{}
	for _, row := range im.Live(im.Revision()) {
		live[row.Key] = row
	}
	since, err := writesSince(ctx, im.Pool, log, cut.After)
	if err != nil {
		return nil, err
	}
	atCut := mvcc.Empty(im.Pool)
	atCut.Rows = slices.DeleteFunc(slices.Clone(im.Live(im.Revision())), since.wrote)
	p, err := Solve(ctx, Sources{Log: cut.Log, Whole: atCut, WholeIndex: cut.After, Seed: true})
	if err != nil {
		return nil, err
	}
	refused := map[etcd.Index]bool{}
	if err := p.markRefused(refused); err != nil {
		return nil, err
	}
	w := p.startWalk(solve.Unbounded, refused)
	if err := w.through(ctx, cut.Log.Last().Index); err != nil {
		return nil, err
	}

	im = im.Clone()
	for _, key := range w.madeBy(cut.Lost) {
		v := &w.versions[key]
		now, present := live[key]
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
		im.Rows = append(im.Rows, row)
	}
	im.AdoptOrphans(im.Revision())
	return im, nil
}

// madeBy lists the keys whose versions some entries have made, in the entries' order.
func (w *walk) madeBy(entries []wal.Entry) (keys []mvcc.KeyID) {
	among := map[etcd.Index]bool{}
	for _, e := range entries {
		among[e.Index] = true
	}
	for _, key := range w.sortedKeys() {
		if st := w.versions[key].madeBy; st != nil && among[st.Index] {
			keys = append(keys, key)
		}
	}
	slices.SortStableFunc(keys, func(a, b mvcc.KeyID) int {
		return cmp.Compare(w.versions[a].madeBy.Index, w.versions[b].madeBy.Index)
	})
	return keys
}

// laterWrites is what a log asks for after an entry.
type laterWrites struct {
	// values holds the checksums of each key's puts. A key that is only deleted has none.
	values map[mvcc.KeyID][]uint32
	ranges []wal.Write
}

func writesSince(ctx context.Context, pool *mvcc.Pool, log *wal.Log, after etcd.Index) (*laterWrites, error) {
	later, reader := &laterWrites{values: map[mvcc.KeyID][]uint32{}}, log.Reader()
	for _, e := range log.Between(after, log.Last().Index) {
		if !e.Op.Writes() {
			continue
		}
		payload, err := reader.Payload(e)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		for _, w := range wal.DecodeRequest(payload).Writes {
			switch key := pool.Intern(w.Key); {
			case len(w.End) > 0:
				later.ranges = append(later.ranges, wal.Write{Key: pool.Key(key), End: slices.Clone(w.End)})
			case w.Delete:
				later.values[key] = slices.Clip(later.values[key])
			default:
				later.values[key] = append(later.values[key], mvcc.Sum(w.Value))
			}
		}
	}
	return later, nil
}

func (l *laterWrites) wrote(row mvcc.Row) bool {
	return slices.Contains(l.values[row.Key], row.ValueSum)
}

func (l *laterWrites) names(pool *mvcc.Pool, key mvcc.KeyID) bool {
	_, named := l.values[key]
	return named || slices.ContainsFunc(l.ranges, func(w wal.Write) bool { return w.Covers(pool.Key(key)) })
}
