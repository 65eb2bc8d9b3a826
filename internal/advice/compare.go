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
