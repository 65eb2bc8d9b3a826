package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/report"
	"github.com/etcdrescue/etcd-rescue/internal/text"
	"github.com/etcdrescue/etcd-rescue/internal/undelete"
)

func (a *app) undelete() *cobra.Command {
	var flags pastFlags
	var r undelete.Request
	cmd := &cobra.Command{
		Use: "undelete [SOURCE...] (--namespace NS | --key KEY | --prefix P) --to DIR", Short: "Write deleted objects as manifests that kubectl can apply",
		Long:    "Writes the last good version of each deleted object, and plain keys as input for etcdctl txn. It changes\nno source and no cluster. The files hold Secrets in the clear, and have mode 0600. Exits 1 if something\nthat was asked for has no manifest.",
		Example: "  etcd-rescue undelete /var/lib/etcd --namespace shop --to undeleted\n  kubectl apply -f undeleted",
		RunE: func(cmd *cobra.Command, args []string) error {
			given := 0
			for _, set := range []bool{r.Namespace != "", len(r.Keys) > 0, cmd.Flags().Changed("prefix")} {
				if set {
					given++
				}
			}
			switch {
			case given != 1:
				return fail.Usagef("give one of --namespace, --key and --prefix").Try(text.Rescue(append([]string{"deletions"}, args...)...))
			case r.Dir == "":
				return fail.Usagef("--to takes the name of a folder")
			case r.Since < 0 || r.Until < 0 || r.Until != 0 && r.Until < r.Since:
				return fail.Usagef("--since and --until take revisions, the earlier one first")
			}
			if err := undelete.CheckDir(r.Dir); err != nil {
				return err
			}
			return a.past(cmd, args, flags, func(t *history.Timeline) error {
				result, err := undelete.Run(t, r)
				if err != nil {
					return err
				}
				if err := show(a, result, func(p *report.Page) { drawUndelete(p, result) }); err != nil || len(result.Failed) == 0 {
					return err
				}
				return fail.New("%s could not be written as a manifest, such as %s: %s", text.Count(len(result.Failed), "key"), result.Failed[0].Key, result.Failed[0].Why)
			})
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVarP(&r.Namespace, "namespace", "n", "", "a namespace, with what was deleted from it")
	cmd.Flags().StringArrayVar(&r.Keys, "key", nil, "a `key` or kind/namespace/name, with what it owned (repeatable)")
	cmd.Flags().StringVar(&r.Prefix, "prefix", "", "every deleted key that starts with this")
	sinceFlag(cmd, &r.Since)
	cmd.Flags().Int64Var((*int64)(&r.Until), "until", 0, "only deletions at or before this `revision`")
	cmd.Flags().StringVar(&r.Dir, "to", "", "the `folder` to write, which must be new or empty")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}

func drawUndelete(p *report.Page, r *undelete.Result) {
	verdict := fmt.Sprintf("Wrote %s to %s. Nothing has been applied.", text.Count(len(r.Written), "key"), r.Dir)
	if len(r.Failed) > 0 {
		verdict += fmt.Sprintf(" It is incomplete: %s could not be recovered.", text.Count(len(r.Failed), "key"))
	}
	p.Prose("", verdict)
	p.List("", r.Notes)
	drawReasons(p, "Not recovered", r.Failed, func(item undelete.Item) []string { return []string{item.Why} })
	drawReasons(p, "Check before you apply", r.Written, func(item undelete.Item) []string { return item.Warnings })
	drawReasons(p, "Left out", r.LeftOut, func(item undelete.Item) []string { return []string{item.Why} })
	const shown = 30
	if len(r.Written) > 0 {
		p.Gap()
		rows := [][]string{{"FILE", "REVISION", "KEY"}}
		for _, item := range r.Written[:min(len(r.Written), shown)] {
			rows = append(rows, []string{filepath.Base(item.File), report.Or(item.Revision), item.Key})
		}
		if p.Table(rows); len(r.Written) > shown {
			p.Linef("and %d more; -o json lists each.", len(r.Written)-shown)
		}
		p.Gap()
	}
	p.Commands("Next: read the files, which hold any secrets in the clear, and then:", r.Next)
}

// drawReasons prints each reason once, with the keys that it is given for.
func drawReasons(p *report.Page, heading string, items []undelete.Item, reasons func(undelete.Item) []string) {
	var order []string
	keys := map[string][]string{}
	for _, item := range items {
		for _, reason := range reasons(item) {
			if keys[reason] = append(keys[reason], item.Key); len(keys[reason]) == 1 {
				order = append(order, reason)
			}
		}
	}
	if len(order) > 0 {
		p.Gap()
		p.Linef("%s:", heading)
	}
	for _, reason := range order {
		p.Prose("  - ", text.List(keys[reason], 3)+": "+reason+".")
	}
}
