package repair

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/planfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store"
)

// storeRepair is the part of a repair that depends on the kind of store. Its methods are called in order.
type storeRepair interface {
	// checkOptions fails for an option that is wrong, or does not apply to the store.
	checkOptions(Options) error
	// checkOwn fails if the target's own files rule a repair out, whatever the sources hold.
	checkOwn(*source.Contents) error
	// decide returns the steps of the repair, or the refusal. There are no steps if nothing is wrong.
	decide(*rebuilt) (plan.Decisions, error)
	// scope says how much of a cluster those steps change.
	scope() apply.Scope
	// describe records in a plan the state that the steps have led to, and returns the scratch space that writing it takes.
	describe(*repairJob, *rebuilt) (scratchNeed int64)
	// server names what will start on the target, such as "etcd 3.5".
	server() string
	// installed completes the plan once the files are in place.
	installed(*repairJob)
	// howToStart is nil if the thing to start is simply etcd.
	howToStart() []shell.Command
}

var storeRepairs = map[store.Kind]func() storeRepair{
	store.Etcd: func() storeRepair { return &etcdRepair{} },
	store.Kine: func() storeRepair { return kineRepair{} },
}

// repairJob is one repair on its way from the options to the files.
type repairJob struct {
	request
	session *session.Session
	// sites has the target first, and then the other sources. targets has only that one.
	sites   []*session.Site
	targets apply.Targets
	// inUse are the other sources that a server is running on, and peers those of them that are left out of sites.
	inUse, peers []session.Runner
	outage       apply.Outage
	store        storeRepair
	plan         *plan.Plan
	// live is set while the plan is drawn from files that are in use.
	live bool
}

// rebuilt is what the engine makes of a repair's sources.
type rebuilt struct {
	apply.Materials
	// sources has the target's Facts first.
	sources []*facts.Source
	trusted bool
}

// startRepair connects to the hosts and surveys the target. With Apply it locks the target too.
func startRepair(ctx context.Context, s *session.Session, r request) (*repairJob, error) {
	place, err := intendOne(ctx, s, statefulset.Intent{Command: "repair", Apply: r.Apply, Managed: r.ManageServices, Wait: r.Wait}, r.Source)
	if err != nil {
		return nil, err
	}
	sites, err := s.Connect(ctx, slices.Concat([]string{place}, r.With)...)
	if err != nil {
		return nil, err
	}
	apply.LimitWALDir(apply.WALIsThere, sites[1:]...)
	targets, err := apply.Survey(ctx, sites[:1], r.KeepOriginalsIn, r.Apply)
	if err != nil {
		return nil, err
	}
	if err := targets.CheckOwner(ctx, r.Owner); err != nil {
		return nil, err
	}
	if sites, err = s.TakeBackups(ctx, sites, backups.Need{AllowBare: true}); err != nil {
		return nil, err
	}
	state := targets[0].State
	j := &repairJob{
		request: r.absolute(sites[0].Name, state.WALDir), session: s, sites: sites, targets: targets,
		store: storeRepairs[state.Store()](), plan: plan.New("repair"),
	}
	j.outage = apply.Outage{
		Targets: targets, Session: s, Managed: r.ManageServices, Wait: r.Wait, KeepIn: r.KeepOriginalsIn, Start: step.StartMembers,
	}
	return j, j.findRunners(ctx)
}

// intendOne tells the session of a command's only place, and returns its name.
func intendOne(ctx context.Context, s *session.Session, intent statefulset.Intent, name string) (string, error) {
	place, err := s.One(ctx, name)
	if err != nil {
		return "", err
	}
	return place, s.Intend(ctx, intent, place)
}

// findRunners takes running peers as witnesses, and not as sources, if the member is to be stopped: they must run on.
func (j *repairJob) findRunners(ctx context.Context) error {
	runners, err := j.session.Runners(ctx, j.sites[1:])
	trusted, _ := session.Trusted(j.Trust, j.sites) // rebuild reports a wrong name
	for _, r := range runners {
		if (j.ManageServices || j.targets.Held()) && r.Kind.Store().HasRaft() && r.Site.Name != trusted {
			j.peers, j.sites = append(j.peers, r), slices.DeleteFunc(slices.Clone(j.sites), func(site *session.Site) bool { return site == r.Site })
		} else {
			j.inUse = append(j.inUse, r)
		}
	}
	return err
}

