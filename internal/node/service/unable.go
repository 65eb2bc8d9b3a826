package service

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Inability is why a supervisor would not carry out a stop or a start. It is zero if nothing shows that.
type Inability struct {
	Why string
	// Mend lifts it, if a command does. It may start the program.
	Mend []shell.Command
}

func unable(format string, args ...any) Inability {
	return Inability{Why: fmt.Sprintf(format, args...)}
}

func (unsupervised) Unable(context.Context, bool) Inability { return Inability{} }

func (p staticPod) Unable(context.Context, bool) Inability {
	if err := unix.Access(filepath.Dir(p.manifest), unix.W_OK); err != nil {
		return unable("%s cannot be written: %v", filepath.Dir(p.manifest), err)
	}
	if err := p.checkParking(); err != nil {
		return unable("%v", err)
	}
	if !kubeletRuns() {
		return Inability{
			Why:  "no kubelet is running there, so moving a manifest would neither stop nor start its pod",
			Mend: []shell.Command{shell.Run("systemctl", "start", "kubelet")},
		}
	}
	return Inability{}
}

func (u systemdUnit) Unable(ctx context.Context, running bool) Inability {
	ask, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if state, err := exec.CommandContext(ask, "systemctl", "is-active", u.name).Output(); len(state) == 0 && err != nil {
		return unable("systemctl does not answer for the unit %s: %v", u.name, err)
	}
	out, _ := exec.CommandContext(ask, "systemctl", "show", "--property=LoadState,CanStart,CanStop", u.name).Output() // see above
	for _, property := range strings.Fields(string(out)) {
		if name, value, _ := strings.Cut(property, "="); value == "no" || name == "LoadState" && value != "loaded" {
			return unable("systemd would not stop and start the unit %s, which has %s", u.name, property)
		}
	}
	if running && !u.Started(ctx) {
		return unable("the systemd unit %s is stopped, so something else has started the process that is running", u.name)
	}
	return Inability{}
}

func (s rke2Server) Unable(ctx context.Context, _ bool) Inability {
	if _, err := exec.LookPath(findProgram(rke2KillAll)); err != nil {
		return unable("%s, which stops rke2's pods, cannot be found", rke2KillAll)
	}
	if os.Geteuid() != 0 {
		return unable("%s runs only as root", rke2KillAll)
	}
	return s.systemdUnit.Unable(ctx, false) // the pods outlive the unit
}

// Collateral says what else stops when a node's etcd is stopped, or returns "". n may be nil.
func Collateral(n *distro.Node) string {
	switch {
	case n.Container() != nil && n.Live:
		return containerCollateral(n.Docker)
	case Of(n, distro.EtcdPart) == Supervisor(unsupervised{}):
		return ""
	case n.Distro == distro.RKE2:
		return "rke2 is stopped with " + rke2KillAll + ", which kills every pod on the node, unmounts their volumes, " +
			"and removes the pod network's links and firewall rules"
	case n.Distro == distro.K3s:
		return "all of k3s is stopped, with its API server, controllers and kubelet. Its pods keep running"
	case n.Distro == distro.K0s:
		return "the whole k0s controller is stopped, with its API server and controllers"
	}
	return ""
}
