package service

import (
	"context"
	"errors"
	"strconv"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// setPod is a pod of a StatefulSet. Only the operator's machine can reach the API server, so package statefulset does the
// stopping and starting, and these actions can only be typed.
type setPod struct{ *distro.Pod }

func (p setPod) typed(lines ...[]string) []Action {
	if p.Fleeting {
		return nil
	}
	chain := make([]shell.Command, len(lines))
	for i, args := range lines {
		chain[i] = shell.Kubectl(p.Namespace, args...)
	}
	return []Action{{shell.Chain(chain...), func(context.Context) error { return errors.New("a pod cannot be stopped or started from within") }}}
}

// Stop deletes the pods too, since a StatefulSet that goes in order leaves them running while another is not ready.
func (p setPod) Stop() []Action {
	if !p.Together {
		return p.typed(p.Hold())
	}
	var lines [][]string
	if p.DeletesClaims {
		lines = append(lines, p.KeepClaims())
	}
	remove := []string{"delete", "pod", "--ignore-not-found"}
	for i := range p.Resume {
		remove = append(remove, p.Address().Member(p.First+i).Pod())
	}
	return p.typed(append(lines, p.Annotate(distro.ReplicasAnnotation+"="+strconv.Itoa(p.Resume)), p.Scale(0), remove)...)
}

func (p setPod) Start() []Action {
	forget := p.Annotate(distro.ReplicasAnnotation+"-", distro.StoppedByAnnotation+"-")
	switch {
	case p.State == distro.PodHeld:
	case p.Together, p.State == distro.PodAbsent && p.Recorded:
		return p.typed(p.Scale(p.Resume), forget)
	case p.State == distro.PodAbsent:
		return p.typed(p.Scale(p.Resume))
	}
	return p.typed([]string{"delete", "pod", p.Name()})
}

func (p setPod) Started(context.Context) bool { return p.State == distro.PodWanted }

func (p setPod) WouldStart(context.Context) Reason {
	if p.State == distro.PodWanted || p.State == distro.PodLeaving {
		return Reason{Kind: ByStatefulSet, Pod: p.Name(), State: p.Waiting}
	}
	return Reason{}
}

func (setPod) Unable(context.Context, bool) Inability { return Inability{} }
