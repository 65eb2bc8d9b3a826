package show

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// kineViews are those that differ for kine. The views of keys do not.
var kineViews = map[Kind]view{
	Overview: (*viewer).kineOverview, WAL: (*viewer).kineWAL, DB: (*viewer).kineDB,
	Snaps: (*viewer).etcdOnly, HashKV: (*viewer).etcdOnly, Status: (*viewer).etcdOnly,
}

func (v *viewer) etcdOnly(context.Context) error {
	name := v.header().Source
	return errs.New("%s is kine's database, which has neither raft snapshots nor etcd's hash", name).
		Because("compare checks two copies against each other, and export writes an etcd snapshot of it.").Try(shell.Rescue("inspect", name))
}

// kineState is the rows that can be read.
func (v *viewer) kineState(ctx context.Context) (*mvcc.Image, error) {
	c, err := v.source.Read(ctx, v.pool, source.ReadOptions{Depth: mvcc.Everything, SkipChecksum: true})
	if err != nil {
		return nil, err
	}
	if c.Kine.Malformed() || c.Cut != "" {
		v.notes = append(v.notes, "Warning: the database is damaged, so a key may be missing, out of date, "+
			"or not as kine would serve it. Run diagnose.")
	}
	return c.Kine.Image, nil
}

func logRow(l sqlite.Log) []string {
	if l.Size == 0 {
		return []string{"-wal", "none"}
	}
	line := fmt.Sprintf("%s, with %s in %s", prose.Size(l.Size), prose.Count(l.Commits, "commit"), prose.Count(l.Frames, "frame"))
	if l.Stranded > 0 {
		line += fmt.Sprintf("; damaged from frame %d", l.FirstBad)
	}
	return []string{"-wal", line}
}

func pagesRow(s sqlite.Shape) []string {
	return []string{
		"Size", fmt.Sprintf("%s: %d pages of %d bytes, of which %d are free", prose.Size(s.Size()), s.Pages, s.PageSize, s.Free),
	}
}

func (v *viewer) kineOverview(ctx context.Context) error {
	m, err := v.facts(ctx, source.ReadOptions{Depth: mvcc.Heads})
	if err == nil && (m.Kine.Markers == 0 || m.Kine.Damaged > 0) { // the marker is usually on the first page
		m, err = v.facts(ctx, source.ReadOptions{Depth: mvcc.Everything, SkipChecksum: true})
	}
	if err != nil {
		return err
	}
	k := m.Kine
	o := overview{
		header: v.header(), Kind: m.Kind, Members: []etcd.Member{}, Alarms: []etcd.Alarm{},
		Revision: jsonout.If(k.RevisionKnown(), k.Revision), CompactRevision: jsonout.If(k.Markers > 0, k.Marker), DBSize: new(k.Size()),
	}
	if v.json() {
		return jsonout.Write(v.out, o)
	}
	v.page.Table([][]string{
		sourceRow(o, m), revisionRow(o.Revision, o.CompactRevision), pagesRow(k.Shape), logRow(k.Log),
	})
	v.page.Gap()
	v.page.Prose("", "This view is a quick one; `etcd-rescue diagnose` reads every row and index.")
	return nil
}

func (v *viewer) kineWAL(ctx context.Context) error {
	m, err := v.facts(ctx, source.ReadOptions{Depth: mvcc.Heads})
	if err != nil {
		return err
	}
	if v.json() {
		return jsonout.Write(v.out, struct {
			header
			sqlite.Log
		}{v.header(), m.Kine.Log})
	}
	v.page.Table([][]string{logRow(m.Kine.Log)})
	v.page.Gap()
	v.page.Prose("", "SQLite's log holds pages and not requests. Its rows count in every view; history lists those of a key.")
	return nil
}

func (v *viewer) kineDB(ctx context.Context) error {
	m, err := v.facts(ctx, source.Whole)
	if err != nil {
		return err
	}
	k := m.Kine
	if v.json() {
		return jsonout.Write(v.out, struct {
			header
			*facts.Kine
		}{v.header(), k})
	}
	v.page.Table([][]string{
		pagesRow(k.Shape), logRow(k.Log),
		{"Rows", fmt.Sprintf("%d live (%s), %d dead (%s), %d unreadable",
			k.Live, prose.Size(k.LiveBytes), k.Dead, prose.Size(k.DeadBytes), k.Unreadable)},
		{"Revision", fmt.Sprintf("%d, compacted at %d", k.Revision, k.Marker)},
	})
	if k.Checked && len(k.Complaints) == 0 {
		v.page.Linef("SQLite's integrity check passes.")
	}
	v.page.List("Damage  ", append(xslices.Map(k.Damage, sqlite.Damage.Error), k.Complaints...))
	return nil
}
