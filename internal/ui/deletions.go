package ui

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/history"
)

// Deletions prints the first cascades, up to limit unless that is 0, and ends with the ways to reverse the most serious.
func Deletions(p *Page, r *inspect.DeletionReport, limit int) {
	verdict := "No deletion was found."
	if len(r.Cascades) > 0 {
		verdict = fmt.Sprintf("Found %s in %s. The most serious: %s.",
			prose.Count(len(r.Deletions), "deletion"), prose.Count(len(r.Cascades), "cascade"), r.Cascades[0].Summary)
	}
	p.Prose("", verdict+" "+r.Reach)
	p.List("", r.Notes)
	p.endVerdict()
	if len(r.Cascades) == 0 {
		return
	}
	shown := r.Cascades
	if limit > 0 && limit < len(shown) {
		shown = shown[:limit]
	}
	byCascade := map[int][]inspect.Deletion{}
	for _, d := range r.Deletions {
		byCascade[d.Cascade] = append(byCascade[d.Cascade], d)
	}
	for _, c := range shown {
		p.cascade(c, byCascade[c.ID])
	}
	if len(shown) < len(r.Cascades) {
		p.Gap()
		p.Linef("and %d more; --limit 0 shows all, and --prefix or --since narrows them.", len(r.Cascades)-len(shown))
	}
	top := r.Cascades[0]
	if top.Undelete != "" || top.Restore != "" {
		p.Gap()
	}
	if top.Undelete != "" {
		p.Commands("Next: to reverse number 1 and keep all that was written since:", []string{top.Undelete})
	}
	if top.Restore != "" {
		p.Commands("To take the whole cluster back to just before number 1, which drops every later write:", []string{top.Restore})
	}
}

func (p *Page) cascade(c inspect.Cascade, deletions []inspect.Deletion) {
	p.Gap()
	p.Linef("%d. %s", c.ID, c.Summary)
	p.Prose("   Likely cause  ", c.Cause.Words())
	p.List("   Evidence      ", c.Evidence)
	p.Prose("   Revision      ", revisions(c.FirstRevision, c.LastRevision))
	if c.Request != "" {
		p.Prose("   Request       ", fmt.Sprintf("entry %s: %s", Or(c.Index), c.Request))
	}
	p.Prose("   Time          ", describeTime(c.Time))
	p.List("   Deleted       ", keysByCause(deletions, c.Cause))
	var since []string
	if c.StillGone < c.Keys {
		since = append(since, fmt.Sprintf("%d of %s created again", c.Keys-c.StillGone, prose.Count(c.Keys, "key")))
	}
	if c.Unsettled > 0 {
		since = append(since, fmt.Sprintf("%d of %s may exist again; the sources cannot show it", c.Unsettled, prose.Count(c.Keys, "key")))
	}
	p.List("   Since then    ", since)
	if c.Undelete != "" {
		p.Linef("   Reverse       %s", c.Undelete)
	} else if c.StillGone > 0 {
		p.Prose("   Reverse       ", "no source holds a version from before; add an older backup")
	}
}

func revisions(first, last *int64) string {
	switch {
	case last == nil:
		return "not recorded"
	case first != nil && *first != *last:
		return fmt.Sprintf("%d to %d", *first, *last)
	}
	return Or(last)
}

// keysByCause has a line for each cause among a cascade's deletions. The cascade's own cause comes first, and is not repeated.
func keysByCause(deletions []inspect.Deletion, own inspect.Cause) []string {
	var causes []inspect.Cause
	keys := map[inspect.Cause][]string{}
	for _, d := range deletions {
		switch {
		case keys[d.Cause] != nil:
		case d.Cause == own:
			causes = slices.Insert(causes, 0, d.Cause)
		default:
			causes = append(causes, d.Cause)
		}
		keys[d.Cause] = append(keys[d.Cause], d.Key)
	}
	return xslices.Map(causes, func(cause inspect.Cause) string {
		const named = 3
		line := prose.List(keys[cause], named)
		if len(keys[cause]) > named {
			line = prose.List(history.Resources(keys[cause]), 12)
		}
		switch {
		case cause == own:
			return line
		case len(keys[cause]) > 1:
			return line + ", each because " + cause.Words()
		}
		return line + ", because " + cause.Words()
	})
}

func describeTime(t inspect.TimeRange) string {
	estimate := " (an estimate, from nearby objects)"
	if t.FromNames {
		estimate = " (an estimate, from the names of the backups)"
	}
	switch {
	case t.After != nil && t.Before != nil:
		return "between " + when.UTC(*t.After) + " and " + when.UTC(*t.Before) + estimate
	case t.After != nil:
		return "after " + when.UTC(*t.After) + estimate
	case t.Before != nil:
		return "before " + when.UTC(*t.Before) + estimate
	}
	return "unknown: etcd records no time, and no nearby value has one"
}
