package main

import (
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// showPlan prints the outcome of a command that plans and applies. saved is the file that the plan went to, if any.
func (a *app) showPlan(p *repair.Plan, err error, saved string) error {
	if err != nil {
		return err
	}
	if a.json() && p != nil {
		return plan.Report(*p).WriteJSON(a.out)
	}
	// After --, a flag would be taken for a place.
	again := ui.WithFlag(a.args, "--apply")
	if saved != "" {
		again = []string{"apply", shell.NoFlag(saved)}
		if a.access.ScratchDir != "" { // the plan does not record it
			again = append(again, "--scratch-dir", a.access.ScratchDir)
		}
	}
	return printResult(a, p, func(page *ui.Page) { page.Plan(p, again, a.remote()) })
}

func applyFlag(flags *pflag.FlagSet, apply *bool) {
	flags.BoolVar(apply, "apply", false, "carry the plan out; without it, nothing changes")
}

func lossFlag(flags *pflag.FlagSet, accept *bool) {
	flags.BoolVar(accept, "accept-data-loss", false, "go ahead although acknowledged data is lost, or may be")
}

func waitFlag(flags *pflag.FlagSet, wait *time.Duration) {
	flags.DurationVar(wait, "wait", 3*time.Minute, "with --manage-services, how long to wait for etcd to stop, and to be healthy")
}

func swapFlags(flags *pflag.FlagSet, consent *repair.Consent, keepIn, savePlan *string) {
	applyFlag(flags, &consent.Apply)
	lossFlag(flags, &consent.AcceptDataLoss)
	flags.StringVar(keepIn, "keep-originals-in", "", "keep the replaced files in this `folder`, on another disk of the same host")
	flags.StringVar(savePlan, "save-plan", "", "write the plan to this `file`, for the apply command")
}

func ownerFlag(flags *pflag.FlagSet, owner *string) {
	flags.StringVar(owner, "owner", "", "the `USER[:GROUP]` of new files, where neither the old files nor etcd's service says")
}

func sourceFlags(flags *pflag.FlagSet, trust *string, skipHashCheck *bool) {
	flags.StringVar(trust, "trust", "", "the `source` to believe where they disagree and nothing proves which is right")
	flags.BoolVar(skipHashCheck, "skip-hash-check", false, "accept a backup whose checksum is absent or wrong")
}

func selectionFlags(cmd *cobra.Command, s *repair.Selection) {
	flags := cmd.Flags()
	sourceFlags(flags, &s.Trust, &s.SkipHashCheck)
	flags.Var(positive[int64]{&s.AtRevision}, "at-revision", "the last `revision` to keep")
	flags.Var(positive[uint64]{&s.AtIndex}, "at-index", "the last raft `index` to keep")
	timeFlag(cmd, &s.AtTime, "at-time", "keep the writes made by this `time`: "+when.Forms)
	flags.StringArrayVar(&s.DropPrefixes, "drop-prefix", nil, "leave out every key under this `prefix` (repeatable)")
	flags.BoolVar(&s.DisableAuth, "disable-auth", false, "turn auth off, for when the root password is lost")
}

// positive is a flag that rejects 0, which a script that computes a revision would otherwise pass off as "keep all".
type positive[T int64 | uint64] struct{ value *T }

func (positive[T]) String() string { return "" }
func (positive[T]) Type() string   { return "number" }

func (p positive[T]) Set(s string) error {
	n, err := strconv.ParseUint(s, 10, 63)
	if err != nil || n == 0 {
		return errors.New("it must be a whole number from 1 up")
	}
	*p.value = T(n)
	return nil
}
