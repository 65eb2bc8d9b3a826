package advice

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// AnotherDisk is a placeholder for a folder on a disk that is sound.
const AnotherDisk = "ANOTHER_DISK"

// CopyDisk saves what a failing disk still holds, before anything else wears it further.
type CopyDisk struct {
	Source string
	// Then is the way out if the copy recovers nothing more. It may be nil.
	Then WayOut
}

// Spell implements WayOut. No command of Then keeps its --apply, since the copy must have been made before it runs.
func (c CopyDisk) Spell() Steps {
	text := "First copy the disk under " + c.Source + ", which DEVICE stands for; ddrescue tries harder than this tool does. " +
		"If it recovers every byte, diagnose the copy. If not, go on with these files, since the copy has zeros for what it lost, " +
		"and those can pass for sound data."
	commands := On(c.Source, shell.Run("ddrescue", "--idirect", "--retry-passes=3", "DEVICE", AnotherDisk+"/disk.img", AnotherDisk+"/disk.map"))
	then := Spell(c.Then)
	for _, command := range then.Commands {
		if at := slices.Index(command.Args, "--apply"); at >= 0 {
			command.Args = slices.Concat(command.Args[:at], command.Args[at+1:])
			then.Text += " " + reviewTexts[ReviewDisk]
		}
		commands = append(commands, command)
	}
	return Do(strings.Join(strings.Fields(text+" "+then.Text+" Replace the disk afterwards."), " "), commands...)
}
