package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

// prometheusFormat is a format, and marks the commands that take it.
const prometheusFormat = "prometheus"

func (a *app) backups() *cobra.Command {
	var opts inspect.BackupsOptions
	var html htmlFile
	cmd := &cobra.Command{
		Use: "backups [SOURCE...]", Short: "Check a folder or a bucket of backups, and say which to use",
		Long: "Gives each backup's time, revision, keys, size and health, and the spans of time that can be restored\n" +
			"exactly. Members among the sources say which cluster is meant, and their logs widen those spans.\n" +
			"-o prometheus writes metrics. Exits 3 if it finds a warning or an error.",
		Example: "  etcd-rescue backups /var/backups/etcd /var/lib/etcd\n" +
			"  etcd-rescue backups s3://backups/etcd --max-age 2h --min-keys 500 -o prometheus",
		Annotations: map[string]string{prometheusFormat: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			a.verdictFirst()
			opts.Access = a.access
			if err := html.check(); err != nil {
				return err
			}
			r, err := inspect.Backups(cmd.Context(), args, opts)
			if err != nil {
				return err
			}
			if err := html.write(r.WriteHTML); err != nil {
				return err
			}
			if a.format == prometheusFormat {
				err = r.WritePrometheus(a.out)
			} else {
				err = printResult(a, r, func(p *ui.Page) { ui.Backups(p, r) })
			}
			if err != nil || r.Healthy() {
				return err
			}
			return errFound
		},
	}
	cmd.Flags().Var(durationValue{&opts.MaxAge}, "max-age", "find an error if the backup to use is older than this, such as 90m or 2d")
	cmd.Flags().IntVar(&opts.MinKeys, "min-keys", 0, "find an error if the backup to use has fewer keys")
	html.flag(cmd)
	return cmd
}
