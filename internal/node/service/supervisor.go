// Package service stops and starts etcd, and the API server beside it, through whatever supervises them.
package service

import (
	"context"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// Supervisor is what starts one program on this host, and starts it again when it ends.
type Supervisor interface {
	// Stop and Start list what makes the supervisor do that. The actions can be repeated, and do not wait for the program.
	Stop() []Action
	Start() []Action
	// Started reports whether the program is set to run, whether or not it manages to.
	Started(ctx context.Context) bool
	// WouldStart says why the program may start at any moment. It is zero if the supervisor would not start it.
	WouldStart(ctx context.Context) Reason
	// Unable says why the actions would have no effect. running is set if the program is known to run.
	Unable(ctx context.Context, running bool) Inability
}

// Of returns the supervisor of one part of a node. n may be nil.
func Of(n *distro.Node, part distro.Part) Supervisor {
	switch {
	case n == nil || !n.Live: // commands for a mounted disk would hit the wrong system
		return unsupervised{}
	case n.Docker.DiesWithData() && n.Etcd.Unit != "": // stopping the unit stops the container
		return unsupervised{}
	case n.Distro == distro.OpenShift && part == distro.APIServerPart: // its restore script stops that
		return unsupervised{}
	case n.Pod != nil && part == distro.EtcdPart:
		return setPod{n.Pod}
	}
	return supervisorOf(n, n.Service(part))
}

// supervisorOf is the one place that chooses among the kinds of supervisor.
func supervisorOf(n *distro.Node, s distro.Service) Supervisor {
	pod, unit := staticPod{manifest: s.Manifest, movedTo: s.Aside}, systemdUnit{name: s.Unit}
	switch hasPod, hasUnit := s.Manifest != "", s.Unit != ""; {
	case s.Container != "":
		return container{s.Container, s.ContainerDir, s.Daemon, n}
	case hasUnit && (hasPod || n.Distro == distro.RKE2):
		return rke2Server{unit, pod, rke2DataDir(n)}
	case hasUnit:
		return unit
	case hasPod && n.Distro == distro.OpenShift:
		return openShiftPod{pod, n.OpenShiftPod()}
	case hasPod:
		return pod
	}
	return unsupervised{}
}

// unsupervised stands for a program of which nothing is known.
type unsupervised struct{}

func (unsupervised) Stop() []Action                    { return nil }
func (unsupervised) Start() []Action                   { return nil }
func (unsupervised) Started(context.Context) bool      { return false }
func (unsupervised) WouldStart(context.Context) Reason { return Reason{} }

// Manageable reports whether this tool may stop and start a node's etcd. n may be nil.
func Manageable(n *distro.Node) bool {
	return Of(n, distro.EtcdPart) != Supervisor(unsupervised{}) && !n.OwnsMembership() && (n.Pod == nil || !n.Pod.Fleeting) && !n.Docker.Disposable()
}

// StopCommands lists what an operator types to stop the API server and then etcd. n may be nil.
func StopCommands(n *distro.Node) []shell.Command {
	return Stops(n, distro.APIServerPart, distro.EtcdPart)
}

// StartCommands lists what an operator types to start etcd and then the API server. n may be nil.
func StartCommands(n *distro.Node) []shell.Command {
	return Starts(n, distro.EtcdPart, distro.APIServerPart)
}

// Stops lists what an operator types to stop some parts. n may be nil.
func Stops(n *distro.Node, parts ...distro.Part) (commands []shell.Command) {
	for _, part := range parts {
		commands = append(commands, commandsOf(Of(n, part).Stop())...)
	}
	return commands
}

// Starts lists what an operator types to start some parts. n may be nil.
func Starts(n *distro.Node, parts ...distro.Part) (commands []shell.Command) {
	for _, part := range parts {
		commands = append(commands, commandsOf(Of(n, part).Start())...)
	}
	return commands
}

// StopControllers lists what an operator types to stop the controller manager. It knows only kubeadm's, whose manifest
// is beside the API server's. n may be nil.
func StopControllers(n *distro.Node) []shell.Command {
	if n == nil || !n.Live || n.Distro != distro.Kubeadm || n.APIServer.Manifest == "" {
		return nil
	}
	manifest := filepath.Join(filepath.Dir(n.APIServer.Manifest), "kube-controller-manager.yaml")
	return commandsOf(staticPod{manifest: manifest}.Stop())
}

func commandsOf(actions []Action) []shell.Command {
	return xslices.Map(actions, func(a Action) shell.Command { return a.Command })
}

// WouldStart says why etcd may start on a data dir at any moment, and is zero if nothing shows that it will. A member
// in a crash loop holds no lock between attempts, so this is the only sign of one. n may be nil.
func WouldStart(ctx context.Context, n *distro.Node, dataDir string) Reason {
	if pod := n.InPod(); pod != nil { // its processes are out of sight
		return setPod{pod}.WouldStart(ctx)
	}
	for _, p := range processes() {
		if p.startsEtcdOn(dataDir) {
			return Reason{Kind: ByProcess, PID: p.pid, Program: p.program()}
		}
	}
	if n == nil || !n.Live {
		return Reason{}
	}
	for _, s := range append([]distro.Service{n.Etcd}, n.Rivals...) {
		if reason := supervisorOf(n, s).WouldStart(ctx); !reason.IsZero() {
			return reason
		}
	}
	return Reason{}
}
