package restore

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// managed is a restore that stops and starts the services itself.
func (j *restoreJob) managed(ctx context.Context) (*plan.Plan, error) {
	if err := j.targets.Manageable(); err != nil {
		return nil, err
	}
	if err := j.preflight(ctx); err != nil || !j.Apply {
		return j.plan, err
	}
	etcds, err := j.targets.Started(ctx, distro.EtcdPart)
	if err != nil {
		return nil, err
	}
	apiServers, err := j.targets.Started(ctx, distro.APIServerPart)
	if err != nil {
		return nil, err
	}
	if err := j.stopAndInstall(ctx); err != nil {
		return j.plan, j.giveUp(ctx, err, etcds, apiServers)
	}
	if j.holdBack() {
		return j.plan, j.targets.Restarted(ctx) // or else the same command, run again, would start them
	}
	return j.plan, j.start(ctx)
}

// holdBack reports whether the services must stay stopped, and if so says that in the plan. A controller manager that
// is still running would act as soon as the API servers were back, and on k3s they all start with etcd.
func (j *restoreJob) holdBack() bool {
	if !j.plan.Risks.Irreversible() {
		return false
	}
	j.plan.Notef("the services are left stopped, since the cluster would delete what is at risk")
	j.plan.Next = j.targets.StartCommands()
	return true
}

// stopAndInstall draws the plan afresh once the services are down, since the files could change until then.
func (j *restoreJob) stopAndInstall(ctx context.Context) error {
	if err := j.targets.Stop(ctx, j.Wait); err != nil {
		return err
	}
	j.session.CloseSources()
	j.plan, j.sources, j.outlined = plan.New("restore"), nil, false
	if err := j.targets.Refresh(ctx, j.KeepOriginalsIn, true); err != nil {
		return err
	}
	d, err := j.prepare(ctx)
	if err != nil {
		return err
	}
	return j.install(ctx, d)
}

// preflight finds what it can before anything is stopped.
func (j *restoreJob) preflight(ctx context.Context) error {
	if j.targets.Running() == nil {
		return j.fullPlan(ctx)
	}
	if j.SavePlan != "" {
		return errs.Refusef(errs.InUse, "a plan cannot be saved until etcd has been stopped, since its inputs keep changing").
			Try(j.targets.StopCommands()...)
	}
	// A member in a crash loop can often be read between its attempts. That is good enough to show, never to act on.
	if !j.Apply && j.fullPlan(ctx) == nil {
		j.plan.Notef("etcd is still being restarted, so its data is read again once it has stopped")
		return nil
	}
	j.plan = plan.New("restore")
	return j.outline(ctx)
}

func (j *restoreJob) fullPlan(ctx context.Context) error {
	opts := j.Options
	if j.Apply {
		j.SavePlan = "" // the plan that counts is drawn once the services are down
	}
	_, err := j.prepare(ctx)
	j.Options = opts
	j.plan.Steps = slices.Concat([]step.Step{step.StopServices}, j.plan.Steps)
	if !j.holdBack() {
		j.plan.Steps = append(j.plan.Steps, step.StartServices)
	}
	return err
}

// outline says only what will be done, since the files of a running member cannot be read reliably.
func (j *restoreJob) outline(ctx context.Context) error {
	p := j.plan
	j.outlined = true
	j.session.CloseSources()
	if err := j.checkArguments(ctx); err != nil {
		return err
	}
	// A member that has run since its plan was made is no reason to stop a cluster.
	if err := j.checkInputs(ctx); err != nil {
		return err
	}
	p.Summary = "Stop etcd, and restore " + prose.List(j.targets.Names(), 7) + " as a new cluster."
	p.Steps = []step.Step{step.StopServices, step.PlanOnceStopped, step.StartServices}
	p.Notef("etcd is running, so what the data holds, and what would be lost, is known only once it has stopped")
	j.targets.Check(p, apply.Room{KeepIn: j.KeepOriginalsIn, Scratch: j.session.Scratch()})
	if j.Apply {
		return p.Refusal()
	}
	return nil
}

