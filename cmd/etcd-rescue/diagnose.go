package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) diagnose() *cobra.Command {
	var opts inspect.Options
	var html htmlFile
	cmd := &cobra.Command{
		Use: "diagnose [SOURCE...]", Short: "Say whether etcd will start, what is wrong, and what to do next",
		Long: "Reads every page of the db and every record of the WAL, and changes nothing. Several members are\n" +
			"judged together, one that runs is asked how it is, and backups are verified.\nExits 3 if it finds a warning or an error.",
		Example: "  etcd-rescue diagnose\n" +
			"  etcd-rescue diagnose /var/lib/etcd ssh://cp2/var/lib/etcd ssh://cp3/var/lib/etcd\n  etcd-rescue diagnose backup.db.gz",
		RunE: func(cmd *cobra.Command, args []string) error {
			a.verdictFirst()
			opts.Access = a.access
			opts.User, opts.Password = etcdctlLogin()
			opts.ListBackups = html != ""
			if err := html.check(); err != nil {
				return err
			}
			r, err := inspect.Diagnose(cmd.Context(), args, opts)
			if err != nil {
				return err
			}
			if err := html.write(r.WriteHTML); err != nil {
				return err
			}
			if err := printResult(a, r, func(p *ui.Page) { ui.Diagnosis(p, r) }); err != nil || r.Healthy() {
				return err
			}
			return errFound
		},
	}
	versionFlag(cmd.Flags(), &opts.EtcdVersion)
	quotaFlag(cmd.Flags(), &opts.QuotaBackendBytes)
	cmd.Flags().BoolVar(&opts.Deep, "deep", false, "also check every row of the db against the log")
	cmd.Flags().StringVar(&opts.LogFile, "log", "", "an etcd log `file`, whose fatal line is tied to a finding")
	cmd.Flags().DurationVar(&opts.Wait, "wait", 0, "first wait this long for members that are starting or stopping")
	html.flag(cmd)
	cmd.Flags().StringVar(&opts.TokenFile, "token-file", "", "a `file` with the k3s or rke2 token to check (default: the server's own)")
	return cmd
}
