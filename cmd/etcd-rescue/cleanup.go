package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/repair"
)

func (a *app) cleanup() *cobra.Command {
	var opts repair.UndoOptions
	cmd := &cobra.Command{
		Use: "cleanup [PLACE...]", Short: "Remove the kept originals",
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Access = a.access
			p, err := repair.Cleanup(cmd.Context(), placeDirs(args), opts)
			return a.showPlan(p, err, "")
		},
	}
	applyFlag(cmd.Flags(), &opts.Apply)
	lossFlag(cmd.Flags(), &opts.AcceptDataLoss)
	return cmd
}
