package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/carve"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

func (a *app) carve() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "carve IMAGE --to DIR",
		Short: "Find WAL records and db pages on a raw image or device, and write them as sources",
		Long: "For a data dir that was deleted, or a filesystem that cannot be mounted. IMAGE is a block device or a raw copy\n" +
			"of one, and is only read. DIR must be on another disk. What is found is always salvage, so a result that is\n" +
			"made from it needs --accept-data-loss. Exits 1 if nothing is found.",
		Example: "  umount /var/lib/etcd\n  etcd-rescue carve /dev/sdb1 --to /mnt/spare/carved",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if to == "" {
				return errs.Usagef("--to takes the name of a folder")
			}
			result, err := carve.Run(cmd.Context(), args[0], to, scratch.Dir(a.access.ScratchDir))
			if err != nil {
				return err
			}
			return printResult(a, result, func(p *ui.Page) { ui.Carve(p, result) })
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `folder` to write, which must be new or empty")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}
