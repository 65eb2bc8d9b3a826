package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) deletions() *cobra.Command {
	var opts inspect.DeletionsOptions
	var limit int
	cmd := &cobra.Command{
		Use: "deletions [SOURCE...]", Short: "Say what was deleted, when, and why as far as the data shows",
		Long: "Groups deletions into cascades, each with its likely cause and the command that reverses it. etcd does\n" +
			"not record who asked for a deletion, or when, so causes and times are inferred.",
		Example: "  etcd-rescue deletions /var/lib/etcd\n" +
			"  etcd-rescue deletions /var/lib/etcd --since 14:00 --until 14:10\n" +
			"  etcd-rescue deletions /var/lib/etcd backup.db --prefix /registry/persistentvolumeclaims/",
		RunE: func(cmd *cobra.Command, args []string) error {
			if opts.Since < 0 || limit < 0 {
				return errs.Usagef("--since and --limit cannot be negative")
			}
			a.verdictFirst()
			opts.Access = a.access
			r, err := inspect.Deletions(cmd.Context(), args, opts)
			if err != nil {
				return err
			}
			return printResult(a, r, func(p *ui.Page) { ui.Deletions(p, r, limit) })
		},
	}
	timelineFlags(cmd, &opts.With, &opts.Trust)
	cmd.Flags().StringVar(&opts.Prefix, "prefix", "", "only keys that start with this")
	rangeFlags(cmd, &opts.Since, &opts.Until, &opts.SinceTime, &opts.UntilTime)
	cmd.Flags().IntVar(&limit, "limit", 10, "how many cascades the text shows; 0 shows all")
	return cmd
}

func rangeFlags(cmd *cobra.Command, since, until *int64, sinceTime, untilTime *time.Time) {
	boundFlag(cmd, since, sinceTime, "since", "only deletions at or after this revision or time: "+when.Forms)
	boundFlag(cmd, until, untilTime, "until", "only deletions at or before this revision or time")
}
