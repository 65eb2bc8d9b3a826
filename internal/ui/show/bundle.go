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
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// bundleViews are the views that need no key or value.
var bundleViews = map[Kind]func(*viewer, context.Context) error{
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
		file, command := strings.TrimSuffix(site.Name, "#"+chosen), slices.DeleteFunc([]string{"inspect", string(r.Kind)}, func(word string) bool { return word == string(Overview) })
		return errs.Usagef("%s holds %s; name one after a #", file, prose.List(b.Manifest.Sources, 8)).
			Try(xslices.Map(b.Manifest.Sources, func(name string) shell.Command { return shell.Rescue(append(slices.Clip(command), file+"#"+name)...) })...)
	}
	v := &viewer{Request: r, out: w, page: ui.NewPage(w), notes: b.Manifest.Caveats}
	for i := range members {
		if v.bundled = &members[i]; i > 0 {
			v.page.Gap()
		}
		if err := bundle.Guard(b.Name, func() error { return v.choose(v.bundled.Facts.Kind, bundleViews)(v, ctx) }); err != nil {
			return err
		}
	}
	err = v.page.Flush()
	for _, note := range v.notes {
		progress.Note(ctx, note)
	}
	return err
}

func (v *viewer) outlinedWAL(ctx context.Context) error {
	m := v.bundled.Facts
	if m.WAL == nil {
		return errs.New("%s has no WAL", m.Name)
	}
	return v.printWAL(&m.WAL.Summary, func(emit func(entry)) error {
		left := cmp.Or(v.Limit, math.MaxInt)
		err := v.bundled.WAL.Each(func(e bundle.Entry) bool {
			if e.Index >= v.Indices.First && e.Index <= cmp.Or(v.Indices.Last, math.MaxUint64) && (len(v.Ops) == 0 || slices.Contains(v.Ops, e.Op)) {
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
	if k := m.Kine; k != nil && k.Unreadable+k.Blind == 0 && m.Cut == "" {
		free := int64(min(k.Free, k.Pages)) * int64(k.PageSize)
		return v.printSpace(&mvcc.Condition{Allocated: k.Size(), InUse: k.Size() - free}, k.Keys.Packed, k.Keys.Space)
	}
	if m.DB == nil || m.DB.Keys == nil || !m.DB.Whole() || m.Cut != "" {
		return errs.New("the db of %s is missing or damaged, so any answer from it would be wrong", m.Name)
	}
	return v.printSpace(&m.DB.Condition, m.DB.Keys.Packed, m.DB.Keys.Space)
}
