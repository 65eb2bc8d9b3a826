package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/report"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

func (a *app) deletions() *cobra.Command {
	var flags pastFlags
	var prefix string
	var since etcd.Revision
	var limit int
	cmd := &cobra.Command{
		Use: "deletions [SOURCE...]", Short: "Say what was deleted, when, and why as far as the data shows",
		Long:    "Groups deletions into cascades, each with its likely cause and the command that reverses it. etcd does\nnot record who asked for a deletion, or when, so causes and times are inferred.",
		Example: "  etcd-rescue deletions /var/lib/etcd\n  etcd-rescue deletions /var/lib/etcd backup.db --prefix /registry/persistentvolumeclaims/",
		RunE: func(cmd *cobra.Command, args []string) error {
			if since < 0 || limit < 0 {
				return fail.Usagef("--since and --limit cannot be negative")
			}
			return a.past(cmd, args, flags, func(t *history.Timeline) error {
				r, err := t.Deletions(prefix, since)
				if err != nil {
					return err
				}
				return show(a, r, func(p *report.Page) { drawDeletions(p, r, limit) })
			})
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&prefix, "prefix", "", "only keys that start with this")
	sinceFlag(cmd, &since)
	cmd.Flags().IntVar(&limit, "limit", 10, "how many cascades the text shows; 0 shows all")
	return cmd
}

func sinceFlag(cmd *cobra.Command, since *etcd.Revision) {
	cmd.Flags().Int64Var((*int64)(since), "since", 0, "only deletions at or after this `revision`")
}

func drawDeletions(p *report.Page, r *history.Deletions, limit int) {
	if len(r.Cascades) == 0 {
		p.Prose("", "No deletion was found. "+r.Reach)
		p.List("", r.Notes)
		return
	}
	p.Prose("", fmt.Sprintf("Found %s in %s. The gravest: %s. %s", text.Count(len(r.Deletions), "deletion"), text.Count(len(r.Cascades), "cascade"), r.Cascades[0].Summary, r.Reach))
	p.List("", r.Notes)
	shown := r.Cascades
	if limit > 0 && limit < len(shown) {
		shown = shown[:limit]
	}
	for _, c := range shown {
		drawCascade(p, c)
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

func drawCascade(p *report.Page, c *history.Cascade) {
	p.Gap()
	p.Linef("%d. %s", c.ID, c.Summary)
	p.Prose("   Likely cause  ", string(c.Cause))
	p.List("   Evidence      ", c.Evidence)
	where := "not recorded"
	if c.FirstRevision != nil && c.LastRevision != nil && *c.FirstRevision != *c.LastRevision {
		where = fmt.Sprintf("%d to %d", *c.FirstRevision, *c.LastRevision)
	} else if c.LastRevision != nil {
		where = report.Or(c.LastRevision)
	}
	p.Prose("   Revision      ", where)
	if c.Request != "" {
		p.Prose("   Request       ", fmt.Sprintf("entry %s: %s", report.Or(c.Index), c.Request))
	}
	p.Prose("   Time          ", c.Time.String())
	var causes []history.Cause
	keys := map[history.Cause][]string{}
	for _, d := range c.Deletions {
		if keys[d.Cause] = append(keys[d.Cause], d.Key); !slices.Contains(causes, d.Cause) {
			causes = append(causes, d.Cause)
		}
	}
	p.List("   Went          ", text.Map(causes, func(cause history.Cause) string {
		if len(keys[cause]) <= 3 {
			return fmt.Sprintf("%s: %s", cause, text.List(keys[cause], 3))
		}
		return fmt.Sprintf("%s: %s", cause, text.List(history.Resources(keys[cause]), 12))
	}))
	var since []string
	if c.StillGone < c.Keys {
		since = append(since, fmt.Sprintf("%d of %s created again", c.Keys-c.StillGone, text.Count(c.Keys, "key")))
	}
	if c.Unsettled > 0 {
		since = append(since, fmt.Sprintf("%d of %s may exist again; the sources cannot show it", c.Unsettled, text.Count(c.Keys, "key")))
	}
	p.List("   Since then    ", since)
	if c.Undelete != "" {
		p.Linef("   Reverse       %s", c.Undelete)
	} else if c.StillGone > 0 {
		p.Prose("   Reverse       ", "no source holds a version from before; add an older backup")
	}
}
