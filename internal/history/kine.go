package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// buildKine builds the timeline of kine's databases, whose rows are the whole record. It ends in the latest as that is,
// and not as a repair would leave it.
func buildKine(ctx context.Context, pool *mvcc.Pool, sources []*source.Contents, ring *kube.Keyring, asked scope) (*Timeline, error) {
	b := newBuilder(pool, ring, &wal.Log{})
	b.byRows = b.byKineRows
	tables, proof := []*kine.Table{sources[0].Kine}, &recovery.Proof{}
	if len(sources) > 1 {
		result, err := recovery.Run(ctx, b.pool, sources, recovery.Options{Trust: asked.trust, Ring: b.ring})
		if err != nil {
			return nil, err
		}
		if err := result.Refusal(); err != nil {
			return nil, err
		}
		tables, proof = result.Kine.Tables, &result.Proof
	}
	// A table that has lost rows is no less the latest, so this is not always the one that a rescue would start from.
	latest := slices.MaxFunc(tables, func(a, b *kine.Table) int {
		return cmp.Or(cmp.Compare(a.Top(), b.Top()), cmp.Compare(a.Marker, b.Marker))
	})
	if latest.RowsReadable() {
		b.final = latest.Image
	}
	for _, t := range tables {
		b.takeRows(t.Image.Rows, &foundAt{t.Name, InDB}, true)
		if t.Whole() {
			b.complete = append(b.complete, span{t.Image.Compacted(), t.Revision})
			b.dbs = append(b.dbs, wholeDB{span: span{t.Image.Compacted(), t.Revision}, rows: t.Image.Rows})
		} else {
			b.Notes = append(b.Notes, "The record may be incomplete: "+t.Name+" has lost rows.")
		}
	}
	for _, t := range tables {
		old, err := t.OldValues(ctx)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", t.Name, err)
		}
		b.takeRows(old, &foundAt{t.Name, InOldValue}, true)
	}
	if v, _ := proof.Verdict(latest.Name, source.DBName); v.State == verdict.Diverged {
		vanished := slices.DeleteFunc(slices.Clone(v.Keys), func(k verdict.KeyDiff) bool { return k.State == verdict.Extra })
		if len(vanished) > 0 {
			b.Notes = append(b.Notes, fmt.Sprintf("Not deleted, but vanished from %s: %s. repair puts such a row back with its UID.",
				latest.Name, prose.List(verdict.Names(vanished), 5)))
		}
	}
	b.order()
	b.presumeDeletes()
	b.order()
	return b.Timeline, b.err
}

// byKineRows can tell only a key that had a TTL, since kine deletes one key at a time.
func (t *Timeline) byKineRows(end *Change) *explanation {
	if version := last(t.Life(end)); version != nil && version.Lease != 0 {
		return because(LeaseEnded, nil, "it had a TTL of %d seconds; kine does not record whether that had run out", version.Lease)
	}
	return nil
}
