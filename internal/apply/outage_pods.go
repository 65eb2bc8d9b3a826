package apply

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// This file has what differs for the pods of a StatefulSet. They are stopped and started from the operator's machine,
// where any other target's own host does that.

// onHosts are the targets that are not in a pod.
func (ts Targets) onHosts() Targets {
	return slices.DeleteFunc(slices.Clone(ts), func(t *Target) bool { return t.Pod != nil })
}

// eachSet calls work for each StatefulSet, with its members among the targets.
func (ts Targets) eachSet(work func(*statefulset.Set, []*statefulset.Member) error) error {
	for i, t := range ts {
		isOther := func(other *Target) bool { return other.Pod == nil || other.Pod.Set != t.Pod.Set }
		if t.Pod == nil || slices.ContainsFunc(ts[:i], func(other *Target) bool { return !isOther(other) }) {
			continue
		}
		members := xslices.Map(slices.DeleteFunc(slices.Clone(ts), isOther), func(t *Target) *statefulset.Member { return t.Pod })
		if err := work(t.Pod.Set, members); err != nil {
			return err
		}
	}
	return nil
}

// pod is the target's place in its StatefulSet, as it was last surveyed. It is zero for any other target.
func (t *Target) pod() *distro.Pod { return cmp.Or(t.State.Node.InPod(), &distro.Pod{}) }

// Arguments names the targets as a command does.
func (ts Targets) Arguments() []string {
	return distro.Abridge(ts.Names(), xslices.Map(ts, func(t *Target) *distro.Node { return t.State.Node }))
}

func (ts Targets) stopPods(ctx context.Context) error {
	return ts.eachSet(func(set *statefulset.Set, members []*statefulset.Member) error { return set.Stop(ctx, members) })
}

// startPods leaves the targets out of reach, until rejoinPods.
func (ts Targets) startPods(ctx context.Context, asItWas bool) error {
	return ts.eachSet(func(set *statefulset.Set, members []*statefulset.Member) error {
		return set.Start(ctx, members, asItWas)
	})
}

// rejoinPods waits until the pods have started, and then reaches and locks the targets anew.
func (ts Targets) rejoinPods(ctx context.Context) error {
	if len(ts.onHosts()) == len(ts) {
		return nil
	}
	if err := ts.eachSet(func(set *statefulset.Set, _ []*statefulset.Member) error { return set.Reattach(ctx) }); err != nil {
		return err
	}
	if err := ts.lock(ctx); err != nil {
		return err
	}
	return ts.survey(ctx, surveyRequest{Quick: true})
}

func (ts Targets) podObstacles(ctx context.Context) (obstacles []plan.Obstacle) {
	_ = ts.eachSet(func(set *statefulset.Set, _ []*statefulset.Member) error { // this never fails
		for _, h := range set.Hindrances(ctx) {
			obstacle := plan.Unmanageable{Target: set.String(), Why: h.Why, Mend: h.Mend, Failure: h.Lacks}
			if h.Pausable {
				obstacle.Flag = shell.OperatorPaused
			}
			obstacles = append(obstacles, obstacle)
		}
		return nil
	})
	return obstacles
}

// podSteps are the stop and the start of targets that are all in pods.
func (o Outage) podSteps() (stop, start step.Services) {
	if o.Targets[0].pod().Together {
		return step.ScaleDown, step.ScaleUp
	}
	return step.HoldPod, step.RenewPod
}

// notePods says what a stop and a start do to a StatefulSet besides.
func (o Outage) notePods(p *plan.Plan) {
	at := slices.IndexFunc(o.Targets, func(t *Target) bool { return t.pod().Together })
	if at < 0 {
		return
	}
	pod := o.Targets[at].pod()
	if pod.Replicas != pod.Resume {
		p.Notef("%s is scaled to %d, and is to run with %d", pod.Whole(), pod.Replicas, pod.Resume)
	}
	if pod.StopHook && o.Targets.Held() {
		p.Notef("the pods have a stop hook, which takes members out of a cluster that still has its quorum. " +
			"That loses no key, but only a restore makes one cluster of them again")
	}
}

// hookHasRun reports whether a stop may have taken members out of their cluster. Started again, they would die, or their
// start script would delete their data.
func (o Outage) hookHasRun(before status) bool {
	served := slices.ContainsFunc(before.states, func(st State) bool { return st.Holder != nil })
	return served && len(o.Targets) > 1 && slices.ContainsFunc(o.Targets, func(t *Target) bool {
		return t.pod().StopHook && t.pod().Together && t.pod().Replicas == 0
	})
}

// sparePods keeps the pods of all that are not the outage's targets from being stopped with their StatefulSet.
func (o Outage) sparePods(all Targets) {
	for _, t := range all {
		if t.Pod != nil && !slices.Contains(o.Targets, t) {
			t.Pod.Spare()
		}
	}
	for _, t := range all {
		if t.State.Node.InPod() != nil {
			*t.State.Node.Pod = t.View.Pod
		}
	}
}

// choosePods settles an undo of a StatefulSet in which some originals cannot run, and reports whether it is one. Its pods
// start all or none. They do if the rest have a quorum, or if that is how the job found them.
func (r *restart) choosePods() bool {
	t := r.Targets[0]
	if len(r.etcds) == len(r.Targets) || len(r.Targets.onHosts()) > 0 || !t.pod().Together {
		return false
	}
	r.plan.Next = []shell.Command{shell.Rescue("diagnose").With(r.Targets.Arguments()...)}
	switch {
	case len(r.etcds) > 0 && r.quorate:
		r.plan.Notef("etcd will not run on the original files of every member, and the others have a quorum")
		r.alongside = true
	case t.Pod.Set.StoppedForJob():
		r.plan.Notef("%s is scaled up again as it was found, though etcd will have no quorum on these files", t.pod().Whole())
		r.alongside, r.etcds = true, nil
	default:
		r.plan.Notef("etcd would have no quorum on the original files, so %s is left scaled to zero. Its replica count is recorded", t.pod().Whole())
		r.etcds = nil
	}
	return true
}

// checkKept fails if a job would write to a folder that goes with the target's helper pod.
func (t *Target) checkKept(keepIn string) error {
	if t.Pod == nil {
		return nil
	}
	a, _ := remote.Parse(t.Name) // it has been reached
	for _, dir := range []string{a.Path, t.WALDir, keepIn} {
		if dir != "" && !t.Pod.Keeps(dir) {
			return errs.Usagef("%s is on no volume of %s's own, so what was written there would be lost", dir, a.Pod())
		}
	}
	return nil
}
