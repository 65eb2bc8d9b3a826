package ui

import (
	"fmt"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
)

// Undelete prints what undelete has written, and what it has not.
func Undelete(p *Page, r *undelete.Result) {
	p.Prose("", wrote(r, ""))
	if r.Extract != "" {
		p.Commands("These are only the keys that the sources show as deleted. For those that still exist in them:", []string{r.Extract})
	}
	p.manifests(r)
	p.Commands("Next: read the files, which hold any secrets in the clear, and then:", r.Next)
}

// wrote is the verdict on some files. from says where their contents are from, and may be empty.
func wrote(r *undelete.Result, from string) string {
	verdict := fmt.Sprintf("Wrote %s%s to %s. Nothing has been applied.", prose.Count(len(r.Written), "key"), from, r.Dir)
	if len(r.Failed) > 0 {
		verdict += fmt.Sprintf(" It is incomplete: %s could not be recovered.", prose.Count(len(r.Failed), "key"))
	}
	return verdict
}

func (p *Page) manifests(r *undelete.Result) {
	p.List("", r.Notes)
	printReasons(p, "Not recovered", r.Failed, func(item undelete.Item) []string { return []string{item.Why} })
	printReasons(p, "Check before you apply", r.Written, func(item undelete.Item) []string { return item.Warnings })
	printReasons(p, "Left out", r.LeftOut, func(item undelete.Item) []string { return []string{item.Why} })
	const shown = 30
	if len(r.Written) > 0 {
		p.Gap()
		rows := [][]string{{"FILE", "REVISION", "KEY"}}
		for _, item := range r.Written[:min(len(r.Written), shown)] {
			rows = append(rows, []string{filepath.Base(item.File), Or(item.Revision), item.Key})
		}
		p.Table(rows)
		if len(r.Written) > shown {
			p.Linef("and %d more; -o json lists each.", len(r.Written)-shown)
		}
		p.Gap()
	}
}

// printReasons prints each reason once, with the keys that it is given for.
func printReasons(p *Page, heading string, items []undelete.Item, reasons func(undelete.Item) []string) {
	var order []string
	keys := map[string][]string{}
	for _, item := range items {
		for _, reason := range reasons(item) {
			if keys[reason] == nil {
				order = append(order, reason)
			}
			keys[reason] = append(keys[reason], item.Key)
		}
	}
	if len(order) > 0 {
		p.Gap()
		p.Linef("%s:", heading)
	}
	for _, reason := range order {
		p.Prose("  - ", prose.List(keys[reason], 3)+": "+reason+".")
	}
}
