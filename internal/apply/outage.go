package apply

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// defaultWait allows for a kubelet, which rereads its manifests every 20 s and gives a pod 30 s to stop.
const defaultWait = 3 * time.Minute

// Outage is the time for which a command needs its targets' services stopped. Either the tool manages it, or the plan
// tells the operator how.
type Outage struct {
	Targets Targets
	Session *session.Session
	Managed bool
	// Offer is set if the operator could add --manage-services to the command.
	Offer bool
	// Wait limits each wait. Zero stands for the default.
	Wait   time.Duration
	KeepIn string
	// Start is how the services come back.
	Start step.Services
}

// Scope is how much of a cluster a job changes.
type Scope struct {
	// Rewrites is set if clients will find another history than they have seen, which an API server's cache would miss.
	Rewrites bool
	// Members are those of a cluster that carries on without the target. It is nil if the targets are all of it.
	Members []etcd.Member
	// Peers are the other running members that the operator has named.
	Peers []session.Runner
}

// parts lists what is stopped, in order. An API server that outlived its etcd would go on serving from its cache.
func (s Scope) parts() []distro.Part {
	if s.Rewrites {
		return []distro.Part{distro.APIServerPart, distro.EtcdPart}
	}
	return []distro.Part{distro.EtcdPart}
}

func (o Outage) limit() time.Duration { return cmp.Or(o.Wait, defaultWait) }

// Validate fails if the services are to be managed, and cannot be.
func (o Outage) Validate() error {
	switch {
	case !o.Managed:
		return nil
	case o.Session.Offline:
		return errs.Usagef("--manage-services asks the members whether they are up, which --offline forbids")
	}
	return o.Targets.Manageable()
}

// Plan adds to a plan what the outage takes, and what stands in its way.
func (o Outage) Plan(ctx context.Context, p *plan.Plan, scope Scope) error {
	running := o.Targets.Running()
	if !o.Managed {
		p.Next = o.Targets.restartCommands(scope)
	}
	if !o.Managed && running == nil {
		return nil
	}
	if atStake, err := o.quorumAtStake(ctx, scope); err != nil || atStake != nil {
		p.Obstacles, p.Next = append(atStake, p.Obstacles...), nil
		return err
	}
	o.noteCollateral(p)
	o.notePods(p)
	manageable := o.Managed || o.Offer && !o.Session.Offline && o.Targets.Manageable() == nil
	var first []plan.Obstacle
	if manageable {
		var err error
		if first, err = o.Targets.Unmanageable(ctx, scope.parts()...); err != nil {
			return err
		}
	}
	if o.Managed {
		o.addSteps(p, scope)
	} else {
		for _, r := range running {
			r.Manageable, r.Stop = manageable, Targets{o.Targets.named(r.Target)}.stopCommands(scope)
			first = append(first, r)
		}
	}
	p.Obstacles = append(first, p.Obstacles...)
	return nil
}

func (o Outage) addSteps(p *plan.Plan, scope Scope) {
	stop, start := step.StopEtcd, o.Start
	if len(o.Targets) > 0 && len(o.Targets.onHosts()) == 0 {
		stop, start = o.podSteps()
	} else if scope.Rewrites {
		stop = step.StopAll
	}
	p.Steps = slices.Insert(p.Steps, 0, step.Step(stop))
	if !o.holdBack(p) {
		p.Steps = append(p.Steps, start)
	}
}

// quorumAtStake applies safety rule 12 to each target that runs as one member of several.
func (o Outage) quorumAtStake(ctx context.Context, scope Scope) (obstacles []plan.Obstacle, err error) {
	if scope.Members == nil {
		return nil, nil
	}
	runners, err := o.Session.Runners(ctx, o.Targets.sites())
	peers := xslices.Map(scope.Peers, func(peer session.Runner) *health.Status { return peer.Live })
	for _, r := range runners {
		if obstacle, atStake := plan.QuorumWithout(r.Site.Name, r.Live, scope.Members, peers); atStake {
			obstacles = append(obstacles, obstacle)
		}
	}
	return obstacles, err
}

func (o Outage) noteCollateral(p *plan.Plan) {
	for _, t := range o.Targets {
		notes := []string{service.Collateral(t.State.Node)}
		if o.Managed {
			notes = append(notes, service.StandIn(t.State.Node))
		}
		for _, note := range notes {
			if note != "" && !slices.Contains(p.Notes, note) {
				p.Notes = append(p.Notes, note)
			}
		}
	}
}

