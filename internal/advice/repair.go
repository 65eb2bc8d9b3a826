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
	Review      Review
	// ManageServices has repair stop and start the server.
	ManageServices bool
	// Clients are the containers that use this etcd.
	Clients []string
}

// Review is the reason for the operator to read a repair's plan before it is applied.
type Review int

// The reasons for a review.
const (
	// NoReview means that nothing is lost, so the command carries --apply.
	NoReview Review = iota
	// ReviewLoss means that a member's data has a gap.
	ReviewLoss
	// ReviewDispute means that too, and that the backup which might close it disagrees with the member.
	ReviewDispute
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
	// ReviewStop means that the operator must stop etcd first.
	ReviewStop
	// ReviewAlarm means that a lone member is running under a CORRUPT alarm.
	ReviewAlarm
)

var reviewTexts = map[Review]string{
	ReviewLoss: "A backup or a peer may close the gap: add it with --with. " +
		"Otherwise read the plan, then repeat it with --apply --accept-data-loss.",
	ReviewDispute: "The backup disagrees with this member, so put the one to believe in place of SOURCE. " +
		"Read the plan, then repeat it with --apply --accept-data-loss.",
	ReviewTrust: "A backup or a peer may show what was wrong: add it with --with, in place of --trust. " +
		"Failing that, --trust takes this member's data as it is. Read the plan, then repeat it with --apply.",
	ReviewQuota: "Live data alone fills the quota, so raise etcd's --quota-backend-bytes and give repair the new value. " +
		"Read the plan, then repeat it with --apply.",
	ReviewCut:    "Stop etcd and read the plan, then repeat it with --apply --accept-data-loss.",
	ReviewDisk:   "Once the disk is copied, read the plan, then repeat it with --apply.",
	ReviewStop:   "Once it has stopped, repeat the repair with --apply.",
	ReviewAlarm:  "With no peer to compare, repair holds the db against its own log. Read its plan.",
	ReviewCopies: "Read the plan, then repeat it with --apply.",
	ReviewWithoutCopy: "An older copy of the database, with its -wal, may hold what is missing. With none, leave out --with. " +
		"Read the plan, then repeat it with --apply.",
}

// Spell implements WayOut.
func (r Repair) Spell() Steps {
	command := shell.Rescue(slices.Concat([]string{"repair", r.Source}, repeat("--with", r.With), r.Flags)...)
	if r.ManageServices {
		command = command.With("--manage-services")
	}
	if r.Review != NoReview {
		return Do(withClients(reviewTexts[r.Review], r.Clients), command)
	}
	return Do(withClients("", r.Clients), command.With("--apply"))
}
