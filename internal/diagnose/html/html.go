// Package html writes a diagnosis as one page that needs no network.
package html

import (
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"slices"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// Diagnosis is what the HTML page shows.
type Diagnosis struct {
	Verdict string
	Caveats []string
	// Origin says what the page was made from, and whether it is redacted.
	Origin   string
	Cases    []*diagnose.Case
	Findings []report.Finding
	// Backups is nil unless backups were listed.
	Backups *backups.Listing
}

//go:embed page.html
var pageSource string

// The template escapes all text for its place, and the page's own policy forbids scripts and requests besides.
var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{"safe": prose.Safe, "lines": prose.SafeBlock, "size": prose.Size}).Parse(pageSource))
})

// Write writes a diagnosis as one page that needs nothing else.
func Write(w io.Writer, d Diagnosis) error {
	page := struct {
		Diagnosis
		report.Digest
		Worst  diagnose.Severity
		Axis   *axis
		Spaces []space
		Plans  []report.RepairPlan
		Shelf  *shelf
	}{
		Diagnosis: d,
		Digest:    report.NewDigest(d.Findings, report.BriefNames(diagnose.Names(d.Cases))),
		Worst:     worst(d.Findings),
		Axis:      newAxis(d.Cases, d.Findings),
		Spaces:    spaces(d.Cases),
		Shelf:     newShelf(d.Backups),
		Plans:     report.RepairPlans(d.Cases),
	}
	return pageTemplate().Execute(w, page)
}

// worst is the highest severity among the findings.
func worst(findings []report.Finding) diagnose.Severity {
	for _, severity := range []diagnose.Severity{diagnose.Error, diagnose.Warning} {
		if slices.ContainsFunc(findings, func(f report.Finding) bool { return f.Severity == severity }) {
			return severity
		}
	}
	return diagnose.Info
}

// space is what fills the dbs of some sources.
type space struct {
	Sources []string
	// Partial is set when some rows could not be read, and so are not counted.
	Partial bool
	// Totals is nil unless the sources have a whole bbolt file.
	Totals *spaceTotals
	Rows   []spaceRow
}

type spaceTotals struct{ Allocated, Free, Packed, Quota int64 }

type spaceRow struct {
	facts.Usage
	// LiveShare and HistoryShare are in percent of the largest row.
	LiveShare, HistoryShare float64
}

// spaces has one table for all the sources whose keys take the same space.
func spaces(cases []*diagnose.Case) (out []space) {
	for _, c := range cases {
		keys := c.StoreKeys()
		if keys == nil || len(keys.Space) == 0 {
			continue
		}
		s := space{Sources: []string{c.Name}, Partial: !c.RowsReadable(), Rows: spaceRows(keys.Space)}
		if c.DB != nil && !s.Partial {
			s.Totals = &spaceTotals{Allocated: c.DB.Allocated, Free: c.DB.Allocated - c.DB.InUse, Packed: keys.Packed, Quota: c.Quota}
		}
		at := slices.IndexFunc(out, func(other space) bool { return other.Partial == s.Partial && slices.Equal(other.Rows, s.Rows) })
		if at >= 0 {
			out[at].Sources = append(out[at].Sources, c.Name)
		} else {
			out = append(out, s)
		}
	}
	return out
}

func spaceRows(all []facts.Usage) []spaceRow {
	const shown = 10
	usage := slices.Clone(all[:min(len(all), shown)])
	if len(all) > shown {
		rest := facts.Usage{Prefix: "all others"}
		for _, u := range all[shown:] {
			rest.Keys, rest.Live, rest.History = rest.Keys+u.Keys, rest.Live+u.Live, rest.History+u.History
		}
		usage = append(usage, rest)
	}
	largest := int64(1)
	for _, u := range usage {
		largest = max(largest, u.Live+u.History)
	}
	return xslices.Map(usage, func(u facts.Usage) spaceRow {
		u.Prefix = cmp.Or(u.Prefix, "(no folder)")
		return spaceRow{u, float64(u.Live*1000/largest) / 10, float64(u.History*1000/largest) / 10}
	})
}
