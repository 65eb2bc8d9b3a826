package restore

import (
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/install"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// managed is a restore that stops and starts the services itself.
func (r *run) managed(ctx context.Context) (*plan.Plan, error) {
	if err := r.places.Manageable(); err != nil {
		return nil, err
	}
	if err := r.preflight(ctx); err != nil || !r.Apply {
		return r.plan, err
	}
	err := r.places.Switch(ctx, true)
	if err == nil {
		err = r.places.AwaitStop(ctx, r.Wait)
	}
	if err == nil {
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
		return r.plan, r.giveUp(ctx, err)
	}
	return r.plan, r.start(ctx)
}

// preflight finds what it can before anything is stopped. The files of a running member cannot be read reliably, so
// where there is one, the plan says only what will be done.
func (r *run) preflight(ctx context.Context) error {
	p := r.plan
	if !slices.ContainsFunc(r.places, func(place *install.Place) bool { return place.State.Holder != nil }) {
		opts := r.Options
		if r.Apply {
			r.SavePlan = "" // the plan that counts is drawn once the services are down
		}
		err := r.prepare(ctx)
		r.Options, p.Steps = opts, slices.Insert(p.Steps, 0, "Stop the API server and etcd on every host.")
		p.Stepf("Start them again, and wait for a leader and equal hashes.")
		return err
	}
	if r.SavePlan != "" {
		return fail.Refusef("a plan cannot be saved while etcd is running, since its inputs keep changing")
	}
	p.Summary = "Stop etcd, and restore " + text.List(r.places.Names(), 7) + " as a new cluster."
	p.Steps = append(p.Steps, "Stop the API server and etcd on every host.", "Read the data, and restore it. If that is refused, start the old members again.", "Start the services, and wait for a leader and equal hashes.")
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

// giveUp starts the old members again, unless the job has left some of them fenced.
func (r *run) giveUp(ctx context.Context, cause error) error {
	ctx = context.WithoutCancel(ctx)
	if r.places.Refresh(ctx, "", false) != nil || r.places.HalfDone() {
		return fail.From(cause).Because("The services are still stopped.")
	}
	if err := r.places.Switch(ctx, false); err != nil {
		return fail.From(errors.Join(cause, err)).Because("Start the services by hand:").Try(r.places.Commands(false)...)
	}
	return fail.From(cause).Because("The services have been started again, on the old data.")
}

func (r *run) start(ctx context.Context) error {
	verdict, err := "", r.places.Switch(ctx, false)
	if err == nil {
		verdict, err = r.places.AwaitHealth(ctx, r.Wait)
	}
	if err != nil {
		names := r.places.Names()
		return fail.From(err).Because(r.plan.Notes...).
			Because("etcd's own log on those hosts says more. Once the cause is mended, the same command waits again. To go back to the old files instead:").
			Try(r.places.Commands(true)...).Try(text.Rescue(slices.Concat([]string{"undo"}, names, []string{"--apply", plan.AcceptLoss})...))
	}
	r.plan.Status, r.plan.Summary = plan.Done, "Restored "+text.List(r.places.Names(), 7)+" and started it: "+verdict+"."
	r.plan.Started = true
	r.plan.Notef("restart the controller managers, schedulers and kubelets, so that none acts on a stale cache")
	return nil
}
