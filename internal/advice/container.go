package advice

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// hasOwnEtcdctl reports whether a member runs in a container that has etcdctl.
func hasOwnEtcdctl(m *facts.Source) bool {
	d := m.Node.Container()
	return d != nil && d.Etcdctl && m.Node.Live && m.Holder != nil
}

// etcdctlInContainer gives a flag as its variable where the container presets that, since etcdctl dies if it gets both.
func etcdctlInContainer(m *facts.Source, variables, args []string) shell.Command {
	d, words := m.Node.Docker, []string{"docker", "exec"}
	if m.Live != nil && m.Live.NeedsAuth {
		variables = append(variables, "ETCDCTL_USER") // with no value, docker hands on the operator's own
	}
	args = slices.DeleteFunc(args, func(arg string) bool {
		flag, value, _ := strings.Cut(arg, "=")
		name := "ETCDCTL" + strings.ToUpper(strings.ReplaceAll(strings.TrimPrefix(flag, "-"), "-", "_"))
		preset := slices.Contains(d.EtcdctlVariables, name)
		if preset {
			variables = append(variables, name+"="+value)
		}
		return preset
	})
	return shell.Run(slices.Concat(words, repeat("-e", variables), []string{d.Name, "etcdctl"}, args)...)
}

// withClients adds what to do about the containers that use an etcd whose files are to change.
func withClients(text string, clients []string) string {
	if clients == nil {
		return text
	}
	return strings.TrimSpace(text + " Note that " + service.ClientsNote(clients) + ".")
}

// fellowDir is the data dir of a member that runs in another container on a source's host, or "".
func fellowDir(name string, beside *facts.Source) string {
	if d := beside.Node.Container(); d != nil {
		if at := slices.IndexFunc(d.Fellows, func(f distro.Fellow) bool { return f.Name == name }); at >= 0 {
			return d.Fellows[at].DataDir
		}
	}
	return ""
}

// KeepData is the way out for a container that Docker deletes, with its data, as soon as it stops.
func KeepData(m *facts.Source) Prerequisite {
	d := m.Node.Docker
	steps := Do(fmt.Sprintf("Do not stop container %s, or Docker, until you have a copy of its data. Then restore that on a named volume.", d.Name))
	// The data dir is one folder that the container's user can surely write.
	if file := "saved-from-" + d.Name + ".db"; m.Live.Answered() && hasOwnEtcdctl(m) {
		inside := path.Join(d.DataDir, file)
		steps.Commands = append([]shell.Command{Etcdctl(m, nil, "snapshot", "save", inside)}, On(m.Name, shell.Run("docker", "cp", d.Name+":"+inside, file))...)
	} else if m.Live.Answered() {
		steps.Commands = []shell.Command{Etcdctl(m, nil, "snapshot", "save", file)}
	}
	return Prerequisite{steps}
}
