package show

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

type keyValue struct {
	Key            string        `json:"key"`
	ExactKey       []byte        `json:"key_base64,omitempty"`
	CreateRevision etcd.Revision `json:"create_revision"`
	ModRevision    etcd.Revision `json:"mod_revision"`
	Version        int64         `json:"version"`
	Lease          etcd.ID       `json:"lease,omitempty"`
	Size           uint32        `json:"stored_size"`
	kube.Shown
}

type keysHead struct {
	header
	Revision etcd.Revision `json:"revision"`
	Count    int           `json:"count"`
	AtTime   *clock.Point  `json:"at_time,omitempty"`
}

// selected finds the keys asked for, and returns a function that yields them in key order.
func (v *viewer) selected(ctx context.Context, values bool) (keysHead, func(func(keyValue)) error, error) {
	im, atTime, err := v.state(ctx)
	if err != nil {
		return keysHead{}, nil, err
	}
	revision := cmp.Or(v.Revision, im.Revision())
	if err := im.CheckRevision(revision); err != nil {
		return keysHead{}, nil, err
	}
	live := im.Live(revision)
	rows := im.Select(live, v.Match)
	if name, ok := kube.ParseName(string(v.Match.Key)); ok && len(rows) == 0 && !v.Match.Prefix {
		rows = slices.DeleteFunc(memory.Clone(live), func(row mvcc.Row) bool { return !name.Names(string(im.Pool.Key(row.Key))) })
	}
	return keysHead{v.header(), revision, len(rows), atTime}, func(emit func(keyValue)) (err error) {
		left := cmp.Or(v.Limit, math.MaxInt)
		for row, name := range im.Pool.ByKey(rows) {
			if left--; left < 0 {
				break
			}
			key := string(name)
			kv := keyValue{key, jsonout.Exact(key), row.Create, row.Main, row.Version, etcd.ID(row.Lease), row.Size, kube.Shown{}}
			if values {
				kv.Value, err = im.Pool.Value(row)
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			emit(kv)
		}
		return nil
	}, nil
}

func (v *viewer) keys(ctx context.Context) error {
	head, each, err := v.selected(ctx, false)
	if err != nil {
		return err
	}
	if v.json() {
		return jsonout.Stream(v.out, head, "keys", each)
	}
	v.notes = append(v.notes, fmt.Sprintf("%s at revision %d.", prose.Count(head.Count, "key"), head.Revision))
	v.page.Linef("%11s %11s %8s %10s  %s", "CREATED", "MODIFIED", "VERSION", "SIZE", "KEY")
	return each(func(kv keyValue) {
		if kv.Lease != 0 {
			kv.Key += fmt.Sprintf("  (lease %s)", kv.Lease)
		}
		v.page.Linef("%11d %11d %8d %10s  %s", kv.CreateRevision, kv.ModRevision, kv.Version, prose.Size(int64(kv.Size)), kv.Key)
	})
}

func (v *viewer) get(ctx context.Context) error {
	head, each, err := v.selected(ctx, true)
	if err != nil {
		return err
	}
	if head.Count == 0 {
		v.notes = append(v.notes, fmt.Sprintf("No such key at revision %d.", head.Revision))
	}
	var failed error
	if v.Raw {
		err := each(func(kv keyValue) {
			_, err := v.out.Write(kv.Value)
			failed = cmp.Or(failed, err)
		})
		return cmp.Or(err, failed)
	}
	ring := v.Where.Keyring(ctx, v.Ring, v.source, v.search.At(v.source.Dir))
	decoded := func(emit func(keyValue)) error {
		return each(func(kv keyValue) {
			kv.Shown = ring.Show([]byte(kv.Key), kv.Value, kv.ModRevision, v.Secrets)
			emit(kv)
		})
	}
	if v.json() {
		return jsonout.Stream(v.out, head, "kvs", decoded)
	}
	err = decoded(func(kv keyValue) {
		shown, err := kv.Text()
		failed = cmp.Or(failed, err)
		v.page.Linef("%s", kv.Key)
		v.page.Block(shown)
	})
	return cmp.Or(err, failed)
}

func (v *viewer) space(ctx context.Context) error {
	db, err := v.soundDB(ctx, false)
	if err != nil {
		return err
	}
	live := db.Live(db.Revision())
	return v.printSpace(db.Allocated, db.InUse, mvcc.PackedSize(live, db.Buckets), facts.Space(db.Image, live, v.Depth))
}

type usage struct {
	facts.Usage
	ExactPrefix []byte `json:"prefix_base64,omitempty"`
}

func (v *viewer) printSpace(allocated, inUse, packed int64, prefixes []facts.Usage) error {
	doc := struct {
		header
		Size     int64   `json:"size"`
		Live     int64   `json:"live_bytes"`
		History  int64   `json:"history_bytes"`
		Free     int64   `json:"free_bytes"`
		Packed   int64   `json:"size_after_compaction"`
		Prefixes []usage `json:"prefixes"`
	}{header: v.header(), Size: allocated, Free: allocated - inUse, Packed: packed}
	doc.Prefixes = xslices.Map(prefixes, func(u facts.Usage) usage { return usage{u, jsonout.Exact(u.Prefix)} })
	for _, u := range doc.Prefixes {
		doc.Live, doc.History = doc.Live+u.Live, doc.History+u.History
	}
	if v.json() {
		return jsonout.Write(v.out, doc)
	}
	v.page.Prose("", fmt.Sprintf("The db takes %s of its quota: %s of live keys, %s of history, %s of free pages, "+
		"and the rest in padding. Compacted and defragmented, it would take %s.",
		prose.Size(doc.Size), prose.Size(doc.Live), prose.Size(doc.History), prose.Size(doc.Free), prose.Size(doc.Packed)))
	v.page.Gap()
	rows := [][]string{{"PREFIX", "KEYS", "LIVE", "HISTORY"}}
	shown := min(len(doc.Prefixes), cmp.Or(v.Limit, math.MaxInt))
	for _, u := range doc.Prefixes[:shown] {
		rows = append(rows, ui.Row(cmp.Or(u.Prefix, "(no folder)"), u.Keys, prose.Size(u.Live), prose.Size(u.History)))
	}
	v.page.Table(rows)
	if shown < len(doc.Prefixes) {
		v.page.Linef("and %d smaller ones; --limit 0 shows all", len(doc.Prefixes)-shown)
	}
	return nil
}
