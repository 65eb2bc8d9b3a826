package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/kine"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// takeTables builds the timeline of kine's databases, whose rows are the whole record. It ends in the latest as that is,
// and not as a repair would leave it.
func (b *builder) takeTables(ctx context.Context, sources []*source.Contents, trust string) (*Timeline, error) {
	tables, proof := rebuild.Tables(sources, trust)
	if err := proof.Refusal(); err != nil {
		return nil, err
	}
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
	if len(tables) > 1 {
		mended, err := latest.Mend(ctx, kine.Options{Others: rebuild.Others(tables, latest), Ring: b.ring})
		if err != nil {
			return nil, err
		}
		if keys := text.Map(mended.Returned, func(c kine.Change) string { return c.Key }); len(keys) > 0 {
			b.Notes = append(b.Notes, fmt.Sprintf("Not deleted, but vanished from %s: %s. repair puts such a row back with its UID.", latest.Name, text.List(keys, 5)))
		}
	}
	b.order()
	b.presumeDeletes()
	b.order()
	return b.Timeline, b.err
}