func (ts Targets) stopCommands(scope Scope) []shell.Command {
	return ts.commands(func(n *distro.Node) []shell.Command { return service.Stops(n, scope.parts()...) })
}

// restartCommands leaves out an API server that the job does not stop, unless the operator has stopped it.
func (ts Targets) restartCommands(scope Scope) []shell.Command {
	return ts.commands(func(n *distro.Node) []shell.Command {
		if scope.Rewrites || n == nil || n.APIServer.Aside != "" {
			return service.StartCommands(n)
		}
		return service.Starts(n, distro.EtcdPart)
	})
}

// Unmanageable finds the supervisors that would not stop or start these parts.
func (ts Targets) Unmanageable(ctx context.Context, parts ...distro.Part) (obstacles []plan.Obstacle, err error) {
	obstacles = ts.podObstacles(ctx)
	for _, t := range ts.onHosts() {
		for _, part := range parts {
			inability, err := t.service().Unable(ctx, part, part == distro.EtcdPart && t.State.Holder != nil)
			if err != nil {
				return nil, err
			}
			if inability.Why == "" {
				continue
			}
			if inability.Mend != nil && !t.State.HasMember { // or the supervisor would start an empty cluster
				inability.Mend = append(service.StopCommands(t.State.Node), inability.Mend...)
			}
			obstacles = append(obstacles, plan.Unmanageable{Target: t.Name, Why: inability.Why, Mend: advice.On(t.Name, inability.Mend...)})
			break
		}
	}
	return obstacles, nil
}

// Run stops the services, does the work, and starts them again. The files can change until they are stopped, so work
// draws its plan afresh.
func (o Outage) Run(ctx context.Context, scope Scope, work func() (*plan.Plan, error)) (*plan.Plan, error) {
	if err := o.Session.Release(ctx); err != nil {
		return nil, err
	}
	before, err := o.look(ctx, scope)
	if err != nil {
		return nil, err
	}
	var p *plan.Plan
	if err = o.Targets.stop(ctx, o.limit(), scope.parts()...); err == nil {
		err = o.Targets.Refresh(ctx, o.KeepIn, true)
	}
	if err == nil {
		p, err = work()
	}
	switch {
	case err != nil:
		return p, o.giveUp(ctx, err, before)
	case p.Status == plan.Unchanged:
		p.Notef("that was known only once the services had stopped, and they have been started again")
		return p, before.restart(ctx)
	}
	return p, o.Finish(ctx, p)
}

// status is how the targets stood before an outage.
type status struct {
	states []State
	// started has the targets on which each part that is to be stopped was set to run.
	started map[distro.Part]Targets
}

func (o Outage) look(ctx context.Context, scope Scope) (s status, err error) {
	s = status{xslices.Map(o.Targets, func(t *Target) State { return t.State }), map[distro.Part]Targets{}}
	for _, part := range scope.parts() {
		if s.started[part], err = o.Targets.Started(ctx, part); err != nil {
			break
		}
	}
	return s, err
}

// restart starts the API servers even if an etcd does not start, since the others may have a quorum.
func (s status) restart(ctx context.Context) error {
	etcdErr := s.started[distro.EtcdPart].Start(ctx, distro.EtcdPart)
	apiServerErr := s.started[distro.APIServerPart].Start(ctx, distro.APIServerPart)
	return cmp.Or(etcdErr, apiServerErr)
}

// giveUp starts again what was running before, unless the job has left some member fenced or replaced. What the
// operator had stopped stays stopped, since etcd may destroy evidence when it starts.
func (o Outage) giveUp(ctx context.Context, cause error, before status) error {
	ctx = context.WithoutCancel(ctx)
	touched := o.Targets.Refresh(ctx, "", false) != nil || o.Targets.HalfDone()
	for i, t := range o.Targets {
		was, now := before.states[i].lastJob(), t.last()
		touched = touched || now.InPlace && now.ID != was.ID || now.ID == was.ID && now.Phase != was.Phase
		t.State.Node = cmp.Or(t.State.Node, before.states[i].Node)
	}
	if touched || o.hookHasRun(before) {
		return errs.From(cause).Because("The services are still stopped. The same command carries on from here, and starts them.")
	}
	if err := before.restart(ctx); err != nil {
		return errs.From(cause).Because("The services could not be started again: " + err.Error() + ". Start them by hand:").
			Try(o.Targets.StartCommands()...)
	}
	if len(before.started[distro.EtcdPart])+len(before.started[distro.APIServerPart]) == 0 {
		return cause
	}
	return errs.From(cause).Because("The services have been started again, on the old data.")
}
