package ui

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/compare"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
)

// Comparison prints the verdict, what is at risk, how each source came out, what differs, and last the commands to run.
func Comparison(p *Page, c *inspect.Comparison) {
	members := xslices.Map(c.Sources, func(s inspect.Standing) inspect.Member { return s.Member })
	names := briefNames(members)
	d := digest(c.Findings, names)
	p.verdict(c.Verdict, d, c.Caveats)
	rows := [][]string{{"SOURCE", "STATE", "CONSISTENT", "LAST", "REVISION"}}
	for _, s := range c.Sources {
		state := report.State(compare.State(s.State))
		if len(s.Parts) > 0 {
			state += " in " + prose.List(s.Parts, 5)
		}
		rows = append(rows, []string{names.Of(s.Source), state, Or(s.ConsistentIndex), Or(s.LastIndex), Or(s.Revision)})
	}
	if !anyHasRaft(members) {
		rows = Columns(rows, "SOURCE", "STATE", "REVISION")
	}
	p.Gap()
	p.Table(rows)
	if at := position("index", c.FirstDivergentIndex, "revision", c.FirstDivergentRevision); at != "" {
		p.Gap()
		p.Linef("The first difference that still shows is at %s.", at)
	}
	if c.FirstDivergentEntry != nil {
		p.Linef("  %s", *c.FirstDivergentEntry)
	}
	p.differences(c.Differences, names)
	if c.Diff != "" {
		p.Gap()
		p.Commands("To see what changed between the earliest and the latest:", []string{c.Diff})
	}
	p.findings(d)
}

// differences prints a row for each way in which a resource differs on a source.
func (p *Page) differences(differences []inspect.Difference, names report.Names) {
	if len(differences) == 0 {
		return
	}
	type group struct{ resource, how string }
	keys := map[group][]string{}
	for _, d := range differences {
		for source, state := range d.On {
			g := group{d.Resource, state + " on " + names.Of(source)}
			keys[g] = append(keys[g], d.Key)
		}
	}
	groups := slices.SortedFunc(maps.Keys(keys), func(a, b group) int {
		return cmp.Or(strings.Compare(a.resource, b.resource), strings.Compare(a.how, b.how))
	})
	const shown = 40
	rows := [][]string{{"RESOURCE", "DIFFERENCE", "KEYS", "SUCH AS"}}
	for _, g := range groups[:min(len(groups), shown)] {
		rows = append(rows, Row(g.resource, g.how, len(keys[g]), keys[g][0]))
	}
	p.Gap()
	p.Table(rows)
	p.Linef("%s in all; -o json lists each.", prose.Count(len(differences), "key"))
}
