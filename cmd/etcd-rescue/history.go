package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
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
	return history.Read(cmd.Context(), slices.Concat(sources, f.with), history.Options{Access: session.Options(a.access), Trust: f.trust}, use)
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
				return errs.Usagef("--raw and --rev N go together: they write out the version of revision N")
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
				return printResult(a, h, func(p *ui.Page) { ui.History(p, h) })
			})
		},
	}
	flags.add(cmd)
	secretsFlag(cmd, &secrets)
	cmd.Flags().Int64Var((*int64)(&rev), "rev", 0, "with --raw, the `revision` of the version to write")
	cmd.Flags().BoolVar(&raw, "raw", false, "write only the stored bytes of one version, those of a Secret too")
	return cmd
}
