package restore

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/plan/planfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// basis is the earlier plan that a restore applies. It is zero for a restore that plans afresh.
type basis struct {
	reviewed *plan.Reviewed
	// saved is the plan's file, or nil. carried means that the snapshot beside it stands in for the sources.
	saved   *planfile.File[Options]
	carried bool
	// token and beingSaved are those of a plan that is applied as a value.
	token      string
	beingSaved bool
}

// restoreJob is one restore on its way from the options to a cluster.
type restoreJob struct {
	Options
	basis

	session *session.Session
	targets apply.Targets
	// sources is nil until they have been connected to. A source that is also a target shares its Site.
	sources []*session.Site
	plan    *plan.Plan
	// live is set while the plan is drawn from files that are in use.
	live   bool
	outage apply.Outage
	job    apply.Job
}

// run deals with an earlier attempt, draws the plan, and with Apply carries it out.
func (j *restoreJob) run(ctx context.Context) (*plan.Plan, error) {
	if err := j.Validate(); err != nil {
		return nil, err
	}
	if err := j.surveyTargets(ctx); err != nil {
		return nil, err
	}
	if err := j.targets.CheckOwner(ctx, j.Owner); err != nil {
		return nil, err
	}
	j.outage = apply.Outage{
		Targets: j.targets, Session: j.session, Managed: j.ManageServices, Offer: j.SavePlan == "" && j.saved == nil,
		Wait: j.Wait, KeepIn: j.KeepOriginalsIn, Start: step.StartCluster,
	}
	if err := j.outage.Validate(); err != nil {
		return nil, err
	}
	if j.Apply && !j.ManageServices {
		if err := j.outage.AwaitExit(ctx); err != nil {
			return nil, err
		}
	}
	j.job = apply.Job{Command: "restore", Request: j.signature(), KeepIn: j.KeepOriginalsIn, Owner: j.Owner, Session: j.session}
	earlier, err := j.targets.Resume(ctx, j.plan, j.job, j.Apply, func() (string, error) { return j.sourcesSignature(ctx) })
	if err != nil {
		return nil, err
	}
	j.AtTime = cmp.Or(earlier.AtTime, j.AtTime)
	j.job.Token, j.job.AtTime = earlier.Token, j.AtTime
	if earlier.Settled {
		if !earlier.AtTime.IsZero() {
			j.plan.Notef("that run chose the state of %s", when.UTC(earlier.AtTime))
		}
		if err := j.checkNames(ctx); err != nil {
			return nil, err
		}
		return j.plan, j.outage.Resume(ctx, j.plan, earlier, j.Apply)
	}
	d, err := j.review(ctx)
	switch {
	case err != nil || !j.Apply:
		return j.plan, err
	case !j.ManageServices:
		return j.plan, j.install(ctx, d)
	}
	_, err = j.outage.Run(ctx, wholeCluster, func() (*plan.Plan, error) {
		err := j.redraw(ctx)
		return j.plan, err
	})
	return j.plan, err
}

var wholeCluster = apply.Scope{Rewrites: true}

func (j *restoreJob) surveyTargets(ctx context.Context) error {
	if len(j.Places) == 0 {
		j.Places = []Place{{}}
	}
	if err := j.expandPlaces(ctx); err != nil {
		return err
	}
	dirs := xslices.Map(j.Places, func(p Place) string { return p.Dir })
	if err := j.session.Intend(ctx, statefulset.Intent{Command: "restore", Apply: j.Apply, Managed: j.ManageServices, Wait: j.Wait}, dirs...); err != nil {
		return err
	}
	sites, err := j.session.Connect(ctx, dirs...)
	if err != nil {
		return err
	}
	if len(sites) != len(j.Places) {
		return errs.Usagef("a place is named twice")
	}
	for i, site := range sites {
		site.WALDir, site.NewWAL = cmp.Or(j.Places[i].WALDir, site.WALDir), true
	}
	j.targets, err = apply.Survey(ctx, sites, j.KeepOriginalsIn, j.Apply)
	return err
}

// expandPlaces puts the members of a StatefulSet where it is named as a whole.
func (j *restoreJob) expandPlaces(ctx context.Context) error {
	var places []Place
	for _, place := range j.Places {
		dirs, err := j.session.Members(ctx, place.Dir)
		if err != nil {
			return err
		}
		if len(dirs) > 1 && place.Name != "" {
			return errs.Usagef("%s stands for %d members, so it cannot be given the name %s", place.Dir, len(dirs), place.Name)
		}
		for _, place.Dir = range dirs {
			places = append(places, place)
		}
	}
	j.Places = places
	return nil
}

// connectSources finds the sources, once. Without From they are the targets that hold a member.
func (j *restoreJob) connectSources(ctx context.Context) (err error) {
	if j.sources != nil {
		return nil
	}
	if len(j.From) == 0 {
		for _, t := range j.targets {
			if t.State.HasMember {
				j.sources = append(j.sources, t.Site)
			}
		}
		if j.sources == nil {
			return errs.Usagef("there is nothing to restore from: no member was found in %s", prose.List(j.targets.Names(), 5)).
				Because("Name a backup or a data dir with --from.")
		}
		return nil
	}
	if j.sources, err = j.session.Connect(ctx, j.From...); err != nil {
		return err
	}
	for i, site := range j.sources {
		if at := slices.IndexFunc(j.targets, func(t *apply.Target) bool { return sameDir(t.Name, site.Name) }); at >= 0 {
			j.sources[i] = j.targets[at].Site
		}
	}
	apply.LimitWALDir(apply.WALGoesThere, j.otherSources()...)
	places := xslices.Map(j.targets, func(t *apply.Target) *session.Site { return t.Site })
	j.sources, err = j.session.TakeBackups(ctx, j.sources, session.NeedOf(cluster.Selection(j.Selection)), places...)
	return err
}

