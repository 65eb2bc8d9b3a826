package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/repair"
)

func (a *app) undo() *cobra.Command {
	var opts repair.UndoOptions
	cmd := &cobra.Command{
		Use: "undo [PLACE...]", Short: "Put back what the last repair or restore replaced",
		Long: "Puts the original files back byte for byte. If etcd has run since, that loses what it acknowledged,\n" +
			"and every member of the cluster must be undone together.",
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Access = a.access
			p, err := repair.Undo(cmd.Context(), placeDirs(args), opts)
			return a.showPlan(p, err, "")
		},
	}
	applyFlag(cmd.Flags(), &opts.Apply)
	lossFlag(cmd.Flags(), &opts.AcceptDataLoss)
	cmd.Flags().BoolVar(&opts.ManageServices, "manage-services", false, "stop the services first, and start them afterwards where the originals can run")
	waitFlag(cmd.Flags(), &opts.Wait)
	cmd.Flags().StringVar(&opts.Job, "job", "", "the `ID` of the job to undo (default: the last)")
	return cmd
}
