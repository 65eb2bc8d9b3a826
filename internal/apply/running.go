package apply

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Running lists the targets that etcd is using or is about to use.
func (ts Targets) Running() (running []plan.Running) {
	stopped := map[string]bool{} // one stop serves for a whole StatefulSet
	for _, t := range ts {
		why := t.State.Supervisor.String()
		if t.State.Holder != nil {
			why = t.State.Holder.String()
		}
		if why != "" && t.State.Node.Container().Disposable() { // a plain stop would do harm, or nothing
			why += ". But " + service.Collateral(t.State.Node)
		}
		if pod := t.pod(); why != "" && !stopped[pod.Whole()] {
			stopped[pod.Whole()] = pod.Together
			running = append(running, plan.Running{
				Program: t.State.Program(), Target: t.Name, Why: why, Held: t.State.Holder != nil, Stop: Targets{t}.StopCommands(),
			})
		}
	}
	return running
}

// Held reports whether a server has the files of some target open.
func (ts Targets) Held() bool {
	return slices.ContainsFunc(ts, func(t *Target) bool { return t.State.Holder != nil })
}

func (ts Targets) sites() []*session.Site {
	return xslices.Map(ts, func(t *Target) *session.Site { return t.Site })
}

// AwaitExit gives a pod whose manifest the operator has just moved the time to stop, which the move does not wait for.
func (o Outage) AwaitExit(ctx context.Context) error {
	leaving := slices.DeleteFunc(slices.Clone(o.Targets), func(t *Target) bool {
		return t.pod().State != distro.PodLeaving && (t.State.Holder == nil || t.State.Node == nil || t.State.Node.Etcd.Aside == "")
	})
	if len(leaving) == 0 {
		return nil
	}
	if stuck, err := leaving.onHosts().Unmanageable(ctx, distro.EtcdPart); err != nil || stuck != nil {
		return err
	}
	if err := leaving.awaitStop(ctx, o.limit(), distro.EtcdPart, nil); err != nil {
		return err
	}
	return o.Targets.Refresh(ctx, o.KeepIn, true)
}

// Draw calls draw, which makes a plan, with each running target and source read from a copy of one moment.
func (o Outage) Draw(ctx context.Context, sources []session.Runner, draw func() error) error {
	sites := xslices.Map(sources, func(r session.Runner) *session.Site { return r.Site })
	var looping []*session.Site
	for _, t := range o.Targets {
		if t.State.Holder != nil {
			sites = append(sites, t.Site)
		} else if t.State.Supervised() && t.State.HasMember {
			looping = append(looping, t.Site)
		}
	}
	if err := o.Session.HoldStill(ctx, sites); err != nil {
		return err
	}
	err := draw()
	if err == nil || looping == nil || errs.From(err).Code != errs.InUse {
		return err
	}
	// A member in a crash loop can mostly be read in place, between its attempts.
	o.Session.CloseSources()
	if err := o.Session.HoldStill(ctx, looping); err != nil {
		return err
	}
	return draw()
}

// NoteRunning says that a plan was drawn from files that are still changing, if it was.
func (o Outage) NoteRunning(p *plan.Plan, revision etcd.Revision) {
	if o.Targets.Held() {
		p.Notef("%s is running, so this is as of revision %d", o.Targets[0].State.Program(), revision)
	}
}

// RefuseToSave is the error for saving a plan whose inputs keep changing, or nil. sources are those that are in use.
func (o Outage) RefuseToSave(sources []session.Runner) error {
	names := xslices.Map(sources, func(r session.Runner) string { return r.Site.Name })
	for _, r := range o.Targets.Running() {
		if r.Held || o.Managed {
			names = append(names, r.Target)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return errs.Refusef(errs.InUse, "a plan cannot be saved while %s is in use, since its inputs keep changing", names[0]).
		Because("Leave out --save-plan. The plan then says how to go on.")
}
