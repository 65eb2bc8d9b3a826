package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/repair"
)

func (a *app) repair() *cobra.Command {
	var opts repair.Options
	cmd := &cobra.Command{
		Use: "repair [SOURCE]", Short: "Mend one member, or kine's database, in place", Args: cobra.MaximumNArgs(1),
		Long: "Checks the db against the log, rebuilds what is wrong, and swaps the result in. The original files\n" +
			"are kept for undo. One member of a larger cluster is never made to forget an entry or a vote.",
		Example: "  etcd-rescue repair /var/lib/etcd\n" +
			"  etcd-rescue repair /var/lib/etcd --with backup.db --apply\n" +
			"  etcd-rescue repair /var/lib/rancher/k3s/server/db/state.db --with old-state.db",
		RunE: func(cmd *cobra.Command, args []string) error {
			if !opts.Apply {
				a.verdictFirst()
			}
			opts.Access = a.access
			p, err := repair.Member(cmd.Context(), first(args), opts)
			return a.showPlan(p, err, opts.SavePlan)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.With, "with", nil, "a backup or peer to draw on (`source`, repeatable)")
	flags.StringArrayVar(&opts.PutBack, "put-back", nil,
		"bring this `key` back into kine's database from --with, though it may have been deleted (repeatable)")
	swapFlags(flags, &opts.Consent, &opts.KeepOriginalsIn, &opts.SavePlan)
	flags.BoolVar(&opts.ManageServices, "manage-services", false, "stop the member first, if its cluster can spare it, and start it afterwards")
	waitFlag(flags, &opts.Wait)
	sourceFlags(flags, &opts.Trust, &opts.SkipHashCheck)
	versionFlag(flags, &opts.EtcdVersion)
	ownerFlag(flags, &opts.Owner)
	quotaFlag(flags, &opts.QuotaBackendBytes)
	return cmd
}