// checkArguments keeps a mistyped source, --trust or member list from costing a running cluster its service.
func (j *restoreJob) checkArguments(ctx context.Context) error {
	if err := cluster.CheckFlags(j.plannerInput()); err != nil {
		return err
	}
	if err := j.connectSources(ctx); err != nil {
		return err
	}
	if _, err := session.Trusted(j.Trust, j.sources); err != nil {
		return err
	}
	for _, site := range j.otherSources() {
		m, err := j.session.Examine(ctx, site, session.Check{ReadOptions: source.Whole, Verify: session.VerifyNever})
		if err != nil {
			return err
		}
		if err := session.CheckSource(m, j.SkipHashCheck); err != nil {
			return err
		}
	}
	return nil
}

// giveUp starts again what was running before, unless the job has left some member fenced or replaced. What the
// operator had stopped stays stopped, since etcd may destroy evidence when it starts.
func (j *restoreJob) giveUp(ctx context.Context, cause error, etcds, apiServers apply.Targets) error {
	ctx = context.WithoutCancel(ctx)
	before := xslices.Map(j.targets, func(p *apply.Target) apply.State { return p.State })
	unknown := j.targets.Refresh(ctx, "", false) != nil
	if unknown || j.targets.HalfDone() || j.targets.Installed(j.plan.Token) {
		failure := errs.From(cause).Because("The services are still stopped. The same command carries on from here, and starts them.")
		for i, place := range j.targets {
			place.State.Node = cmp.Or(place.State.Node, before[i].Node)
		}
		return failure.Try(shell.Comment("or, once no restore is left half-way, start the old members by hand:")).
			Try(j.targets.StartCommands()...)
	}
	// An etcd that does not start is no reason to leave the API servers down: the others may have a quorum.
	etcdErr := etcds.Start(ctx, distro.EtcdPart)
	apiServerErr := apiServers.Start(ctx, distro.APIServerPart)
	if err := cmp.Or(etcdErr, apiServerErr); err != nil {
		return errs.From(cause).Because("The services could not be started again: " + err.Error() + ". Start them by hand:").
			Try(j.targets.StartCommands()...)
	}
	if len(etcds)+len(apiServers) == 0 {
		return cause
	}
	return errs.From(cause).Because("The services have been started again, on the old data.")
}

// start starts the API servers only once etcd has been shown to be sound, so that nothing is written to a bad cluster.
func (j *restoreJob) start(ctx context.Context) error {
	verdict, err := "", j.targets.Start(ctx, distro.EtcdPart)
	if err == nil {
		verdict, err = j.targets.AwaitHealth(ctx, j.Wait)
	}
	if err == nil {
		err = j.targets.Start(ctx, distro.APIServerPart)
	}
	if err == nil {
		err = j.targets.Restarted(ctx)
	}
	if err != nil {
		return j.notUp(ctx, err)
	}
	names := prose.List(j.targets.Names(), 7)
	j.plan.Status, j.plan.Started, j.plan.Summary = plan.Done, true, "Restored "+names+" and started it: "+verdict+"."
	if j.plan.Data == nil {
		j.plan.Summary = "Finished the restore of " + names + " that an earlier run began, with the data that it read then, " +
			"and started it: " + verdict + "."
	}
	if slices.ContainsFunc(j.targets, func(p *apply.Target) bool { return p.State.Node.APIServer != distro.Service{} }) {
		j.plan.Notef("restart the controller managers, schedulers and kubelets, so that none acts on a stale cache")
	}
	return nil
}

// notUp says how to go on, and how to go back, when the new members are installed and the cluster is not up.
func (j *restoreJob) notUp(ctx context.Context, cause error) error {
	failure := errs.From(cause)
	for _, note := range j.plan.Notes {
		failure.Because("Note: " + note + ".")
	}
	failure.Because("etcd's own log on those hosts says more. Once the cause is mended, the same command waits again. " +
		"To go back to the old files instead:")
	// The commands depend on where the manifests are now. A host that is out of reach gets none.
	_ = j.targets.Refresh(context.WithoutCancel(ctx), "", false)
	undo := apply.UndoCommand(j.targets.Names()).With(plan.AcceptLoss)
	return failure.Try(j.targets.StopCommands()...).Try(shell.Comment("once etcd has stopped:"), undo).Try(j.targets.StartCommands()...)
}