// run deals with an earlier attempt, draws the plan, and with Apply carries it out.
func (j *repairJob) run(ctx context.Context, reviewed *plan.Reviewed) error {
	j.outage.Offer = j.SavePlan == "" && !reviewed.BindsSources()
	if err := j.outage.Validate(); err != nil {
		return err
	}
	if j.Apply && !j.ManageServices {
		if err := j.outage.AwaitExit(ctx); err != nil {
			return err
		}
	}
	job := apply.Job{Command: j.plan.Command, Request: j.signature(), KeepIn: j.KeepOriginalsIn, Owner: j.Owner, Session: j.session}
	earlier, err := j.targets.Resume(ctx, j.plan, job, j.Apply, func() (string, error) { return j.sourcesSignature(ctx) })
	if err != nil {
		return err
	}
	if earlier.Settled {
		err := j.outage.Resume(ctx, j.plan, earlier, j.Apply)
		j.adviseStart()
		return err
	}
	work, scope, err := j.review(ctx, reviewed)
	if err != nil || work == nil || !j.Apply {
		return err
	}
	if !j.ManageServices {
		return j.install(ctx, work, job)
	}
	_, err = j.outage.Run(ctx, scope, func() (*plan.Plan, error) {
		err := j.redraw(ctx, reviewed, scope, job)
		return j.plan, err
	})
	return err
}

// review draws the plan while nothing has been stopped, saves it if asked, and with Apply fails unless nothing blocks it.
// It returns no work if nothing is wrong.
func (j *repairJob) review(ctx context.Context, reviewed *plan.Reviewed) (work *apply.Work, scope apply.Scope, err error) {
	if j.SavePlan != "" {
		if err := j.outage.RefuseToSave(j.inUse); err != nil {
			return nil, scope, err
		}
	}
	if err := j.checkInputs(ctx, reviewed); err != nil {
		return nil, scope, err
	}
	j.live = j.targets.Held() || j.inUse != nil
	if err := j.outage.Draw(ctx, j.inUse, func() (err error) { work, err = j.makePlan(ctx); return err }); err != nil {
		return nil, scope, err
	}
	p := j.plan
	for _, r := range j.inUse {
		p.Obstacles = append(p.Obstacles, r.InUse())
	}
	if work == nil {
		return nil, scope, j.leaveAlone()
	}
	scope = j.store.scope()
	scope.Peers = j.peers
	if err := j.outage.Plan(ctx, p, scope); err != nil {
		return nil, scope, err
	}
	if err := reviewed.CheckPlan(p); err != nil {
		return nil, scope, err
	}
	if err := j.save(ctx); err != nil || !j.Apply {
		return work, scope, err
	}
	return work, scope, p.Refusal()
}

// leaveAlone ends a repair that is not needed. With Apply, files in use are refused unless they are the tool's to stop.
func (j *repairJob) leaveAlone() error {
	switch {
	case !j.Apply:
		j.plan.Obstacles = nil
	case j.targets.Held() && !j.ManageServices:
		return errs.Refusef(errs.InUse, "%s", j.targets.Running()[0]).Because("It needs no repair, so leave it running.", "Nothing was changed.")
	}
	return j.plan.Refusal()
}

// redraw plans and installs once the services are down. stopped is the scope for which they were stopped.
func (j *repairJob) redraw(ctx context.Context, reviewed *plan.Reviewed, stopped apply.Scope, job apply.Job) error {
	work, err := j.makePlan(ctx)
	if err != nil || work == nil {
		return err
	}
	if j.store.scope().Rewrites && !stopped.Rewrites {
		return errs.Refusef(errs.InputChanged, "the repair of %s now changes its history, and the API server was left running", j.sites[0].Name).
			Because("Nothing was changed. Make a new plan.")
	}
	if err := reviewed.Permit(j.plan); err != nil {
		return err
	}
	return j.install(ctx, work, job)
}

func (j *repairJob) install(ctx context.Context, work *apply.Work, job apply.Job) (err error) {
	p := j.plan
	job.AtRisk = p.Risks.Irreversible()
	job.Stopped = j.ManageServices && !job.AtRisk
	if job.Sources, err = j.sourcesSignature(ctx); err != nil {
		return err
	}
	if err := work.Install(ctx, job); err != nil {
		return err
	}
	j.store.installed(j)
	p.Status = plan.Done
	j.adviseStart()
	done := "Repaired " + j.sites[0].Name
	if p.KeepsRemnant() {
		done = "What is left is now in " + j.sites[0].Name
		p.Notef("if a backup turns up, undo this repair and run it again with that backup. Do not run cleanup until you have looked for one")
	}
	p.Summary = fmt.Sprintf("%s. It has been read back and checked, and %s will start on it.", done, j.store.server())
	return nil
}

// adviseStart says what to start after a repair that is done, where discovery has found no commands for that.
func (j *repairJob) adviseStart() {
	if j.plan.Status == plan.Done && !j.ManageServices && len(j.plan.Next) == 0 {
		j.plan.Next = j.store.howToStart()
	}
}

