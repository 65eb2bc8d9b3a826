package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

const pollEvery = 250 * time.Millisecond

// Manageable fails unless the tool knows how to stop and start etcd in every place, and that etcd would use its files.
func (ps Targets) Manageable() error {
	const byHand = "Stop etcd yourself, and leave the flag out."
	for _, p := range ps {
		node := p.State.Node
		switch {
		case node.OwnRestore("") != nil:
			return errs.Refusef(errs.Supervisor, "%s manages etcd on %s itself, so --manage-services cannot", node.Distro, p.Name).
				Because("Export a snapshot for its own tool.").Try(shell.Rescue("export", p.Name, "--to", "rescued.db")).Try(node.OwnRestore("rescued.db")...)
		case node != nil && !node.Live:
			return errs.Usagef("--manage-services cannot start the etcd of a disk that is mounted with --root").Because("Leave the flag out.")
		case !node.Manageable():
			return errs.Usagef("--manage-services: no static pod or systemd unit was found that runs etcd on %s", p.Name).Because(byHand)
		case p.State.WALDir != "" && p.State.WALDir != node.WALDir:
			// Such an etcd would find a db with no log, and found a cluster of its own on it.
			return errs.Refusef(errs.Supervisor, "the WAL of %s is to go in %s, but %s does not tell etcd so", p.Name, p.State.WALDir, node.Origin).
				Because(byHand+" Set --wal-dir there before you start it.", "Nothing was changed.")
		}
		for _, rival := range node.Rivals {
			if rival.Manifest != "" {
				return errs.Refusef(errs.Supervisor, "both %s and %s start etcd on %s", node.Etcd, rival, p.Name).
					Because("The kubelet loads every file in that folder, backups included. Move the wrong one out.", "Nothing was changed.")
			}
		}
	}
	return nil
}

type partRequest struct {
	Node *distro.Node
	Part distro.Part
	Stop bool
}

var switchOp = remote.Define("switch", func(ctx context.Context, _ *remote.Session, r partRequest) (remote.None, error) {
	return false, r.Node.Switch(context.WithoutCancel(ctx), r.Part, r.Stop)
})

var startedOp = remote.Define("started", func(ctx context.Context, _ *remote.Session, r partRequest) (bool, error) {
	return r.Node.Started(ctx, r.Part), nil
})

var apiServerOp = remote.Define("apiserver", func(_ context.Context, _ *remote.Session, n *distro.Node) (int, error) {
	return n.APIServerProcess(), nil
})

// Switch stops or starts one part in every place. It does not wait for it.
func (ps Targets) Switch(ctx context.Context, part distro.Part, stop bool) error {
	if slices.ContainsFunc(ps, func(p *Target) bool {
		return part == distro.EtcdPart || p.State.Node != nil && p.State.Node.APIServer != distro.Service{}
	}) {
		progress.Note(ctx, map[bool]string{true: "Stopping ", false: "Starting "}[stop]+string(part)+".")
	}
	// Places on one host may share an API server, so they take turns. A host that fails does not hold up the rest.
	var first error
	for _, p := range ps {
		err := fmt.Errorf("nothing that starts etcd on %s can be found any more", p.Name)
		if p.State.Node != nil {
			_, err = switchOp.Call(context.WithoutCancel(ctx), p.Host, partRequest{p.State.Node, part, stop})
		}
		first = cmp.Or(first, err)
	}
	return first
}

// Started lists the places in which a part is set to run.
func (ps Targets) Started(ctx context.Context, part distro.Part) (Targets, error) {
	var out Targets
	for _, p := range ps {
		started, err := startedOp.Call(ctx, p.Host, partRequest{Node: p.State.Node, Part: part})
		if err != nil {
			return nil, err
		}
		if started {
			out = append(out, p)
		}
	}
	return out, nil
}

// Stop stops every API server and then every etcd, and waits until each has gone. An API server that outlived its
// etcd would go on serving from its cache.
func (ps Targets) Stop(ctx context.Context, limit time.Duration) error {
	for _, part := range []distro.Part{distro.APIServerPart, distro.EtcdPart} {
		if err := ps.Switch(ctx, part, true); err != nil {
			return err
		}
		complaint, err := poll(ctx, limit, func() (string, error) { return ps.lingering(context.WithoutCancel(ctx), part) })
		if err != nil {
			return err
		}
		if complaint != "" {
			return errs.Refusef(errs.InUse, "after %s, %s", limit, complaint)
		}
	}
	return nil
}

// lingering says where a part is still running, or returns "".
func (ps Targets) lingering(ctx context.Context, part distro.Part) (string, error) {
	if part == distro.EtcdPart {
		if err := ps.survey(ctx, surveyRequest{Quick: true}); err != nil || ps.Running() == nil {
			return "", err
		}
		return ps.Running()[0].Reason, nil
	}
	for _, p := range ps {
		if pid, err := apiServerOp.Call(ctx, p.Host, p.State.Node); err != nil || pid != 0 {
			return fmt.Sprintf("the API server beside %s is still running, as process %d", p.Name, pid), err
		}
	}
	return "", nil
}

// poll calls try until it has nothing to complain of, and otherwise returns its last complaint.
func poll(ctx context.Context, limit time.Duration, try func() (complaint string, err error)) (string, error) {
	for deadline := time.Now().Add(limit); ; time.Sleep(pollEvery) {
		if complaint, err := try(); complaint == "" || err != nil || ctx.Err() != nil || time.Now().After(deadline) {
			return complaint, cmp.Or(ctx.Err(), err)
		}
	}
}
