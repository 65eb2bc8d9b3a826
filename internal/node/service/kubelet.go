package service

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// A kubelet that has reached no API server since it started, as after a reboot with etcd down, deletes no pod (deletePod
// in pkg/kubelet/kubelet.go). When a manifest goes, it stops restarting the containers, but leaves them running. When the
// manifest comes back, the pod keeps its back-off of up to five minutes. If the manifest has changed, the new pod waits
// for the old one for ever. This file does what such a kubelet leaves undone.

const (
	// kubeletPatience is longer than the 20 seconds after which a kubelet reads its manifests again.
	kubeletPatience = 25 * time.Second
	// podGrace is how long a kubelet lets a static pod take to end.
	podGrace = 30 * time.Second
)

// podOf returns the static pod of one part of a node, if it has one on this very system.
func podOf(n *distro.Node, part distro.Part) (staticPod, bool) {
	pod, isPod := Of(n, part).(staticPod)
	return pod, isPod && n.Root == ""
}

// StandIn says what the tool does for a node's kubelet that does not obey, or returns "". n may be nil.
func StandIn(n *distro.Node) string {
	if _, isPod := podOf(n, distro.EtcdPart); !isPod {
		return ""
	}
	return fmt.Sprintf("if a kubelet has not obeyed after %s, its pod is ended, or the kubelet is restarted. Other pods keep running", kubeletPatience)
}

// podProcess finds the program of a static pod. One outside a container is someone else's.
func podProcess(n *distro.Node, part distro.Part) (process, bool) {
	if part == distro.APIServerPart {
		p, running := apiServerProcess(n)
		return p, running && p.contained()
	}
	for _, p := range processes() {
		if p.program() == "etcd" && p.isEtcdOn(p.args, n.DataDir) && p.contained() {
			return p, true
		}
	}
	return process{}, false
}

func (p process) contained() bool {
	own, _ := os.Readlink("/proc/self/ns/mnt") // if this fails, so does the next
	other, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", p.pid))
	return err == nil && other != own
}

type signalRequest struct {
	Node   *distro.Node
	Part   distro.Part
	Signal syscall.Signal
}

// signalOp reports whether there was a pod whose manifest has gone, and whose program still runs.
var signalOp = remote.Define("signal-pod", func(ctx context.Context, _ *remote.Session, r signalRequest) (bool, error) {
	if pod, isPod := podOf(r.Node, r.Part); !isPod || pod.Started(ctx) {
		return false, nil
	}
	p, running := podProcess(r.Node, r.Part)
	return running && syscall.Kill(p.pid, r.Signal) == nil, nil // if it cannot be ended, the wait for it says so
})

// awaitedOp reports whether a pod's manifest is in place, and its program does not run.
var awaitedOp = remote.Define("pod-awaited", func(ctx context.Context, _ *remote.Session, r request) (bool, error) {
	if pod, isPod := podOf(r.Node, r.Part); !isPod || !pod.Started(ctx) {
		return false, nil
	}
	_, running := podProcess(r.Node, r.Part)
	return !running, nil
})

var restartKubeletOp = remote.Define("restart-kubelet", func(ctx context.Context, _ *remote.Session, _ remote.None) (remote.None, error) {
	return false, command("systemctl", "try-restart", "kubelet").Run(context.WithoutCancel(ctx))
})

// Insist returns a function to call over and over while waiting for a part that has been stopped. It ends the pods that
// their kubelets have left running, first gently.
func (c Cluster) Insist(part distro.Part) func(context.Context) error {
	due, signals := time.Now().Add(kubeletPatience), []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL}
	return func(ctx context.Context) error {
		if len(signals) == 0 || time.Now().Before(due) {
			return nil
		}
		signal := signals[0]
		due, signals = time.Now().Add(podGrace), signals[1:]
		for _, m := range c {
			sent, err := signalOp.Call(ctx, m.Host, signalRequest{m.Node, part, signal})
			if err != nil {
				return err
			}
			if sent {
				progress.Note(ctx, fmt.Sprintf("Ending the %s pod beside %s, which the kubelet has left running.", podName(part), m.Name))
			}
		}
		return nil
	}
}

// Hasten follows Start. It waits for each pod's program to appear, and restarts the kubelets that do not start theirs. That
// leaves their other pods running.
func (c Cluster) Hasten(ctx context.Context, part distro.Part) error {
	late := slices.Clone(c)
	_, err := Await(ctx, kubeletPatience, func() (string, error) {
		var still Cluster
		for _, m := range late {
			if awaited, err := awaitedOp.Call(ctx, m.Host, request{Node: m.Node, Part: part}); err != nil {
				return "", err
			} else if awaited {
				still = append(still, m)
			}
		}
		if late = still; len(late) > 0 {
			return "a pod has not started", nil
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	for _, m := range late {
		progress.Note(ctx, fmt.Sprintf("Restarting the kubelet beside %s, which has not started the %s pod.", m.Name, podName(part)))
		if _, err := restartKubeletOp.Call(ctx, m.Host, false); err != nil {
			progress.Note(ctx, "That failed, so restart it yourself: "+err.Error()) // the pod may yet start
		}
	}
	return nil
}

func podName(part distro.Part) string {
	if part == distro.APIServerPart {
		return "kube-apiserver"
	}
	return "etcd"
}
