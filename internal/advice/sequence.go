package advice

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Sequence is a way out of several parts. Its commands make one chain, so that none runs after another has failed.
type Sequence []WayOut

// commandsFirst comes before a part that is left to the operator, since all the text is printed above the commands.
const commandsFirst = "First run the commands below."

// Spell implements WayOut.
func (s Sequence) Spell() Steps {
	var texts []string
	var commands []shell.Command
	for _, part := range s {
		steps := part.Spell()
		if steps.Text != "" && steps.Commands == nil && commands != nil && !slices.Contains(texts, commandsFirst) {
			texts = append(texts, commandsFirst)
		}
		if steps.Text != "" && !slices.Contains(texts, steps.Text) {
			texts = append(texts, steps.Text)
		}
		commands = append(commands, steps.Commands...)
	}
	if len(commands) == 0 {
		return Do(strings.Join(texts, " "))
	}
	return Do(strings.Join(texts, " "), shell.Chain(commands...))
}
