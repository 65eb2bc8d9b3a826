package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/restore"
)

func (a *app) apply() *cobra.Command {
	var opts restore.ApplyOptions
	cmd := &cobra.Command{
		Use: "apply PLAN [NAME[=PLACE]...]", Short: "Carry out a plan saved with --save-plan", Args: cobra.MinimumNArgs(1),
		Long: `Acts at once, and refuses if any input has changed since the plan was made.
With member names, it restores only those, on this host, from the snapshot that was saved beside
the plan. That serves hosts that cannot be reached from one place.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Access = a.access
			for _, arg := range args[1:] {
				name, dir, _ := strings.Cut(arg, "=")
				opts.Places = append(opts.Places, restore.Place{Name: name, Dir: dir})
			}
			p, err := restore.Apply(cmd.Context(), args[0], opts)
			return a.showPlan(p, err, "")
		},
	}
	lossFlag(cmd.Flags(), &opts.AcceptDataLoss)
	waitFlags(cmd.Flags(), &opts.OldMembersStopped, &opts.Wait)
	cmd.Flags().Bool("apply", true, "") // people add it out of habit
	cobra.CheckErr(cmd.Flags().MarkHidden("apply"))
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if apply, _ := cmd.Flags().GetBool("apply"); !apply {
			return errs.Usagef("apply always acts; to review a plan, read its file")
		}
		return nil
	}
	return cmd
}
