package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) compare() *cobra.Command {
	return &cobra.Command{
		Use:   "compare SOURCE SOURCE...",
		Short: "Say who is furthest ahead, who diverged, where, and in which keys",
		Args:  cobra.MinimumNArgs(1),
		Long: "Brings members and backups to one index by replaying the log, and compares their keys, leases, auth\n" +
			"and logs. Changes nothing. One bundle of several members will do.\nExits 3 if it finds a warning or an error.",
		Example: "  etcd-rescue compare /var/lib/etcd ssh://cp2/var/lib/etcd ssh://cp3/var/lib/etcd backup.db",
		RunE: func(cmd *cobra.Command, args []string) error {
			a.verdictFirst()
			c, err := inspect.Compare(cmd.Context(), args, a.access)
			if err != nil {
				return err
			}
			err = printListing(a, c, "differences", &c.Differences, func(p *ui.Page) { ui.Comparison(p, c) })
			if err != nil || c.Healthy() {
				return err
			}
			return errFound
		},
	}
}
