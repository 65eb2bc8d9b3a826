// Package service stops and starts etcd, and the API server beside it, through whatever supervises them.
package service

import (
	"context"
	"path/filepath"
	"slices"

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
}

// Of returns the supervisor of one part of a node. n may be nil.
func Of(n *distro.Node, part distro.Part) Supervisor {
	switch {
	case n == nil || !n.Live: // commands for a mounted disk would hit the wrong system
		return unsupervised{}
	case n.Distro == distro.OpenShift && part == distro.APIServerPart: // its restore script stops that
		return unsupervised{}
	}
	return supervisorOf(n.Distro, n.Service(part))
}

// supervisorOf is the one place that chooses among the kinds of supervisor.
func supervisorOf(name distro.Name, s distro.Service) Supervisor {
	pod, unit := staticPod{manifest: s.Manifest, movedTo: s.Aside}, systemdUnit{name: s.Unit}
	switch hasPod, hasUnit := s.Manifest != "", s.Unit != ""; {
	case hasUnit && (hasPod || name == distro.RKE2):
		return rke2Server{unit, pod}
	case hasUnit:
		return unit
	case hasPod && name == distro.OpenShift:
		return openShiftPod{pod}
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
	return Of(n, distro.EtcdPart) != Supervisor(unsupervised{}) && !n.OwnsMembership()
}

// StopCommands lists what an operator types to stop the API server and then etcd. n may be nil.
func StopCommands(n *distro.Node) []shell.Command {
	return commandsOf(Of(n, distro.APIServerPart).Stop(), Of(n, distro.EtcdPart).Stop())
}

// StartCommands lists what an operator types to start etcd and then the API server. n may be nil.
func StartCommands(n *distro.Node) []shell.Command {
	return commandsOf(Of(n, distro.EtcdPart).Start(), Of(n, distro.APIServerPart).Start())
}

// StopControllers lists what an operator types to stop the controller manager. It knows only kubeadm's, whose manifest
// is beside the API server's. n may be nil.
func StopControllers(n *distro.Node) []shell.Command {
	if n == nil || !n.Live || n.Distro != distro.Kubeadm || n.APIServer.Manifest == "" {
		return nil
	}
	manifest := filepath.Join(filepath.Dir(n.APIServer.Manifest), "kube-controller-manager.yaml")
	return commandsOf(staticPod{manifest: manifest}.Stop(), nil)
}

func commandsOf(first, second []Action) []shell.Command {
	return xslices.Map(slices.Concat(first, second), func(a Action) shell.Command { return a.Command })
}

// WouldStart says why etcd may start on a data dir at any moment, and is zero if nothing shows that it will. A member
// in a crash loop holds no lock between attempts, so this is the only sign of one. n may be nil.
func WouldStart(ctx context.Context, n *distro.Node, dataDir string) Reason {
	for _, p := range processes() {
		if p.startsEtcdOn(dataDir) {
			return Reason{Kind: ByProcess, PID: p.pid, Program: p.program()}
		}
	}
	if n == nil || !n.Live {
		return Reason{}
	}
	for _, s := range append([]distro.Service{n.Etcd}, n.Rivals...) {
		if reason := supervisorOf(n.Distro, s).WouldStart(ctx); !reason.IsZero() {
			return reason
		}
	}
	return Reason{}
}
