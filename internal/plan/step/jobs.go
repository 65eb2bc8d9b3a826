package step

import (
	"cmp"
	"fmt"
)

// Job names an earlier job in one target's journal.
type Job struct {
	Target string
	Number int
	// ID is the same in every target of the job.
	ID, Command string
}

// Reversal is what undoing a job comes to, which depends on how far the job got.
type Reversal int

// The reversals.
const (
	PutOriginalBack Reversal = iota
	RemoveStaged
	// TakeOutMember is for a target that held no member before the job.
	TakeOutMember
)

// UndoJob reverses a job in one target.
type UndoJob struct {
	Job
	How Reversal
	// KeepPresent keeps the files that are displaced, since they may hold data that the original lacks.
	KeepPresent bool
}

func (s UndoJob) String() string {
	var action string
	switch s.How {
	case RemoveStaged:
		return fmt.Sprintf("%s: remove what %s %s had staged.", s.Target, s.Command, s.ID)
	case TakeOutMember:
		action = fmt.Sprintf("take out the member that %s %s installed; there was none before", s.Command, s.ID)
	case PutOriginalBack:
		action = fmt.Sprintf("put back what %s %s replaced", s.Command, s.ID)
	}
	if s.KeepPresent {
		action += ", and keep the present files"
	}
	return s.Target + ": " + action + "."
}

// RemoveJob removes a finished job's journal, and the files that it has kept.
type RemoveJob struct {
	Job
	// Kept is where those files are, or empty if there are none.
	Kept string
}

func (s RemoveJob) String() string {
	return fmt.Sprintf("%s: remove %s, of %s %s.", s.Target, cmp.Or(s.Kept, "the journal"), s.Command, s.ID)
}

// SideFiles deals with the files that Bitnami's scripts keep about a member. Which of them exist is settled last, since
// the stop hook writes one.
type SideFiles struct{}

func (SideFiles) String() string {
	return "Keep the start script's member_id, member_removal.log, new_member_envs and any .disaster_recovery with the originals, " +
		"and write member_id anew where the script uses it."
}
