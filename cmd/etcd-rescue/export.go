package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/repair"
)

func (a *app) export() *cobra.Command {
	var opts repair.ExportOptions
	var to string
	cmd := &cobra.Command{
		Use: "export [SOURCE...] --to FILE", Short: "Write the best state as an ordinary snapshot that etcdutl accepts",
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Access = a.access
			p, err := repair.Export(cmd.Context(), args, to, opts)
			return a.showPlan(p, err, "")
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `file` to write, which must not exist")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	lossFlag(cmd.Flags(), &opts.AcceptDataLoss)
	selectionFlags(cmd, &opts.Selection)
	return cmd
}
