package show

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// bundleViews are the views that need no key or value.
var bundleViews = map[Kind]view{
	Overview: (*viewer).overview, Snaps: (*viewer).snaps, DB: (*viewer).db, WAL: (*viewer).outlinedWAL, Space: (*viewer).outlinedSpace,
}

// showBundle shows the member that the name has after a #, or else each in turn.
func showBundle(ctx context.Context, site *session.Site, r Request, w io.Writer) error {
	if bundleViews[r.Kind] == nil || len(r.Match.Key) > 0 || r.Depth != 0 {
		return site.LacksData()
	}
	b, chosen, err := bundle.Fetch(ctx, site)
	if err != nil {
		return err
	}
	members := slices.DeleteFunc(slices.Clone(b.Members), func(m bundle.Member) bool { return chosen != "" && m.Facts.Name != chosen })
	if len(members) == 0 || len(members) > 1 && (r.Kind != Overview || r.Format == "json") {
		return nameOneMember(strings.TrimSuffix(site.Name, "#"+chosen), b.Manifest.Sources, r.Kind)
	}
	v := &viewer{Request: r, out: w, page: ui.NewPage(w), notes: b.Manifest.Caveats}
	for i := range members {
		v.bundled = &members[i]
		if i > 0 {
			v.page.Gap()
		}
		if err := bundle.Guard(b.Name, func() error { return v.show(ctx, v.bundled.Facts.Store(), bundleViews) }); err != nil {
			return err
		}
	}
	err = v.page.Flush()
	for _, note := range v.notes {
		progress.Note(ctx, note)
	}
	return err
}

// nameOneMember is the error for a view of a bundle that needs one member, with the command for each.
func nameOneMember(file string, sources []string, kind Kind) error {
	command := shell.Rescue("inspect")
	if kind != Overview {
		command = command.With(string(kind))
	}
	return errs.Usagef("%s holds %s; name one after a #", file, prose.List(sources, 8)).
		Try(xslices.Map(sources, func(name string) shell.Command { return command.With(file + "#" + name) })...)
}

func (v *viewer) outlinedWAL(ctx context.Context) error {
	m := v.bundled.Facts
	if m.WAL == nil {
		return errs.New("%s has no WAL", m.Name)
	}
	return v.printWAL(&m.WAL.Summary, func(emit func(entry)) error {
		left := cmp.Or(v.Limit, math.MaxInt)
		err := v.bundled.WAL.Each(func(e bundle.Entry) bool {
			inRange := e.Index >= v.Indices.First && e.Index <= cmp.Or(v.Indices.Last, math.MaxUint64)
			if inRange && (len(v.Ops) == 0 || slices.Contains(v.Ops, e.Op)) {
				emit(entry{Index: e.Index, Term: e.Term, Op: e.Op, Size: e.Size, Request: fmt.Sprint(e.Size, " bytes")})
				left--
			}
			return left > 0 && ctx.Err() == nil
		})
		return cmp.Or(err, ctx.Err())
	})
}

func (v *viewer) outlinedSpace(context.Context) error {
	m := v.bundled.Facts
	keys := m.StoreKeys()
	if keys == nil || !m.RowsReadable() || m.Cut != "" {
		return errs.New("the db of %s is missing or damaged, so any answer from it would be wrong", m.Name)
	}
	allocated, inUse := m.StoreSpace()
	return v.printSpace(allocated, inUse, keys.Packed, keys.Space)
}
