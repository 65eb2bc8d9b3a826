package main

import (
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/ui/show"
)

func (a *app) get() *cobra.Command {
	r := &show.Request{Kind: show.Get}
	cmd := &cobra.Command{
		Use: "get [SOURCE] KEY", Short: "Print values, with Kubernetes objects decoded", Args: cobra.RangeArgs(1, 2),
		Long: "Prints what etcd would serve. KEY is a key, or kind/namespace/name for a Kubernetes object.",
		Example: "  etcd-rescue get /var/lib/etcd deployment/shop/web\n" +
			"  etcd-rescue get backup.db /registry/secrets/shop/ --prefix --encryption-config enc.yaml --show-secrets",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.checkRaw(r.Raw); err != nil {
				return err
			}
			if !r.AtTime.IsZero() && (cmd.Flags().Changed("rev") || !r.Replay) {
				return errs.Usagef("--at-time goes with neither --rev nor --replay=false")
			}
			r.Match.Key = []byte(args[len(args)-1])
			return a.view(cmd, first(args[:len(args)-1]), r)
		},
	}
	cmd.Flags().BoolVar(&r.Match.Prefix, "prefix", false, "every key that starts with KEY")
	cmd.Flags().BoolVar(&r.Raw, "raw", false, "write only the stored bytes, those of Secrets too")
	secretsFlag(cmd, &r.Secrets)
	cmd.Flags().IntVar(&r.Limit, "limit", 0, "stop after this many keys")
	revisionFlag(cmd, r)
	timeFlag(cmd, &r.AtTime, "at-time", "the `time` to read at: "+when.Forms)
	replayFlag(cmd, r, true)
	return cmd
}

func (a *app) checkRaw(raw bool) error {
	if f, ok := a.out.(*os.File); ok && raw && term.IsTerminal(int(f.Fd())) {
		return errs.Usagef("--raw writes bytes that a terminal may act on; send it to a file or a pipe")
	}
	return nil
}

func secretsFlag(cmd *cobra.Command, secrets *bool) {
	cmd.Flags().BoolVar(secrets, "show-secrets", false, "print the data of Kubernetes Secrets")
}
