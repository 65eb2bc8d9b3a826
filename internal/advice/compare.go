package advice

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Comparison finds out which of some sources is wrong.
type Comparison struct {
	Sources []string
	// AfterAlarm is set when the reason is a CORRUPT alarm. Otherwise the sources are already known to differ.
	AfterAlarm bool
}

// Spell implements WayOut.
func (c Comparison) Spell() Steps {
	command := shell.Rescue("compare").With(c.Sources...)
	if !c.AfterAlarm {
		return Do("Add another member's data dir to decide it. Failing that, restore needs --trust SOURCE.", command)
	}
	return Do(findWrongMember, command)
}

const findWrongMember = "Find the member that is wrong before you disarm; the alarm may blame another."

// DeepCheck stands in for a Comparison after a CORRUPT alarm, when no other member can be named.
type DeepCheck struct{ Source string }

// Spell implements WayOut.
func (d DeepCheck) Spell() Steps {
	return Do(findWrongMember, shell.Rescue("diagnose", d.Source, "--deep"))
}

// ChoiceOfSource is what is left when a comparison could not decide between the sources.
type ChoiceOfSource struct{ Sources []string }

// Spell implements WayOut.
func (c ChoiceOfSource) Spell() Steps {
	return Do("Add another member's data dir to decide it. Failing that, choose the source to believe; restore takes --trust too.",
		shell.Rescue(slices.Concat([]string{"export"}, c.Sources, []string{"--to", "rescued.db", "--trust", "SOURCE"})...))
}
