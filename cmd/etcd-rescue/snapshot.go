package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/ui/show"
	"github.com/etcdrescue/etcd-rescue/restore"
)

func (a *app) snapshot() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshot", Short: "Stand in for etcdutl's snapshot restore and status", Args: cobra.NoArgs,
		Long: "Stands in for etcdutl's and etcdctl's snapshot restore and status. Their global flags, such as\n" +
			"--timeout, --endpoints and --cacert, are accepted and ignored, since no server is called.",
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	status := a.viewCommand("status FILE", "Print a snapshot's hash, revision, keys and size, and check its checksum",
		&show.Request{Kind: show.Status})
	status.Args, status.Annotations = cobra.ExactArgs(1), map[string]string{etcdutlFormats: "yes"}
	ignoreGlobalFlags(cmd.PersistentFlags())
	cmd.AddCommand(a.snapshotRestore(), status)
	return cmd
}

// ignoreGlobalFlags accepts those of etcdutl and etcdctl, which runbooks give to every command alike.
func ignoreGlobalFlags(flags *pflag.FlagSet) {
	ignored := pflag.NewFlagSet("", pflag.ContinueOnError)
	for name := range strings.FieldsSeq("timeout command-timeout dial-timeout keepalive-time keepalive-timeout") {
		ignored.Duration(name, 0, "")
	}
	for name := range strings.FieldsSeq("endpoints cacert cert key user password auth-jwt-token discovery-srv-name max-request-bytes max-recv-bytes") {
		ignored.String(name, "", "")
	}
	for name := range strings.FieldsSeq("debug hex insecure-discovery insecure-skip-tls-verify insecure-transport") {
		ignored.Bool(name, false, "")
	}
	ignored.StringP("discovery-srv", "d", "", "")
	ignored.VisitAll(func(f *pflag.Flag) {
		f.Hidden, f.Usage = true, "accepted for etcdutl's or etcdctl's sake, and not needed"
	})
	flags.AddFlagSet(ignored)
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
