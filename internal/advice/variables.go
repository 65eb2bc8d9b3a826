package advice

import (
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Unshadow keeps a member's etcd from seeing the variables that its flags repeat. The flags then count, as they did up to 3.3.
func Unshadow(m *facts.Source, both []distro.Variable) Prerequisite {
	n, names := m.Node, xslices.Map(both, distro.Variable.Name)
	hasAny := func(test func(distro.Variable) bool) bool { return slices.ContainsFunc(both, test) }
	switch {
	case hasAny(func(v distro.Variable) bool { return v.Differs && strings.HasSuffix(v.Flag, "-dir") }):
		return Prerequisite{Do("The flag and the variable name different folders, and on the wrong one etcd would start empty. " +
			"Take away the one that does not name this member's.")}
	case n.Docker != nil:
		return Prerequisite{Do("Take " + strings.Join(names, " and ") + " out of " + n.Docker.Definition() + ", and make the container anew, on the same volumes.")}
	case n.Etcd.Manifest != "":
		// A new name also reaches any $(NAME) in the pod's command.
		edit := `s/\b(` + strings.Join(names, "|") + `)\b/UNUSED_\1/g`
		return Prerequisite{Do("Rename the variables, so that the flags count.", On(m.Name, shell.Run("sed", "-i", "-E", edit, n.Origin))...)}
	case hasAny(func(v distro.Variable) bool { return v.Quoted }):
		return Prerequisite{Do("The unit's ExecStart makes these flags from the variables, which etcd reads by itself. " +
			"Take the flags out of it, and run systemctl daemon-reload.")}
	}
	dropIns := path.Join(n.Root, "/etc/systemd/system", n.Etcd.Unit+".service.d")
	// The name holds a flag's, so that a later drop-in for others does not replace this one.
	file := "zz-unset-" + both[0].Flag + ".conf"
	commands := []shell.Command{
		shell.Run("mkdir", "-p", dropIns), shell.WriteLines(path.Join(dropIns, file), "[Service]", "UnsetEnvironment="+strings.Join(names, " ")),
	}
	if n.Live {
		commands = append(commands, shell.Run("systemctl", "daemon-reload"))
	}
	return Prerequisite{Do("Have systemd withhold the variables from this unit, so that the flags count.", On(m.Name, commands...)...)}
}
