package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/report"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// pastFlags are shared by the commands that read a timeline.
type pastFlags struct {
	with  []string
	trust string
}

func (f *pastFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.with, "with", nil, "a backup or another member to draw on (`SOURCE`, repeatable)")
	cmd.Flags().StringVar(&f.trust, "trust", "", "the `SOURCE` to believe where they disagree and nothing proves which is right")
}

func (a *app) past(cmd *cobra.Command, sources []string, f pastFlags, use func(*history.Timeline) error) error {
	if len(sources) == 0 {
		sources = []string{""} // this node's etcd
	}
	return history.Read(cmd.Context(), slices.Concat(sources, f.with), history.Options{Access: a.access, Trust: f.trust}, use)
}

func (a *app) history() *cobra.Command {
	var flags pastFlags
	var secrets, raw bool
	var rev etcd.Revision
	cmd := &cobra.Command{
		Use: "history [SOURCE...] KEY", Short: "List every version of a key that any file still holds", Args: cobra.MinimumNArgs(1),
		Long:    "Draws on the db, the WAL, free pages and any backups given. KEY is a key, or kind/namespace/name for a\nKubernetes object.",
		Example: "  etcd-rescue history /var/lib/etcd pvc/data/data-cc-0\n  etcd-rescue history /var/lib/etcd backup.db /app/config --rev 812 --raw > value",
		RunE: func(cmd *cobra.Command, args []string) error {
			if raw != (rev > 0) {
				return fail.Usagef("--raw and --rev N go together: they write out the version of revision N")
			} else if err := a.checkRaw(raw); err != nil {
				return err
			}
			key := args[len(args)-1]
			return a.past(cmd, args[:len(args)-1], flags, func(t *history.Timeline) error {
				if raw {
					value, err := t.Stored(key, rev)
					if err == nil {
						_, err = a.out.Write(value)
					}
					return err
				}
				h, err := t.History(key, secrets)
				if err != nil {
					return err
				}
				return show(a, h, func(p *report.Page) { drawHistory(p, h) })
			})
		},
	}
	flags.add(cmd)
	secretsFlag(cmd, &secrets)
	cmd.Flags().Int64Var((*int64)(&rev), "rev", 0, "with --raw, the `revision` of the version to write")
	cmd.Flags().BoolVar(&raw, "raw", false, "write only the stored bytes of one version, those of a Secret too")
	return cmd
}

func drawHistory(p *report.Page, h *history.History) {
	state := "exists"
	switch deleted := h.Versions[len(h.Versions)-1].Deleted; {
	case deleted && h.Unsettled:
		state = "was deleted, and the sources cannot show whether it was created again"
	case deleted:
		state = "is deleted"
	case h.Unsettled:
		state = "existed, and the sources cannot show whether it has changed or gone since"
	}
	p.Prose("", fmt.Sprintf("%s %s. The sources hold %s to it.", h.Key, state, text.Count(len(h.Versions), "change")))
	p.List("", h.Notes)
	for _, v := range h.Versions {
		what := "written"
		if v.Deleted {
			what = "deleted"
		} else if v.Created {
			what = "created"
		}
		if v.UID != nil {
			what += ", UID " + *v.UID
		}
		if len(v.FoundIn) > 0 {
			what += ", found in " + text.List(text.Map(v.FoundIn, func(part history.Part) string { return string(part) }), 4) + " (" + strings.Join(v.Sources, ", ") + ")"
		} else if v.Deleted {
			what += "; no file records it, but the key is gone"
		}
		p.Gap()
		if v.Index == nil {
			p.Linef("revision %s: %s", report.Or(v.Revision), what)
		} else {
			p.Linef("revision %s, index %d: %s", report.Or(v.Revision), *v.Index, what)
		}
		if v.First {
			shown, err := v.Text()
			if err != nil {
				shown = "# " + err.Error()
			}
			p.Block("  " + strings.ReplaceAll(strings.TrimSuffix(shown, "\n"), "\n", "\n  "))
		}
		for _, line := range v.Diff {
			p.Linef("  %s", line)
		}
	}
	if h.Undelete != "" {
		p.Gap()
		p.Commands("Next: to bring it back:", []string{h.Undelete})
	}
}
