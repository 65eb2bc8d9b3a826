package history

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/kine"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// takeTables builds the timeline of kine's databases, whose rows are the whole record. It ends in the latest as that is,
// and not as a repair would leave it.
func (b *builder) takeTables(ctx context.Context, sources []*source.Contents, trust string) (*Timeline, error) {
	k := &rebuild.Kine{Table: sources[0].Kine, Tables: []*kine.Table{sources[0].Kine}, Mended: &kine.Mended{}}
	if len(sources) > 1 {
		result, err := rebuild.Run(ctx, b.pool, sources, rebuild.Options{Trust: trust, Ring: b.ring})
		if err != nil {
			return nil, err
		}
		if err := result.Refusal(); err != nil {
			return nil, err
		}
		k = result.Kine
	}
	tables, latest := k.Tables, k.Table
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
	if keys := text.Map(k.Mended.Returned, func(c kine.Change) string { return c.Key }); len(keys) > 0 {
		b.Notes = append(b.Notes, fmt.Sprintf("Not deleted, but vanished from %s: %s. repair puts such a row back with its UID.", k.Table.Name, text.List(keys, 5)))
	}
	b.order()
	b.presumeDeletes()
	b.order()
	return b.Timeline, b.err
}
