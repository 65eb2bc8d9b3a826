package apply

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// holdBack reports whether the services must stay stopped, and if so says that in the plan. A controller manager that
// is still running would act as soon as the API servers were back, and on k3s they all start with etcd.
func (o Outage) holdBack(p *plan.Plan) bool {
	if !p.Risks.Irreversible() {
		return false
	}
	o.leaveStopped(p)
	return true
}

func (o Outage) leaveStopped(p *plan.Plan) {
	p.Notef("the services are left stopped, since the cluster would delete what is at risk")
	p.Next = o.Targets.StartCommands()
}

// Resume completes the plan of a job that an earlier run has settled, and with apply starts what that run has left stopped.
func (o Outage) Resume(ctx context.Context, p *plan.Plan, earlier Earlier, apply bool) error {
	if earlier.AtRisk && p.Status != plan.Planned {
		if err := o.Targets.reassess(ctx, o.Session, p); err != nil {
			return err
		}
	}
	switch {
	case !o.Managed:
		p.Next = o.Targets.restartCommands(Scope{Rewrites: o.Start == step.StartCluster})
		return nil
	case earlier.AtRisk:
		o.leaveStopped(p)
		p.Back = []shell.Command{o.undo().With("--apply")}
		return nil
	case !apply, p.Status == plan.Unchanged:
		return nil
	}
	if p.Status == plan.Planned {
		p.Summary = "Finished the " + p.Command + " of " + prose.List(o.Targets.Names(), 7) + " that an earlier run began, with the data that it read then."
	}
	return o.Finish(ctx, p)
}

func (o Outage) undo() shell.Command {
	return shell.Rescue("undo").With(o.Targets.Arguments()...).With(plan.ManageServices)
}

// Finish starts the services on the files that are now in place, and adds to the plan's summary how they are. It starts
// the API servers only once etcd has been shown to be sound, so that nothing is written to a bad cluster.
func (o Outage) Finish(ctx context.Context, p *plan.Plan) error {
	if o.holdBack(p) {
		p.Back = []shell.Command{o.undo().With("--apply")}
		return nil
	}
	p.Status, p.Next = plan.Done, nil
	r := restart{Outage: o, plan: p, etcds: o.Targets, whole: true, quorate: true}
	err := r.run(ctx)
	switch {
	case err != nil:
	case o.Start == step.StartOriginals:
		err = o.Targets.finishUndo(ctx)
	default:
		err = o.Targets.inTurn(ctx, restarted)
	}
	if err != nil {
		return r.notUp(err)
	}
	if r.undoable() {
		p.Back = []shell.Command{o.undo()} // it gives up what etcd has taken since, so its plan comes first
	}
	return nil
}

// restart is one attempt to bring the services back.
type restart struct {
	Outage
	plan *plan.Plan
	// etcds are the targets whose etcd is started. whole is set if they are all of their cluster, and quorate if they need
	// no other member in order to serve.
	etcds          Targets
	whole, quorate bool
	// alongside is set if the other targets start too, since they cannot be kept from it. They are not waited for.
	alongside bool
}

// undoable allows for safety rule 7, by which no part of a cluster is rewound once it has run.
func (r *restart) undoable() bool { return r.whole && r.Start != step.StartOriginals }

func (r *restart) run(ctx context.Context) error {
	if err := r.choose(ctx); err != nil || len(r.etcds) == 0 && !r.alongside {
		return err
	}
	started := r.etcds
	if r.alongside {
		started = r.Targets
	}
	if err := started.StartEtcd(ctx); err != nil || len(r.etcds) == 0 {
		return err
	}
	verdict, serves, err := r.awaitEtcd(ctx)
	if err != nil {
		return err
	}
	// One that was left running may be backing off for minutes, and is no measure of this job.
	running, err := r.Targets.Started(ctx, distro.APIServerPart)
	if err == nil {
		err = r.Targets.Start(ctx, distro.APIServerPart)
	}
	if err != nil {
		return err
	}
	awaited := slices.DeleteFunc(slices.Clone(r.etcds), func(t *Target) bool {
		return !serves || !service.HasAPIServer(t.State.Node) || r.Start == step.StartMembers && slices.Contains(running, t)
	})
	if err := awaited.awaitAPIServers(ctx, r.limit()); err != nil {
		return err
	}
	r.plan.Started, r.plan.Summary = true, r.plan.Summary+" Started it: "+verdict+"."
	if len(awaited) > 0 {
		r.plan.Summary += " The API server answers on " + prose.List(awaited.Names(), 7) + "."
	}
	if clients := r.etcds[0].State.Node.Clients(); clients != nil && r.whole {
		r.plan.Notef("now restart what uses this etcd: `%s`", shell.Run(append([]string{"docker", "restart"}, clients...)...))
	}
	if r.Start == step.StartCluster && slices.ContainsFunc(r.Targets, func(t *Target) bool { return t.State.Node.APIServer != distro.Service{} }) {
		r.plan.Notef("restart the controller managers, schedulers and kubelets, so that none acts on a stale cache")
	}
	return nil
}

