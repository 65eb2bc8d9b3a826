package advice

import (
	"path"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// script is a line with redirections or pipes, as one command, so that a sudo before it covers all of it.
func script(line string) shell.Command { return shell.Run("sh", "-c", line) }

// writeLines replaces a file.
func writeLines(file string, lines ...string) shell.Command {
	return script(`printf "%s\n" ` + shell.Join(lines...) + " > " + shell.Quote(file))
}

// emptyInto moves all that a folder holds into another.
func emptyInto(dir, aside string) shell.Command {
	return shell.Run("mkdir", "-p", "-m", "700", aside).
		And("find", "-H", dir, "-mindepth", "1", "-maxdepth", "1", "-exec", "mv", "-t", aside, "{}", "+")
}

// stopPod moves a static pod's manifest away, unless that has been done, and waits for its container to end.
func stopPod(n *distro.Node, parked, container string) (commands []shell.Command) {
	if n.Etcd.Aside == "" {
		commands = append(commands, shell.Run("mkdir", "-p", path.Dir(parked)).And("mv", n.Etcd.Manifest, parked))
	}
	wait := `until ids=$(crictl ps -q --name "^` + container + `$") && test -z "$ids"; do sleep 2; done`
	return append(commands, shell.Run("timeout", "300", "sh", "-c", wait))
}

// talosWipe wipes a node's data and boots it again. Its etcd then waits to join, or for a bootstrap.
func talosWipe(node string) shell.Command {
	return shell.Run("talosctl", "--nodes", node, "reset", "--graceful=false", "--reboot", "--system-labels-to-wipe=EPHEMERAL")
}

func waitForOpenShift() shell.Command { return shell.Run("oc", "adm", "wait-for-stable-cluster") }
