package apply

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// AwaitHealth waits until the members that were just started have a leader and equal hashes, and describes them.
func (ts Targets) AwaitHealth(ctx context.Context, limit time.Duration) (string, error) {
	return health.Await(ctx, ts.services(), limit)
}

// A server that will die on its files does so within settleTime, plus the time that it takes to load them.
const (
	settleTime = 8 * time.Second
	loadRate   = 30 << 20 // bytes a second
)

// uptime is how long one process has been seen to hold a target.
type uptime struct {
	pid   int
	since time.Time
}

// settled takes the target's latest survey into account.
func (u *uptime) settled(t *Target) bool {
	holder := t.State.Holder
	if holder == nil {
		*u = uptime{}
		return false
	}
	if u.since.IsZero() || holder.PID != u.pid {
		*u = uptime{holder.PID, time.Now()}
	}
	return time.Since(u.since) > settleTime+time.Duration(t.State.Size/loadRate)*time.Second
}

// AwaitServing waits until every target serves. With peersMayBeDown it returns false, and no error, as soon as they have
// all stayed up without a quorum. kine cannot be asked, so for it staying up must do.
func (ts Targets) AwaitServing(ctx context.Context, limit time.Duration, peersMayBeDown bool) (serves bool, err error) {
	uptimes := make([]uptime, len(ts))
	problem, err := service.Await(ctx, limit, func() (problem string, err error) {
		if err := ts.survey(ctx, surveyRequest{Quick: true}); err != nil {
			return "", err
		}
		settled := make([]bool, len(ts))
		for i, t := range ts {
			settled[i] = uptimes[i].settled(t)
		}
		answers, err := session.Each(ts, func(t *Target) (health.Status, error) { return t.ask(ctx) })
		serves = true
		for i, t := range ts {
			switch answer := &answers[i]; {
			case answer.Serves(), t.State.Kine && settled[i]:
			case t.State.Holder == nil || t.State.Kine:
				problem = fmt.Sprintf("%s does not stay up on %s", t.State.Program(), t.Name)
			case peersMayBeDown && settled[i] && answer.Stuck() && answer.Silence != health.NotListening:
				serves = false
			default:
				problem = t.Name + ": " + answer.Problem()
			}
		}
		return problem, err
	})
	if err == nil && problem != "" {
		err = errs.New("the files are in place and the service was started, but it is not up after %s", limit).Because(problem)
	}
	return serves, err
}

func (t *Target) ask(ctx context.Context) (health.Status, error) {
	if t.State.Kine || t.State.Holder == nil {
		return health.Status{Silence: health.NoAddress}, nil
	}
	return health.AskOn(ctx, t.Host, health.Query{DataDir: t.State.Dir, Node: t.State.Node, Member: t.service().ID})
}

func (ts Targets) awaitAPIServers(ctx context.Context, limit time.Duration) error {
	problem, err := service.Await(ctx, limit, func() (string, error) { return ts.services().SilentAPIServer(ctx) })
	if err == nil && problem != "" {
		err = errs.New("etcd is up, but after %s %s", limit, problem)
	}
	return err
}