func (r *restart) awaitEtcd(ctx context.Context) (verdict string, serves bool, err error) {
	if r.Start == step.StartCluster {
		verdict, err = r.etcds.AwaitHealth(ctx, r.limit())
		return verdict, true, err
	}
	serves, err = r.etcds.AwaitServing(ctx, r.limit(), !r.quorate)
	program := r.etcds[0].State.Program()
	switch {
	case !serves:
		verdict = program + " stays up, but its cluster has no leader, as when too few of the other members are running"
	case r.etcds[0].State.Kine:
		verdict = program + " stays up"
	default:
		verdict = program + " serves, and its cluster has a leader"
	}
	return verdict, serves, err
}

// choose learns from the files who the targets are. It leaves out an original that etcd would die on, where it could
// destroy evidence, a target with no member, where it would found an empty cluster, and a member that replace may have removed.
func (r *restart) choose(ctx context.Context) error {
	if r.Start == step.StartCluster {
		return nil
	}
	if err := r.Targets.survey(ctx, surveyRequest{Quick: true}); err != nil {
		return err
	}
	defer r.Session.CloseSources()
	check := session.Check{ReadOptions: allButRows, Verify: session.VerifyNever}
	if r.Start == step.StartOriginals {
		check.ReadOptions = source.Whole
	}
	r.etcds = nil
	var voters []etcd.ID
	var unfit []string
	for _, t := range r.Targets {
		if job := t.last(); job.Join != nil && job.Phase == jobfile.Undone {
			r.plan.Next = append(r.plan.Next, shell.Rescue("replace", t.Name, plan.ManageServices))
			continue
		}
		if !t.State.HasMember {
			if !t.pod().Together {
				r.plan.Notef(holdsNoMember, t.Name)
			}
			continue
		}
		m, err := r.Session.Examine(ctx, t.Site, check)
		if err != nil {
			return err
		}
		if r.Start == step.StartOriginals && wouldFail(m) {
			unfit = append(unfit, t.Name)
			continue
		}
		t.Member, voters, r.etcds = m.ID(), m.Membership.ConfState().Voters, append(r.etcds, t)
	}
	absent := slices.DeleteFunc(slices.Clone(voters), func(id etcd.ID) bool {
		return slices.ContainsFunc(r.etcds, func(t *Target) bool { return t.Member == id })
	})
	r.whole, r.quorate = len(absent) == 0, len(absent) == 0 || len(voters)-len(absent) >= etcd.Quorum(len(voters))
	if !r.choosePods() && unfit != nil {
		r.plan.Notef("%s would not run on the original files of %s, so it is left stopped there", r.Targets[0].State.Program(), prose.List(unfit, 7))
		r.plan.Next = []shell.Command{shell.Rescue("diagnose").With(r.Targets.Arguments()...)}
	}
	return nil
}

func wouldFail(m *facts.Source) bool {
	starts, known := forecast.Starts(m, etcd.Version{})
	return known && !starts
}

// notUp says how to go on, and how to go back, when the files are in place and the services are not up.
func (r *restart) notUp(cause error) error {
	failure := errs.From(cause)
	for _, note := range r.plan.Notes {
		failure.Because("Note: " + note + ".")
	}
	const goOn = "The logs on those hosts say more. Once the cause is mended, the same command waits again."
	if !r.undoable() {
		return failure.Because(goOn).Try(shell.Rescue("diagnose").With(r.Targets.Arguments()...))
	}
	return failure.Because(goOn + " To go back to the old files instead:").Try(r.undo().With("--apply", plan.AcceptLoss))
}
