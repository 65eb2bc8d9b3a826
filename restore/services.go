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
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// managed is a restore that stops and starts the services itself.
func (r *run) managed(ctx context.Context) (*plan.Plan, error) {
	if err := r.places.Manageable(); err != nil {
		return nil, err
	}
	if err := r.preflight(ctx); err != nil || !r.Apply {
		return r.plan, err
	}
	etcds, err := r.places.Started(ctx, distro.EtcdPart)
	apiServers, err2 := r.places.Started(ctx, distro.APIServerPart)
	if err = cmp.Or(err, err2); err != nil {
		return nil, err
	}
	if err = r.places.Stop(ctx, r.Wait); err == nil {
		r.session.CloseSources()
		r.plan, r.sources = plan.New("restore"), nil
		err = r.places.Refresh(ctx, r.KeepOriginalsIn, true)
	}
	if err == nil {
		err = r.prepare(ctx)
	}
	if err == nil {
		err = r.install(ctx)
	}
	if err != nil {
		return r.plan, r.giveUp(ctx, err, etcds, apiServers)
	}
	return r.plan, r.start(ctx)
}

// preflight finds what it can before anything is stopped.
func (r *run) preflight(ctx context.Context) error {
	if r.places.Running() == nil {
		return r.fullPlan(ctx)
	}
	if r.SavePlan != "" {
		return errs.Refusef(errs.InUse, "a plan cannot be saved until etcd has been stopped, since its inputs keep changing").Try(r.places.Commands(true)...)
	}
	// A member in a crash loop can often be read between its attempts. That is good enough to show, never to act on.
	if !r.Apply && r.fullPlan(ctx) == nil {
		r.plan.Notef("etcd is still being restarted, so its data is read again once it has stopped")
		return nil
	}
	r.plan = plan.New("restore")
	return r.outline(ctx)
}

func (r *run) fullPlan(ctx context.Context) error {
	opts := r.Options
	if r.Apply {
		r.SavePlan = "" // the plan that counts is drawn once the services are down
	}
	err := r.prepare(ctx)
	r.Options, r.plan.Steps = opts, slices.Insert(r.plan.Steps, 0, stopStep)
	r.plan.Stepf(startStep)
	return err
}

const (
	stopStep  = "Stop the API server and then etcd on every host."
	startStep = "Start etcd, wait for a leader and equal hashes, then start the API servers."
)

// outline says only what will be done, since the files of a running member cannot be read reliably.
func (r *run) outline(ctx context.Context) error {
	p := r.plan
	r.session.CloseSources()
	if err := r.checkArguments(ctx); err != nil {
		return err
	}
	p.Summary = "Stop etcd, and restore " + prose.List(r.places.Names(), 7) + " as a new cluster."
	p.Steps = append(p.Steps, stopStep, "Read the data, and restore it. If that is refused, start the old members again.", startStep)
	p.Notef("etcd is running, so what the data holds, and what would be lost, is known only once it has stopped")
	for _, place := range r.places {
		place.DataNeed = place.State.Size
	}
	r.places.Check(p, r.KeepOriginalsIn, r.session.Scratch(), 0)
	if r.Apply {
		return p.Refusal()
	}
	return nil
}

// checkArguments keeps a mistyped source, --trust or member list from costing a running cluster its service.
func (r *run) checkArguments(ctx context.Context) error {
	if err := r.checkMemberFlags(); err != nil {
		return err
	}
	if err := r.reachSources(ctx); err != nil {
		return err
	}
	if _, err := session.Trusted(r.Trust, r.sources); err != nil {
		return err
	}
	for _, site := range r.outsiders() {
		m, err := r.session.Examine(ctx, site, session.Check{ReadOptions: source.Whole, Skip: true})
		if err != nil {
			return err
		}
		if err := session.CheckSource(m, r.SkipHashCheck); err != nil {
			return err
		}
	}
	return nil
}

