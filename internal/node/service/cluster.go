package service

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Member is one etcd, and the way to its host.
type Member struct {
	// Name is its data dir, as the operator typed it.
	Name string
	Host *remote.Host
	// Node is nil if nothing that starts it can be found.
	Node *distro.Node
	// ID is the member that its data dir holds.
	ID etcd.ID
}

// Cluster is the members that are stopped and started together.
type Cluster []Member

type request struct {
	Node *distro.Node
	Part distro.Part
	// Running is set if the program is known to run.
	Running bool
}

// A stop or start that has begun is seen through, even if the connection drops.
var (
	stopOp = remote.Define("stop", func(ctx context.Context, _ *remote.Session, r request) (remote.None, error) {
		return false, runAll(context.WithoutCancel(ctx), Of(r.Node, r.Part).Stop())
	})
	startOp = remote.Define("start", func(ctx context.Context, _ *remote.Session, r request) (remote.None, error) {
		return false, runAll(context.WithoutCancel(ctx), Of(r.Node, r.Part).Start())
	})
)

var startedOp = remote.Define("started", func(ctx context.Context, _ *remote.Session, r request) (bool, error) {
	return Of(r.Node, r.Part).Started(ctx), nil
})

var apiServerOp = remote.Define("apiserver", func(_ context.Context, _ *remote.Session, n *distro.Node) (int, error) {
	p, _ := apiServerProcess(n)
	return p.pid, nil
})

var silenceOp = remote.Define("apiserver-silence", func(ctx context.Context, _ *remote.Session, n *distro.Node) (string, error) {
	return apiServerSilence(ctx, n), nil
})

var unableOp = remote.Define("unable", func(ctx context.Context, _ *remote.Session, r request) (Inability, error) {
	return Of(r.Node, r.Part).Unable(ctx, r.Running), nil
})

// Stop stops one part on every host. It does not wait for it.
func (c Cluster) Stop(ctx context.Context, part distro.Part) error {
	return c.inTurn(ctx, "Stopping", stopOp, part)
}

// Start starts one part on every host. It does not wait for it.
func (c Cluster) Start(ctx context.Context, part distro.Part) error {
	return c.inTurn(ctx, "Starting", startOp, part)
}

// inTurn takes the members one by one, since those on one host may share an API server. A host that fails does not hold
// up the rest, and the first failure is returned.
func (c Cluster) inTurn(ctx context.Context, verb string, op remote.Op[request, remote.None], part distro.Part) (first error) {
	if slices.ContainsFunc(c, func(m Member) bool { return m.has(part) }) {
		progress.Note(ctx, verb+" "+string(part)+".")
	}
	for _, m := range c {
		var err error
		if m.Node == nil {
			err = fmt.Errorf("nothing that starts etcd on %s can be found any more", m.Name)
		} else {
			_, err = op.Call(context.WithoutCancel(ctx), m.Host, request{Node: m.Node, Part: part})
		}
		if first == nil {
			first = err
		}
	}
	return first
}

func (m Member) has(part distro.Part) bool {
	return part == distro.EtcdPart || m.Node != nil && m.Node.APIServer != distro.Service{}
}

// Started reports whether a part is set to run, whether or not it manages to.
func (m Member) Started(ctx context.Context, part distro.Part) (bool, error) {
	return startedOp.Call(ctx, m.Host, request{Node: m.Node, Part: part})
}

// Unable says why a part's supervisor would not stop or start it. running is set if the program is known to run.
func (m Member) Unable(ctx context.Context, part distro.Part, running bool) (Inability, error) {
	return unableOp.Call(ctx, m.Host, request{m.Node, part, running})
}

// SilentAPIServer says where an API server does not answer, or returns "". Every member must have one.
func (c Cluster) SilentAPIServer(ctx context.Context) (string, error) {
	for _, m := range c {
		if why, err := silenceOp.Call(ctx, m.Host, m.Node); err != nil {
			return "", err
		} else if why != "" {
			return fmt.Sprintf("the API server beside %s does not answer: %s", m.Name, why), nil
		}
	}
	return "", nil
}

// RunningAPIServer says where an API server is still running, or returns "".
func (c Cluster) RunningAPIServer(ctx context.Context) (string, error) {
	for _, m := range c {
		if !m.has(distro.APIServerPart) {
			continue
		}
		pid, err := apiServerOp.Call(ctx, m.Host, m.Node)
		if err != nil {
			return "", err
		}
		if pid != 0 {
			return fmt.Sprintf("the API server beside %s is still running, as process %d", m.Name, pid), nil
		}
	}
	return "", nil
}

const pollEvery = 250 * time.Millisecond

// Await calls check until it finds no problem. If the limit passes first, it returns the last one.
func Await(ctx context.Context, limit time.Duration, check func() (problem string, err error)) (string, error) {
	deadline := time.Now().Add(limit)
	for {
		problem, err := check()
		switch {
		case ctx.Err() != nil:
			return problem, ctx.Err()
		case problem == "" || err != nil || time.Now().After(deadline):
			return problem, err
		}
		time.Sleep(pollEvery)
	}
}
