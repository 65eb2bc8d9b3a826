package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/session"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) undelete() *cobra.Command {
	var opts history.Options
	var r undelete.Request
	cmd := &cobra.Command{
		Use:   "undelete [SOURCE...] (--namespace NS | --key KEY | --prefix P) --to DIR",
		Short: "Write deleted objects as manifests that kubectl can apply",
		Long: "Writes the last good version of each deleted object, and plain keys as input for etcdctl txn. It changes\n" +
			"no source and no cluster. The files hold Secrets in the clear, and have mode 0600. Exits 1 if something\n" +
			"that was asked for has no manifest. For a backup from before the deletion, use extract.",
		Example: "  etcd-rescue undelete /var/lib/etcd --namespace shop --to undeleted\n  kubectl apply -f undeleted",
		RunE: func(cmd *cobra.Command, args []string) error {
			if countTrue(r.Namespace != "", len(r.Keys) > 0, cmd.Flags().Changed("prefix")) != 1 {
				return errs.Usagef("give one of --namespace, --key and --prefix").
					Try(shell.Rescue(append([]string{"deletions"}, args...)...))
			}
			if err := r.Validate(); err != nil {
				return err
			}
			if err := undelete.CheckDir(r.Dir); err != nil {
				return err
			}
			opts.Access, opts.Attempts, opts.Range = session.Options(a.access), true, r.Range
			if !cmd.Flags().Changed("prefix") { // a key under a prefix may have gone at any time
				opts.Lacks = r.Unserved
			}
			return history.Read(cmd.Context(), args, opts, func(t *history.Timeline) error {
				result, err := undelete.Run(t, r, a.remote())
				if err != nil {
					return err
				}
				if err := printResult(a, result, func(p *ui.Page) { ui.Undelete(p, result) }); err != nil {
					return err
				}
				return result.Err()
			})
		},
	}
	timelineFlags(cmd, &opts.With, &opts.Trust)
	cmd.Flags().StringVarP(&r.Namespace, "namespace", "n", "", "a namespace, with what was deleted from it")
	cmd.Flags().StringArrayVar(&r.Keys, "key", nil, "a `key` or kind/namespace/name, with what it owned (repeatable)")
	cmd.Flags().StringVar(&r.Prefix, "prefix", "", "every deleted key that starts with this")
	rangeFlags(cmd, (*int64)(&r.Since), (*int64)(&r.Until), &r.SinceTime, &r.UntilTime)
	manifestFlags(cmd, &r.Output)
	return cmd
}

func manifestFlags(cmd *cobra.Command, out *undelete.Output) {
	cmd.Flags().StringVar(&out.Dir, "to", "", "the `folder` to write, which must be new or empty")
	cmd.Flags().BoolVar(&out.KeepClusterIP, "keep-cluster-ip", false, "have each Service ask for the cluster IP that it had")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
}

// countTrue counts the flags that were given.
func countTrue(given ...bool) (n int) {
	for _, set := range given {
		if set {
			n++
		}
	}
	return n
}
