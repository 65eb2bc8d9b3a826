package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/drill"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) drill() *cobra.Command {
	var keep string
	cmd := &cobra.Command{
		Use: "drill", Short: "Start a real three-member cluster on loopback, break it, rescue it, and check every key", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			story := a.out
			if a.json() {
				story = cmd.ErrOrStderr()
			}
			result, err := drill.Run(cmd.Context(), drill.Options{
				Keep: keep, Scratch: scratch.Dir(a.access.ScratchDir), Out: story,
				Tool: func(args ...string) int { return run(cmd.Context(), args, story, cmd.ErrOrStderr()) },
			})
			if err != nil {
				return err
			}
			return printResult(a, result, func(*ui.Page) {})
		},
	}
	cmd.Flags().StringVar(&keep, "keep", "", "leave the broken data dirs in this new `folder`, to practise on")
	return cmd
}
