package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/ui/show"
	"github.com/etcdrescue/etcd-rescue/restore"
)

func (a *app) snapshot() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshot", Short: "Stand in for etcdutl's snapshot restore and status", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	status := a.viewCommand("status FILE", "Print a snapshot's hash, revision, keys and size, and check its checksum",
		&show.Request{Kind: show.Status})
	status.Args, status.Annotations = cobra.ExactArgs(1), map[string]string{etcdutlFormats: "yes"}
	cmd.AddCommand(a.snapshotRestore(), status)
	return cmd
}

func (a *app) snapshotRestore() *cobra.Command {
	var opts restore.SnapshotOptions
	var e etcdutlFlags
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Restore one member into an empty data dir, at once, with etcdutl's flags and defaults",
		Args: cobra.ExactArgs(1), Annotations: map[string]string{etcdutlFormats: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			amount, err := e.amount(cmd.Flags())
			if err != nil {
				return err
			}
			if amount == nil || *amount > 0 && !e.markCompacted {
				return errs.Usagef("--bump-revision takes a number here, and needs --mark-compacted")
			}
			opts.Access, opts.Name, opts.DataDir, opts.BumpRevision = a.access, e.name, e.dataDir, *amount
			p, err := restore.Snapshot(cmd.Context(), args[0], opts)
			return a.showPlan(p, err, "")
		},
	}
	e.add(cmd.Flags(), &opts.InitialCluster, &opts.Token, &opts.PeerURLs, "0")
	cmd.Flags().BoolVar(&opts.SkipHashCheck, "skip-hash-check", false, "accept a snapshot whose checksum is absent or wrong")
	cmd.Flags().Uint64("initial-memory-map-size", 0, "accepted for etcdutl's sake, and not needed")
	return cmd
}
