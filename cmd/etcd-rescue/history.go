package main

import (
	"github.com/etcdrescue/etcd-rescue/inspect"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// timelineFlags are shared by the commands that read the past.
func timelineFlags(cmd *cobra.Command, with *[]string, trust *string) {
	cmd.Flags().StringArrayVar(with, "with", nil, "a backup or another member to draw on (`SOURCE`, repeatable)")
	cmd.Flags().StringVar(trust, "trust", "", "the `SOURCE` to believe where they disagree and nothing proves which is right")
}

func (a *app) history() *cobra.Command {
	var opts inspect.HistoryOptions
	var raw bool
	var rev int64
	cmd := &cobra.Command{
		Use: "history [SOURCE...] KEY", Short: "List every version of a key that any file still holds", Args: cobra.MinimumNArgs(1),
		Long: "Draws on the db, the WAL, free pages and any backups given. KEY is a key, or kind/namespace/name for a\n" +
			"Kubernetes object.",
		Example: "  etcd-rescue history /var/lib/etcd pvc/data/data-cc-0\n" +
			"  etcd-rescue history /var/lib/etcd backup.db /app/config --rev 812 --raw > value",
		RunE: func(cmd *cobra.Command, args []string) error {
			if raw != (rev > 0) {
				return errs.Usagef("--raw and --rev N go together: they write out the version of revision N")
			} else if err := a.checkRaw(raw); err != nil {
				return err
			}
			opts.Access = a.access
			sources, key := args[:len(args)-1], args[len(args)-1]
			if raw {
				value, err := inspect.StoredValue(cmd.Context(), sources, key, rev, opts)
				if err == nil {
					_, err = a.out.Write(value)
				}
				return err
			}
			a.verdictFirst()
			h, err := inspect.History(cmd.Context(), sources, key, opts)
			if err != nil {
				return err
			}
			return printResult(a, h, func(p *ui.Page) { ui.History(p, h) })
		},
	}
	timelineFlags(cmd, &opts.With, &opts.Trust)
	secretsFlag(cmd, &opts.ShowSecrets)
	cmd.Flags().Int64Var(&rev, "rev", 0, "with --raw, the `revision` of the version to write")
	cmd.Flags().BoolVar(&raw, "raw", false, "write only the stored bytes of one version, those of a Secret too")
	return cmd
}
