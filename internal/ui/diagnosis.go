package ui

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func hasRaft(m inspect.Member) bool { return m.Kind != string(source.Kine) }

func Diagnosis(p *Page, r *inspect.Report) {
	p.Prose("", r.Verdict)
	p.Risks(r.Findings)
	p.List("Note: ", r.Caveats)
	p.Gap()
	rows := [][]string{{"SOURCE", "ETCD", "STARTS", "SNAPSHOT", "CONSISTENT", "COMMIT", "LAST", "REVISION", "ROWS CHECKED"}}
	for _, m := range r.Members {
		starts, checked := map[string]string{"true": "yes", "false": "no", "-": "-"}[Or(m.Starts)], "structure only"
		if m.VerifiedFrom != nil {
			checked = "from revision " + Or(m.VerifiedFrom)
		}
		rows = append(rows, []string{
			m.Source, Or(m.EtcdVersion), starts, Or(m.SnapshotIndex), Or(m.ConsistentIndex), Or(m.CommitIndex),
			Or(m.LastIndex), Or(m.Revision), checked,
		})
	}
	if !slices.ContainsFunc(r.Members, hasRaft) {
		rows = Columns(rows, "SOURCE", "STARTS", "REVISION")
	}
	p.Table(rows)
	p.Findings(r.Findings)
}
