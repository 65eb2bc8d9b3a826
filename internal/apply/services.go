package apply

import (
	"cmp"
	"context"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/handover"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// service describes the target's etcd as it was last surveyed.
func (t *Target) service() service.Member {
	return service.Member{Name: t.Name, Host: t.Host, Node: t.State.Node, ID: cmp.Or(t.Member, t.last().Member)}
}

func (ts Targets) services() service.Cluster { return xslices.Map(ts, (*Target).service) }

// Manageable fails unless the tool knows how to stop and start etcd on every target, and that etcd would use its files.
func (ts Targets) Manageable() error {
	for _, t := range ts {
		if err := t.manageable(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) manageable() error {
	const byHand = "Stop etcd yourself, and leave the flag out."
	node := t.State.Node
	switch {
	case node.OwnsMembership():
		// The data has not been read yet, so the members are not known.
		own := handover.Cluster{Place: t.Name, Node: node}.Export(t.Name)
		return errs.Refusef(errs.Supervisor, "%s manages etcd on %s itself, so --manage-services cannot", node.Distro, t.Name).
			Because("Export a snapshot for its own tool. export then prints these steps with the members filled in.", own.Text).
			Try(shell.Chain(own.Commands...))
	case node != nil && !node.Live:
		return errs.Usagef("--manage-services cannot start the etcd of a disk that is mounted with --root").Because("Leave the flag out.")
	case node.Container().Disposable():
		return errs.Refusef(errs.Supervisor, "--manage-services could not start the container of %s again", t.Name).
			Because("Note: "+service.Collateral(node)+".", "Nothing was changed.")
	case !service.Manageable(node):
		return errs.Usagef("--manage-services: no static pod, container or systemd unit was found that runs etcd on %s", t.Name).Because(byHand)
	case t.State.WALDir != "" && t.State.WALDir != node.WALDir:
		// Such an etcd would find a db with no log, and found a cluster of its own on it.
		return errs.Refusef(errs.Supervisor, "the WAL of %s is to go in %s, but %s does not tell etcd so",
			t.Name, t.State.WALDir, node.Origin).
			Because(byHand+" Set --wal-dir there before you start it.", "Nothing was changed.")
	}
	for _, rival := range node.Rivals {
		if rival.Manifest != "" {
			return errs.Refusef(errs.Supervisor, "both %s and %s start etcd on %s", node.Etcd, rival, t.Name).
				Because("The kubelet loads every file in that folder, backups included. Move the wrong one out.", "Nothing was changed.")
		}
	}
	return nil
}

// Start starts one part on every target, as it was before. It does not wait for it to serve.
func (ts Targets) Start(ctx context.Context, part distro.Part) error {
	if part == distro.EtcdPart {
		if err := ts.startPods(ctx, true); err != nil {
			return err
		}
	}
	ts = ts.onHosts()
	if err := ts.services().Start(ctx, part); err != nil {
		return err
	}
	if err := ts.services().Hasten(ctx, part); ctx.Err() == nil { // an interrupted job must still start its other parts
		return err
	}
	return nil
}

// Started lists the targets on which a part is set to run.
func (ts Targets) Started(ctx context.Context, part distro.Part) (Targets, error) {
	var out Targets
	for _, t := range ts {
		started, err := t.service().Started(ctx, part)
		if err != nil {
			return nil, err
		}
		if started {
			out = append(out, t)
		}
	}
	return out, nil
}

// StopEtcd stops etcd alone on every target, and waits until it has gone.
func (ts Targets) StopEtcd(ctx context.Context, limit time.Duration) error {
	return ts.stop(ctx, limit, distro.EtcdPart)
}

// StartEtcd starts etcd alone on every target. AwaitServing and AwaitHealth wait for it.
func (ts Targets) StartEtcd(ctx context.Context) error {
	if err := ts.startPods(ctx, false); err != nil {
		return err
	}
	if err := ts.onHosts().Start(ctx, distro.EtcdPart); err != nil {
		return err
	}
	return ts.rejoinPods(ctx)
}

// stop stops each part on every target in turn, and waits until it has gone.
func (ts Targets) stop(ctx context.Context, limit time.Duration, parts ...distro.Part) error {
	for _, part := range parts {
		if part == distro.EtcdPart {
			if err := ts.stopPods(ctx); err != nil {
				return err
			}
		}
		onHosts := ts.onHosts().services()
		if err := onHosts.Stop(ctx, part); err != nil {
			return err
		}
		if err := ts.awaitStop(ctx, limit, part, onHosts.Insist(part)); err != nil {
			return err
		}
	}
	return nil
}

// awaitStop calls insist, unless that is nil, each time that it finds the part still running.
func (ts Targets) awaitStop(ctx context.Context, limit time.Duration, part distro.Part, insist func(context.Context) error) error {
	problem, err := service.Await(ctx, limit, func() (string, error) {
		problem, err := ts.stillRunning(context.WithoutCancel(ctx), part)
		if err == nil && problem != "" && insist != nil {
			err = insist(context.WithoutCancel(ctx))
		}
		return problem, err
	})
	if err == nil && problem != "" {
		err = errs.Refusef(errs.InUse, "after %s, %s", limit, problem)
	}
	return err
}

// stillRunning says where a part is still running, or returns "".
func (ts Targets) stillRunning(ctx context.Context, part distro.Part) (string, error) {
	if part == distro.APIServerPart {
		return ts.services().RunningAPIServer(ctx)
	}
	if err := ts.survey(ctx, surveyRequest{Quick: true}); err != nil || ts.Running() == nil {
		return "", err
	}
	return ts.Running()[0].String(), nil
}
