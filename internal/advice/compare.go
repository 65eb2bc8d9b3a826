package advice

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Comparison finds out which of some sources is wrong.
type Comparison struct{ Sources []string }

// Spell implements WayOut.
func (c Comparison) Spell() Steps {
	return Do("Add another member's data dir to decide it. Failing that, restore needs --trust SOURCE.", shell.Rescue("compare").With(c.Sources...))
}

// ChoiceOfSource is what is left when a comparison could not decide between the sources.
type ChoiceOfSource struct{ Sources []string }

// Spell implements WayOut.
func (c ChoiceOfSource) Spell() Steps {
	return Do("Add another member's data dir to decide it. Failing that, choose the source to believe; restore takes --trust too.",
		shell.Rescue(slices.Concat([]string{"export"}, c.Sources, []string{"--to", "rescued.db", "--trust", "SOURCE"})...))
}

// Dispute is the way out when members that serve differ, and no quorum of them agrees. Whoever chooses the cluster's way
// out first brings up any member that can break the tie.
type Dispute struct {
	// Repairs are the plans that hold each member against its own log. Restore rebuilds the cluster, without --apply.
	Repairs []shell.Command
	Restore shell.Command
	// AllHeard is set if no further member can be asked.
	AllHeard bool
}

// Spell implements WayOut.
func (d Dispute) Spell() Steps {
	if d.AllHeard {
		return Do("No member is left that could decide it. Choose the one to believe, and read the plan that restores every member from it.",
			d.Restore.With("--trust", "SOURCE"))
	}
	return Do("Diagnose all the members together, so that a quorum decides. Failing that, the plan of a repair "+
		"holds a member against its own log.", d.Repairs...)
}
