package ui

import (
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
)

// Backups prints which backup to use, a row for each, what can be restored, and the findings.
func Backups(p *Page, r *inspect.BackupReport) {
	d := digest(r.Findings, report.BriefNames(xslices.Map(r.Backups, func(b inspect.Backup) string { return b.Source })))
	p.verdict(r.Verdict, d, r.Caveats)
	backups, reach := r.Tables()
	if len(r.Backups) > 0 {
		p.Gap()
		p.Table(backups)
	}
	if len(r.Ignored) > 0 {
		p.Prose("Not backups: ", prose.List(r.Ignored, 2)+".")
	}
	if len(r.Reach) > 0 {
		// Each backup is a span of its own where compaction is more frequent, and the newest are the ones that matter.
		const shown = 12
		hidden := max(len(r.Reach)-shown, 0)
		p.Gap()
		p.Linef("Any point in these spans can be restored exactly:")
		p.Table(append(reach[:1:1], reach[1+hidden:]...))
		if hidden > 0 {
			p.Linef("And %s; -o json lists each.", prose.Count(hidden, "earlier span"))
		}
	}
	p.findings(d)
	if r.Best != nil {
		p.Gap()
		p.Linef("The backup to use is %s", *r.Best)
	}
}
