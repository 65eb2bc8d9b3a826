package ui

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Diagnosis prints the verdict, what is at risk, each source's indices, the findings, and last the commands to run.
func Diagnosis(p *Page, r *inspect.Report) {
	names := briefNames(r.Members)
	d := digest(r.Findings, names)
	p.verdict(r.Verdict, d, r.Caveats)
	rows := [][]string{{"SOURCE", "ETCD", "STARTS", "SNAPSHOT", "CONSISTENT", "COMMIT", "LAST", "REVISION", "ROWS CHECKED"}}
	for _, m := range r.Members {
		checked := "structure only"
		switch {
		case m.VerifiedFrom != nil:
			checked = "from revision " + Or(m.VerifiedFrom)
		case m.Live != nil && m.Live.Hash != nil:
			checked = "by hash"
		case m.Live != nil || source.Kind(m.Kind) == source.Unread:
			checked = "none"
		}
		starts := Either(m.Starts, "yes", "no")
		if m.Live != nil {
			starts = "runs"
		}
		rows = append(rows, []string{
			names.Of(m.Source), Or(m.EtcdVersion), starts,
			Or(m.SnapshotIndex), Or(m.ConsistentIndex), Or(m.CommitIndex), Or(m.LastIndex), Or(m.Revision), checked,
		})
	}
	if !anyHasRaft(r.Members) {
		rows = Columns(rows, "SOURCE", "STARTS", "REVISION")
	}
	p.Gap()
	p.Table(rows)
	p.findings(d)
}

func briefNames(members []inspect.Member) report.Names {
	return report.BriefNames(xslices.Map(members, func(m inspect.Member) string { return m.Source }))
}

// anyHasRaft reports whether a table needs its columns of raft indices.
func anyHasRaft(members []inspect.Member) bool {
	return slices.ContainsFunc(members, func(m inspect.Member) bool { return source.Kind(m.Kind).Store().HasRaft() })
}