// checkMemberFlags finds those mistakes in the members' names and URLs that show without the data.
func (r *run) checkMemberFlags() error {
	if len(r.PeerURLs) > 0 && len(r.places) > 1 {
		return errs.Usagef("--initial-advertise-peer-urls is for one place; with several, --initial-cluster gives each its URLs")
	}
	initial := r.InitialCluster
	if initial == "" && len(r.PeerURLs) > 0 {
		initial = advice.InitialCluster([]etcd.Member{{Name: cmp.Or(r.Places[0].Name, "default"), PeerURLs: r.PeerURLs}})
	}
	if initial == "" {
		return nil
	}
	members, err := newMembers(initial, r.Token)
	if err != nil {
		return err
	}
	names := xslices.Map(members.Members, etcd.Member.Label)
	for _, place := range r.Places {
		if place.Name != "" && !slices.Contains(names, place.Name) {
			return errs.Usagef("%s is not among the members of the new cluster, %s", place.Name, prose.List(slices.Sorted(slices.Values(names)), 9)).
				Because("--initial-cluster NAME=PEER_URL,… sets the members.")
		}
	}
	return nil
}

// giveUp starts again what was running before, unless the job has left some member fenced or replaced. What the
// operator had stopped stays stopped, since etcd may destroy evidence when it starts.
func (r *run) giveUp(ctx context.Context, cause error, etcds, apiServers apply.Targets) error {
	ctx = context.WithoutCancel(ctx)
	before := xslices.Map(r.places, func(p *apply.Target) apply.State { return p.State })
	unknown := r.places.Refresh(ctx, "", false) != nil
	if unknown || r.places.HalfDone() || r.places.Installed(r.plan.Token) {
		failure := errs.From(cause).Because("The services are still stopped. The same command carries on from here, and starts them.")
		for i, place := range r.places {
			place.State.Node = cmp.Or(place.State.Node, before[i].Node)
		}
		return failure.Try(shell.Comment("or, once no restore is left half-way, start the old members by hand:")).Try(r.places.Commands(false)...)
	}
	// An etcd that does not start is no reason to leave the API servers down: the others may have a quorum.
	etcdErr := etcds.Switch(ctx, distro.EtcdPart, false)
	apiServerErr := apiServers.Switch(ctx, distro.APIServerPart, false)
	if err := cmp.Or(etcdErr, apiServerErr); err != nil {
		return errs.From(cause).Because("The services could not be started again: " + err.Error() + ". Start them by hand:").Try(r.places.Commands(false)...)
	}
	if len(etcds)+len(apiServers) == 0 {
		return cause
	}
	return errs.From(cause).Because("The services have been started again, on the old data.")
}

// start starts the API servers only once etcd has been shown to be sound, so that nothing is written to a bad cluster.
func (r *run) start(ctx context.Context) error {
	verdict, err := "", r.places.Switch(ctx, distro.EtcdPart, false)
	if err == nil {
		verdict, err = r.places.AwaitHealth(ctx, r.Wait)
	}
	if err == nil {
		err = r.places.Switch(ctx, distro.APIServerPart, false)
	}
	if err == nil {
		err = r.places.Restarted(ctx)
	}
	if err != nil {
		return r.notUp(ctx, err)
	}
	names := prose.List(r.places.Names(), 7)
	r.plan.Status, r.plan.Started, r.plan.Summary = plan.Done, true, "Restored "+names+" and started it: "+verdict+"."
	if r.state == nil {
		r.plan.Summary = "Finished the restore of " + names + " that an earlier run began, with the data that it read then, and started it: " + verdict + "."
	}
	if slices.ContainsFunc(r.places, func(p *apply.Target) bool { return p.State.Node.APIServer != distro.Service{} }) {
		r.plan.Notef("restart the controller managers, schedulers and kubelets, so that none acts on a stale cache")
	}
	return nil
}

// notUp says how to go on, and how to go back, when the new members are installed and the cluster is not up.
func (r *run) notUp(ctx context.Context, cause error) error {
	failure := errs.From(cause)
	for _, note := range r.plan.Notes {
		failure.Because("Note: " + note + ".")
	}
	failure.Because("etcd's own log on those hosts says more. Once the cause is mended, the same command waits again. To go back to the old files instead:")
	// The commands depend on where the manifests are now. A host that is out of reach gets none.
	_ = r.places.Refresh(context.WithoutCancel(ctx), "", false)
	undo := slices.Concat([]string{"undo"}, r.places.Names(), []string{"--apply", plan.AcceptLoss})
	return failure.Try(r.places.Commands(true)...).Try(shell.Comment("once etcd has stopped:"), shell.Rescue(undo...)).Try(r.places.Commands(false)...)
}
