package advice

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Repair mends one member, or kine's database, in place.
type Repair struct {
	Source string
	// With names the other sources to draw on, and Flags holds what else repair must be told to open them.
	With, Flags []string
	// Stop stops the server on the source's host. It is left out when the command only prints a plan.
	Stop   []shell.Command
	Review Review
}

// Review is the reason for the operator to read a repair's plan before it is applied.
type Review int

// The reasons for a review.
const (
	// NoReview means that nothing is lost, so the command carries --apply.
	NoReview Review = iota
	// ReviewLoss means that a member's data has a gap.
	ReviewLoss
	// ReviewTrust means that a CORRUPT alarm is unexplained, so the repair rests on the operator's word.
	ReviewTrust
	// ReviewQuota means that live data fills the quota, so the repair needs a higher one.
	ReviewQuota
	// ReviewCopies means that rows would come from the other copies of kine's database that were given.
	ReviewCopies
	// ReviewWithoutCopy means that rows are missing from kine's database, and that no other copy was given.
	ReviewWithoutCopy
	// ReviewCut means that etcd has cut acknowledged writes from its log, and may have served without them.
	ReviewCut
	// ReviewDisk means that the disk is failing, and must be copied before anything is written to it.
	ReviewDisk
)

var reviewTexts = map[Review]string{
	ReviewLoss: "A backup or a peer may close the gap: add it with --with. " +
		"Otherwise read the plan, then repeat it with --apply --accept-data-loss.",
	ReviewTrust: "A backup or a peer may show what was wrong: add it with --with, in place of --trust. " +
		"Failing that, --trust takes this member's data as it is. Read the plan, then repeat it with --apply.",
	ReviewQuota: "Live data alone fills the quota, so raise etcd's --quota-backend-bytes and give repair the new value. " +
		"Read the plan, then repeat it with --apply.",
	ReviewCut:    "Stop etcd and read the plan, then repeat it with --apply --accept-data-loss.",
	ReviewDisk:   "Once the disk is copied, read the plan, then repeat it with --apply.",
	ReviewCopies: "Read the plan, then repeat it with --apply.",
	ReviewWithoutCopy: "An older copy of the database, with its -wal, may hold what is missing. With none, leave out --with. " +
		"Read the plan, then repeat it with --apply.",
}

// Spell implements WayOut.
func (r Repair) Spell() Steps {
	command := shell.Rescue(slices.Concat([]string{"repair", r.Source}, repeat("--with", r.With), r.Flags)...)
	if r.Review != NoReview {
		return Do(reviewTexts[r.Review], command)
	}
	return Run(append(On(r.Source, r.Stop...), command.With("--apply"))...)
}

// OnlineCompaction clears NOSPACE through a cluster that is running.
type OnlineCompaction struct {
	// Revision is the one to compact to, or a placeholder for it.
	Revision string
}

// Spell implements WayOut.
func (o OnlineCompaction) Spell() Steps {
	return Do("An alarm must be cleared on all members at once, so do it through the running cluster.",
		shell.Run("etcdctl", "compact", "--physical", o.Revision),
		shell.Run("etcdctl", "defrag", "--cluster"),
		shell.Run("etcdctl", "alarm", "disarm"))
}