func sameDir(a, b string) bool {
	if remote.IsAddress(a) || remote.IsAddress(b) {
		return strings.TrimRight(a, "/") == strings.TrimRight(b, "/")
	}
	x, errA := os.Stat(source.DataDirOf(a))
	y, errB := os.Stat(source.DataDirOf(b))
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// otherSources are the sources that are not targets.
func (j *restoreJob) otherSources() []*session.Site {
	return slices.DeleteFunc(slices.Clone(j.sources), func(site *session.Site) bool {
		return slices.ContainsFunc(j.targets, func(t *apply.Target) bool { return t.Site == site })
	})
}

// signature leaves out what may differ between two runs of one restore, such as how its targets are reached.
func (j *restoreJob) signature() string {
	o := j.absolute()
	o.Places, o.Consent, o.OldMembersStopped = nil, repair.Consent{}, false
	if o.AtTimeText != "" {
		o.AtTime = time.Time{}
		return plan.Signature([]string{plan.Signature(o), o.AtTimeText})
	}
	o.AtTime = o.AtTime.UTC()
	return plan.Signature(o)
}

func (j *restoreJob) sourcesSignature(ctx context.Context) (string, error) {
	if len(j.From) == 0 {
		return "", nil
	}
	if err := j.connectSources(ctx); err != nil {
		return "", err
	}
	inputs, err := apply.Inputs(ctx, j.otherSources())
	return plan.Signature(inputs), err
}

// checkNames keeps a restore that gave a target to another member from passing as this one. The signature has no names.
func (j *restoreJob) checkNames(ctx context.Context) error {
	for i, t := range j.targets {
		want := j.Places[i].Name
		if want == "" || j.plan.Status != plan.Unchanged {
			continue
		}
		m, err := j.session.Examine(ctx, t.Site, session.Check{ReadOptions: source.ReadOptions{Depth: mvcc.Heads}})
		if err != nil {
			return err
		}
		if self, _ := m.Self(); self.Name != "" && self.Name != want {
			return errs.Refusef(errs.OtherJob, "an earlier run of this restore put %s in %s, not %s", self.Name, t.Name, want).
				Because("Nothing was changed. Undo that run, then run this again:").Try(apply.UndoCommand(j.targets.Arguments()))
		}
	}
	return nil
}

// review draws the plan while nothing has been stopped, saves it if asked, and with Apply fails unless nothing blocks it.
func (j *restoreJob) review(ctx context.Context) (d *drawn, err error) {
	if err := cluster.CheckFlags(j.plannerInput()); err != nil {
		return nil, err
	}
	if err := j.connectSources(ctx); err != nil {
		return nil, err
	}
	inUse, err := j.session.Runners(ctx, j.otherSources())
	if err == nil && j.SavePlan != "" {
		err = j.outage.RefuseToSave(inUse)
	}
	if err == nil {
		err = j.checkInputs(ctx)
	}
	if err != nil {
		return nil, err
	}
	j.live = j.targets.Held() || inUse != nil
	if err := j.outage.Draw(ctx, inUse, func() (err error) { d, err = j.makePlan(ctx); return err }); err != nil {
		return nil, err
	}
	for _, r := range inUse {
		j.plan.Obstacles = append(j.plan.Obstacles, r.InUse())
	}
	if err := j.outage.Plan(ctx, j.plan, wholeCluster); err != nil {
		return nil, err
	}
	if err := j.reviewed.CheckPlan(j.plan); err != nil {
		return nil, err
	}
	if j.SavePlan != "" {
		if err := j.save(ctx, d); err != nil {
			return nil, err
		}
	}
	if j.Apply {
		return d, j.plan.Refusal()
	}
	return d, nil
}

// redraw plans and installs once the services are down, under the token that has been shown or saved.
func (j *restoreJob) redraw(ctx context.Context) error {
	j.token = j.plan.Token
	if err := j.checkInputs(ctx); err != nil {
		return err
	}
	d, err := j.makePlan(ctx)
	if err != nil {
		return err
	}
	if err := j.reviewed.Permit(j.plan); err != nil {
		return err
	}
	return j.install(ctx, d)
}

func (j *restoreJob) install(ctx context.Context, d *drawn) (err error) {
	if j.job.Sources, err = j.sourcesSignature(ctx); err != nil {
		return err
	}
	j.job.Token, j.job.AtRisk = d.Cluster.Token, j.plan.Risks.Irreversible()
	j.job.Stopped = j.ManageServices && !j.job.AtRisk
	if err := d.work.Install(ctx, j.job); err != nil {
		return err
	}
	j.plan.Status = plan.Done
	j.plan.Summary = "Restored " + prose.List(j.targets.Names(), 7) + " as a new cluster. Every member was read back and has the same hash."
	return nil
}
