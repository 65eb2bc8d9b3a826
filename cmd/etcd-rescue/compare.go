package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/report"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

func (a *app) compare() *cobra.Command {
	return &cobra.Command{
		Use: "compare SOURCE SOURCE...", Short: "Say who is furthest ahead, who diverged, where, and in which keys", Args: cobra.MinimumNArgs(1),
		Long:    "Brings members and backups to one index by replaying the log, and compares their keys, leases, auth\nand logs. Changes nothing. One bundle of several members will do.\nExits 3 if it finds a warning or an error.",
		Example: "  etcd-rescue compare /var/lib/etcd ssh://cp2/var/lib/etcd ssh://cp3/var/lib/etcd backup.db",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := inspect.Compare(cmd.Context(), args, a.access)
			if err != nil {
				return err
			}
			if err := show(a, c, func(p *report.Page) { drawComparison(p, c) }); err != nil || c.Healthy() {
				return err
			}
			return errFound
		},
	}
}

func drawComparison(p *report.Page, c *inspect.Comparison) {
	p.Prose("", c.Verdict)
	p.Risks(c.Findings)
	p.List("Note: ", c.Caveats)
	p.Gap()
	rows := [][]string{{"SOURCE", "STATE", "CONSISTENT", "LAST", "REVISION"}}
	for _, s := range c.Sources {
		if len(s.Parts) > 0 {
			s.State += " in " + text.List(s.Parts, 5)
		}
		rows = append(rows, []string{s.Source, s.State, report.Or(s.ConsistentIndex), report.Or(s.LastIndex), report.Or(s.Revision)})
	}
	if !slices.ContainsFunc(c.Sources, func(s inspect.Standing) bool { return hasRaft(s.Member) }) {
		rows = report.Columns(rows, "SOURCE", "STATE", "REVISION")
	}
	p.Table(rows)
	if c.FirstDivergentIndex != nil || c.FirstDivergentRevision != nil {
		p.Gap()
		p.Linef("The first difference that still shows is at index %s, revision %s.", report.Or(c.FirstDivergentIndex), report.Or(c.FirstDivergentRevision))
	}
	if c.FirstDivergentEntry != nil {
		p.Linef("  %s", *c.FirstDivergentEntry)
	}
	drawDifferences(p, c.Differences)
	p.Findings(c.Findings)
}

func drawDifferences(p *report.Page, differences []inspect.Difference) {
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
		rows = append(rows, report.Row(group[:at], group[at+1:], len(groups[group]), groups[group][0]))
	}
	p.Gap()
	p.Table(rows)
	p.Linef("%s in all; -o json lists each.", text.Count(len(differences), "key"))
}
