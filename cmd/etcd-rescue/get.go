package main

import (
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/view"
)

func (a *app) get() *cobra.Command {
	r := &view.Request{Kind: view.Get}
	cmd := &cobra.Command{
		Use: "get [SOURCE] KEY", Short: "Print values, as etcd would serve them", Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if f, ok := a.out.(*os.File); ok && r.Raw && term.IsTerminal(int(f.Fd())) {
				return fail.Usagef("--raw writes bytes that a terminal may act on; send it to a file or a pipe")
			}
			r.Match.Key = []byte(args[len(args)-1])
			return a.view(cmd, first(args[:len(args)-1]), r)
		},
	}
	cmd.Flags().BoolVar(&r.Match.Prefix, "prefix", false, "every key that starts with KEY")
	cmd.Flags().BoolVar(&r.Raw, "raw", false, "write only the stored bytes")
	cmd.Flags().IntVar(&r.Limit, "limit", 0, "stop after this many keys")
	revisionFlag(cmd, r)
	replayFlag(cmd, r, true)
	return cmd
}
