package ui

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/history"
)

func Deletions(p *Page, r *history.Deletions, limit int) {
	if len(r.Cascades) == 0 {
		p.Prose("", "No deletion was found. "+r.Reach)
		p.List("", r.Notes)
		return
	}
	p.Prose("", fmt.Sprintf("Found %s in %s. The most serious: %s. %s", prose.Count(len(r.Deletions), "deletion"), prose.Count(len(r.Cascades), "cascade"), r.Cascades[0].Summary, r.Reach))
	p.List("", r.Notes)
	shown := r.Cascades
	if limit > 0 && limit < len(shown) {
		shown = shown[:limit]
	}
	for _, c := range shown {
		printCascade(p, c)
	}
	if len(shown) < len(r.Cascades) {
		p.Gap()
		p.Linef("and %d more; --limit 0 shows all, and --prefix or --since narrows them.", len(r.Cascades)-len(shown))
	}
	if top := r.Cascades[0]; top.Undelete != "" || top.Restore != "" {
		p.Gap()
		if top.Undelete != "" {
			p.Commands("Next: to reverse 1 and keep all that was written since:", []string{top.Undelete})
		}
		if top.Restore != "" {
			p.Commands("To take the whole cluster back to just before 1, which drops every later write:", []string{top.Restore})
		}
	}
}

func printCascade(p *Page, c *history.Cascade) {
	p.Gap()
	p.Linef("%d. %s", c.ID, c.Summary)
	p.Prose("   Likely cause  ", c.Cause.Words())
	p.List("   Evidence      ", c.Evidence)
	where := "not recorded"
	if c.FirstRevision != nil && c.LastRevision != nil && *c.FirstRevision != *c.LastRevision {
		where = fmt.Sprintf("%d to %d", *c.FirstRevision, *c.LastRevision)
	} else if c.LastRevision != nil {
		where = Or(c.LastRevision)
	}
	p.Prose("   Revision      ", where)
	if c.Request != "" {
		p.Prose("   Request       ", fmt.Sprintf("entry %s: %s", Or(c.Index), c.Request))
	}
	p.Prose("   Time          ", c.Time.String())
	var causes []history.Cause
	keys := map[history.Cause][]string{}
	for _, d := range c.Deletions {
		if keys[d.Cause] = append(keys[d.Cause], d.Key); !slices.Contains(causes, d.Cause) {
			causes = append(causes, d.Cause)
		}
	}
	p.List("   Deleted       ", xslices.Map(causes, func(cause history.Cause) string {
		if len(keys[cause]) <= 3 {
			return fmt.Sprintf("%s (%s)", prose.List(keys[cause], 3), cause.Words())
		}
		return fmt.Sprintf("%s (%s)", prose.List(history.Resources(keys[cause]), 12), cause.Words())
	}))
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
