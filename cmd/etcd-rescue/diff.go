package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) diff() *cobra.Command {
	var from, to inspect.DiffSide
	var opts inspect.DiffOptions
	var limit int
	cmd := &cobra.Command{
		Use:   "diff [SOURCE] [SOURCE] [--from-revision N | --from-time TIME] [--to-revision N | --to-time TIME]",
		Short: "Say what changed between two states, by object and field",
		Args:  cobra.MaximumNArgs(2),
		Long: "Compares the live keys of two sources, or of one source at two points. The sources need not be of one\n" +
			"cluster. Heartbeats are only counted, and the data of Secrets is hidden. It changes nothing, and exits 0\n" +
			"whether or not the states differ.",
		Example: "  etcd-rescue diff last-night.db /var/lib/etcd\n" +
			"  etcd-rescue diff /var/lib/etcd --from-time 14:00 --to-time 14:10 --namespace shop",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch diff := shell.Rescue("diff").With(args...); {
			case limit < 0:
				return errs.Usagef("--limit cannot be negative")
			case len(args) < 2 && from == inspect.DiffSide{}:
				return errs.Usagef("diff needs two states: give a second source, or --from-revision or --from-time").Because("For example:",
					diff.With("--from-time", "30m ago").String(), diff.With("--from-revision", "4700", "--to-revision", "4800").String(),
					"etcd-rescue diff last-night.db /var/lib/etcd")
			}
			from.Source, to.Source = first(args), first(args[max(len(args)-1, 0):])
			a.verdictFirst()
			opts.Access = a.access
			r, err := inspect.Diff(cmd.Context(), from, to, opts)
			if err != nil {
				return err
			}
			return printListing(a, r, "changes", &r.Changes, func(p *ui.Page) { ui.Diff(p, r, limit) })
		},
	}
	flags := cmd.Flags()
	flags.Var(positive[int64]{&from.Revision}, "from-revision", "take the first state at this `revision`")
	timeFlag(cmd, &from.Time, "from-time", "take the first state at this `time`")
	flags.Var(positive[int64]{&to.Revision}, "to-revision", "take the second state at this `revision`")
	timeFlag(cmd, &to.Time, "to-time", "take the second state at this `time`")
	flags.StringArrayVar(&opts.With, "with", nil, "a backup or another member that helps to reach a revision or a time (`SOURCE`, repeatable)")
	scopeFlags(flags, &opts.Namespaces, &opts.Kinds, &opts.Prefix)
	flags.BoolVar(&opts.ShowHeartbeats, "show-heartbeats", false, "also list Events, renewals of Leases and the like")
	secretsFlag(cmd, &opts.ShowSecrets)
	damagedFlag(flags, &opts.SkipHashCheck)
	flags.IntVar(&limit, "limit", 20, "how many keys of each sort, and lines of each key, the text shows; 0 shows all")
	return cmd
}
