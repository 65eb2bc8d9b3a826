package shell

import (
	"slices"
	"strings"
)

// Remote is how the operator reaches other hosts. The command line sets it once, so that advice works when pasted.
var Remote struct {
	// SSH is the client's command line, or empty for ssh.
	SSH      string
	Sudo     bool
	Binaries []string
}

// Rescue is a command line of this tool.
func Rescue(args ...string) string {
	has := func(part string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, part) })
	}
	var flags []string
	if Remote.SSH != "" && !has("--ssh-command") {
		flags = append(flags, "--ssh-command", Remote.SSH)
	}
	if Remote.Sudo && !has("--sudo") {
		flags = append(flags, "--sudo")
	}
	for _, binary := range Remote.Binaries {
		if !has("--remote-binary") {
			flags = append(flags, "--remote-binary", binary)
		}
	}
	if !has("ssh://") && !slices.Contains(args, "apply") {
		flags = nil
	}
	return "etcd-rescue " + Join(slices.Concat(args, flags)...)
}
