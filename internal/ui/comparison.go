package ui

import (
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

func Comparison(p *Page, c *inspect.Comparison) {
	p.Prose("", c.Verdict)
	p.Risks(c.Findings)
	p.List("Note: ", c.Caveats)
	p.Gap()
	rows := [][]string{{"SOURCE", "STATE", "CONSISTENT", "LAST", "REVISION"}}
	for _, s := range c.Sources {
		if len(s.Parts) > 0 {
			s.State += " in " + prose.List(s.Parts, 5)
		}
		rows = append(rows, []string{s.Source, s.State, Or(s.ConsistentIndex), Or(s.LastIndex), Or(s.Revision)})
	}
	if !slices.ContainsFunc(c.Sources, func(s inspect.Standing) bool { return hasRaft(s.Member) }) {
		rows = Columns(rows, "SOURCE", "STATE", "REVISION")
	}
	p.Table(rows)
	if c.FirstDivergentIndex != nil || c.FirstDivergentRevision != nil {
		p.Gap()
		p.Linef("The first difference that still shows is at index %s, revision %s.", Or(c.FirstDivergentIndex), Or(c.FirstDivergentRevision))
	}
	if c.FirstDivergentEntry != nil {
		p.Linef("  %s", *c.FirstDivergentEntry)
	}
	printDifferences(p, c.Differences)
	p.Findings(c.Findings)
}

func printDifferences(p *Page, differences []inspect.Difference) {
	if len(differences) == 0 {
		return
	}
	groups := map[string][]string{}
	for _, d := range differences {
		for source, state := range d.On {
			group := d.Resource + "\x00" + state + " on " + source
			groups[group] = append(groups[group], d.Key)
		}
	}
	const shown = 40
	rows := [][]string{{"RESOURCE", "DIFFERENCE", "KEYS", "SUCH AS"}}
	for _, group := range slices.Sorted(maps.Keys(groups))[:min(len(groups), shown)] {
		at := strings.LastIndexByte(group, 0)
		rows = append(rows, Row(group[:at], group[at+1:], len(groups[group]), groups[group][0]))
	}
	p.Gap()
	p.Table(rows)
	p.Linef("%s in all; -o json lists each.", prose.Count(len(differences), "key"))
}
