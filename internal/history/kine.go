package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// takeTables builds the timeline of kine's databases, whose rows are the whole record. It ends in the latest as that is,
// and not as a repair would leave it.
func (b *builder) takeTables(ctx context.Context, sources []*source.Contents, trust string) (*Timeline, error) {
	tables, proof := []*kine.Table{sources[0].Kine}, &recovery.Proof{}
	if len(sources) > 1 {
		result, err := recovery.Run(ctx, b.pool, sources, recovery.Options{Trust: trust, Ring: b.ring})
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
	if b.kine = true; latest.Unreadable+latest.Blind == 0 {
		b.final = latest.Image
	}
	for _, t := range tables {
		if b.takeRows(t.Image.Rows, &witness{t.Name, InDB}, true); t.Whole() {
			b.whole = append(b.whole, span{t.Image.Compacted(), t.Revision})
		} else {
			b.Notes = append(b.Notes, "The record may be incomplete: "+t.Name+" has lost rows.")
		}
	}
	for _, t := range tables {
		old, err := t.OldValues(ctx)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", t.Name, err)
		}
		b.takeRows(old, &witness{t.Name, InOldValue}, true)
	}
	if v, _ := proof.Verdict(latest.Name, source.DBName); v.State == verdict.Diverged {
		vanished := slices.DeleteFunc(slices.Clone(v.Keys), func(k verdict.KeyDiff) bool { return k.State == verdict.Extra })
		if len(vanished) > 0 {
			b.Notes = append(b.Notes, fmt.Sprintf("Not deleted, but vanished from %s: %s. repair puts such a row back with its UID.", latest.Name, prose.List(verdict.Names(vanished), 5)))
		}
	}
	b.order()
	b.presumeDeletes()
	b.order()
	return b.Timeline, b.err
}