// makePlan reads the sources and fills in the plan. It returns no work if nothing is wrong.
func (j *repairJob) makePlan(ctx context.Context) (*apply.Work, error) {
	if err := j.store.checkOptions(j.Options); err != nil {
		return nil, err
	}
	result, err := j.rebuild(ctx)
	if err != nil {
		return nil, err
	}
	decisions, err := j.store.decide(result)
	if err != nil {
		return nil, err
	}
	decisions.Notes = append(plan.DiskNotes(result.sources...), decisions.Notes...)
	j.plan = plan.New("repair")
	p, name := j.plan, j.sites[0].Name
	p.Backups = plan.TakenOf(result.sources)
	for _, peer := range j.peers {
		decisions.Notef("%s is running, so it is only asked whether it serves. To draw on its data, name a backup of it", peer.Site.Name)
	}
	if len(decisions.Steps) == 0 {
		p.Status, p.Notes = plan.Unchanged, decisions.Notes
		p.Summary = fmt.Sprintf("%s needs no repair: %s will start on it.", name, j.store.server())
		j.outage.NoteRunning(p, result.Proof.Revision)
		return nil, nil
	}
	p.Summary, p.Decisions = "Repair "+name+".", decisions
	work, err := apply.Prepare(p.Steps, result.Materials, j.targets)
	if err != nil {
		return nil, err
	}
	scratchNeed := j.store.describe(j, result)
	if p.KeepsRemnant() {
		p.Summary = "Put what is left in " + name + "."
	}
	j.targets.Check(p, apply.Room{DB: p.Data.Size, KeepIn: j.KeepOriginalsIn, Scratch: j.session.Scratch(), ScratchNeed: scratchNeed})
	j.targets.PlanSideFiles(p)
	if err := j.targets.PlanOwners(ctx, p, j.Owner); err != nil {
		return nil, err
	}
	j.outage.NoteRunning(p, result.Proof.Revision)
	p.RequireConsent(j.AcceptDataLoss)
	return work, work.AssessRisks(ctx, j.session, p, session.Homes(j.sites, result.sources))
}

func (j *repairJob) rebuild(ctx context.Context) (*rebuilt, error) {
	trust, err := session.Trusted(j.Trust, j.sites)
	if err != nil {
		return nil, err
	}
	check := session.Check{ReadOptions: source.Whole, Verify: session.VerifyNever, Ask: true}
	return session.ExamineFor(ctx, j.session, j.sites, check, func(sources []*facts.Source) (*rebuilt, error) {
		return j.rebuildFrom(ctx, sources, trust)
	})
}

func (j *repairJob) rebuildFrom(ctx context.Context, sources []*facts.Source, trust string) (*rebuilt, error) {
	if err := session.CheckSources(sources, trust, j.SkipHashCheck); err != nil {
		return nil, err
	}
	own, err := j.session.Contents(ctx, j.sites[0], sources[0])
	if err != nil {
		return nil, err
	}
	if err := j.store.checkOwn(own); err != nil {
		return nil, err
	}
	opts := recovery.Options{Deep: true, Trust: trust, Member: sources[0].Name, PutBack: j.PutBack}
	result, err := j.session.Rebuild(ctx, j.sites, sources, opts)
	if err != nil {
		return nil, err
	}
	return &rebuilt{Materials: apply.Materials{Result: result, Own: own}, sources: sources, trusted: trust != ""}, result.Refusal()
}

// absolute returns the request with names that mean the same from any working folder.
func (r request) absolute(name, walDir string) request {
	r.Source, r.WALDir = remote.Absolute(name), walDir
	r.With, r.Trust = xslices.Map(r.With, remote.Absolute), remote.Absolute(r.Trust)
	if !remote.IsAddress(name) {
		r.KeepOriginalsIn = remote.Absolute(r.KeepOriginalsIn)
	}
	return r
}

// signature leaves out what may differ between two runs of one repair.
func (j *repairJob) signature() string {
	r := j.request
	r.Source, r.Consent = "", Consent{}
	return plan.Signature(r)
}

func (j *repairJob) sourcesSignature(ctx context.Context) (string, error) {
	inputs, err := j.inputs(ctx)
	if err != nil {
		return "", err
	}
	return plan.Signature(inputs[1:]), nil
}

// inputs has the fingerprint of the target, and then those of the other sources.
func (j *repairJob) inputs(ctx context.Context) ([]plan.Input, error) {
	others, err := apply.Inputs(ctx, j.sites[1:])
	return append(j.targets.Inputs(), others...), err
}

func (j *repairJob) checkInputs(ctx context.Context, reviewed *plan.Reviewed) error {
	if !reviewed.BindsSources() {
		return reviewed.CheckInputs(j.targets.Inputs())
	}
	inputs, err := j.inputs(ctx)
	if err != nil {
		return err
	}
	return reviewed.CheckInputs(inputs)
}

func (j *repairJob) save(ctx context.Context) error {
	if j.SavePlan == "" {
		return nil
	}
	inputs, err := j.inputs(ctx)
	if err != nil {
		return err
	}
	r := j.request
	r.With, r.Trust = session.Pinned(r.With, j.sites), session.PinnedTrust(r.Trust, j.sites)
	return planfile.File[request]{Report: j.plan.Render(j.session.Remote()), Request: r, Inputs: inputs}.Save(j.SavePlan)
}
