package restore

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// drawn is the planner's decision, with its steps carried out in memory.
type drawn struct {
	cluster.Decision
	work *apply.Work
}

// makePlan reads the sources and the targets, has package cluster decide, and fills in the plan.
func (j *restoreJob) makePlan(ctx context.Context) (*drawn, error) {
	best, err := j.session.BuildBest(ctx, j.sources, cluster.Selection(j.Selection))
	if err != nil {
		return nil, err
	}
	if at := slices.IndexFunc(best.Sources, plan.IsBareDB); at >= 0 && !j.SkipHashCheck {
		return nil, errs.Refusef(errs.NoChecksum, "%s has no checksum: it is a copy of a db, not a saved snapshot", best.Sources[at].Name).
			Because("It lacks any writes that were only in its member's WAL, so prefer that whole data dir. "+
				"To use it as it is, add --skip-hash-check.", "Nothing was changed.")
	}
	in := j.plannerInput()
	in.State = best.State()
	if err := j.examineTargets(ctx, &in); err != nil {
		return nil, err
	}
	point := best.AtTime
	if j.saved != nil {
		point = j.saved.AtTime
	}
	if err := j.findShortfalls(ctx, point, in.Targets); err != nil {
		return nil, err
	}
	d := &drawn{}
	if d.Decision, err = cluster.Decide(in); err != nil {
		return nil, err
	}

	j.plan = plan.New("restore")
	p := j.plan
	p.Summary = fmt.Sprintf("Restore %s as a new cluster of %s.",
		prose.List(j.targets.Names(), 7), prose.Count(len(d.Cluster.Membership.Members), "member"))
	p.Token, p.ClusterID = d.Cluster.Token, d.Cluster.ID
	p.AtTime = point
	p.Add(best.Decisions)
	p.Backups = plan.TakenOf(best.Sources)
	for _, t := range in.Targets {
		if !slices.Contains(best.Sources, t.Old) {
			p.Notes = append(p.Notes, plan.DiskNotes(t.Old)...)
		}
	}
	p.Add(d.Decisions)
	if p.GivenUp, err = j.givenUp(ctx, best, in.Targets); err != nil {
		return nil, err
	}
	if d.work, err = apply.Prepare(p.Steps, apply.Materials{Result: best.Result}, j.targets); err != nil {
		return nil, err
	}
	j.describe(best)
	j.outage.NoteRunning(p, best.Proof.Revision+p.GivenUp.Revisions)
	j.checkTargets(d)
	if err := j.targets.PlanOwners(ctx, p, j.Owner); err != nil {
		return nil, err
	}
	nodes := xslices.Map(in.Targets, func(t cluster.Target) *distro.Node { return t.Node })
	p.Add(cluster.QuotaNotes(best.Image, best.Sources, j.QuotaBackendBytes, nodes...))
	p.RequireConsent(j.AcceptDataLoss)
	return d, d.work.AssessRisks(ctx, j.session, p, session.Homes(j.sources, best.Sources))
}

// plannerInput is what the planner needs to know besides the data. A token that is not given is that of the plan being
// applied, then that of an attempt that was taken back, and only then a new one.
func (j *restoreJob) plannerInput() cluster.Input {
	randomToken := "rescue-" + strings.ToLower(rand.Text()[:16])
	in := cluster.Input{
		InitialCluster: j.InitialCluster, PeerURLs: j.PeerURLs, Token: cmp.Or(j.Token, j.token, j.job.Token, randomToken),
		Bump: j.BumpRevision, PointChosen: j.Chosen(), OldMembersStopped: j.OldMembersStopped,
		Selection: cluster.Selection(j.Selection),
	}
	switch {
	case j.saved != nil:
		in.OtherRuns = cluster.BySavedPlan
	case j.SavePlan != "", j.beingSaved, j.Token != "" && j.BumpRevision != nil:
		in.OtherRuns = cluster.Pinned
	}
	if j.carried {
		asked := j.saved.Request
		in.Carried = &cluster.Carried{Index: j.saved.Data.Index, PointChosen: asked.Chosen()}
		if asked.BumpRevision != nil {
			in.Carried.Bump = *asked.BumpRevision
		}
	}
	for i, t := range j.targets {
		in.Targets = append(in.Targets, cluster.Target{
			Name: t.Name, Dir: t.State.Dir, WALDir: t.State.WALDir, Member: j.Places[i].Name, Node: t.State.Node, Scripted: t.HasScript(),
		})
	}
	return in
}

// examineTargets adds the Facts of what each target holds now.
func (j *restoreJob) examineTargets(ctx context.Context, in *cluster.Input) error {
	olds, err := session.Each(j.targets, func(t *apply.Target) (*facts.Source, error) {
		if at := slices.Index(j.sources, t.Site); at >= 0 {
			return in.Sources[at], nil
		}
		if !t.State.HasMember {
			return nil, nil
		}
		m, err := j.session.Examine(ctx, t.Site, session.Check{ReadOptions: source.Whole, Verify: session.VerifyAlways})
		if err == nil && m.Holder != nil { // a crash loop's next attempt
			err = session.CheckSource(m, true)
		}
		return m, err
	})
	if err != nil {
		return err
	}
	for i, t := range j.targets {
		isPlanned := func(input plan.Input) bool { return input.Fingerprint == t.State.Fingerprint }
		inSavedPlan := j.carried && slices.ContainsFunc(j.saved.Inputs, isPlanned)
		in.Targets[i].Old, in.Targets[i].Accounted = olds[i], inSavedPlan || slices.Contains(j.sources, t.Site)
	}
	return ctx.Err()
}

// findShortfalls marks the targets that hold writes from before the time that was asked for, which its point lacks.
func (j *restoreJob) findShortfalls(ctx context.Context, point *clock.Point, targets []cluster.Target) error {
	if point == nil || !point.FallsShort() || j.carried {
		return nil
	}
	for i, t := range targets {
		if t.Old == nil || t.Accounted && point.Limit != clock.Gap { // a source has been heard, but for what it holds of a gap
			continue
		}
		own, err := j.session.Timetable(ctx, []*session.Site{j.targets[i].Site}, []*facts.Source{t.Old}, "")
		unproven := err != nil && (t.Old.WAL.HasRecords() || t.Old.TopRevision() > point.Revision)
		if unproven || err == nil && own.HoldsMore(*point) {
			targets[i].HoldsBefore = point.Time
		}
	}
	return ctx.Err()
}

// givenUp also looks at the target that has come furthest, since a chosen point gives up what that holds, source or not.
func (j *restoreJob) givenUp(ctx context.Context, best *session.BestState, targets []cluster.Target) (_ plan.GivenUp, err error) {
	if j.carried {
		return j.saved.GivenUp, nil
	}
	choice, furthest := best.Choice, -1
	if choice.Latest == nil {
		return choice.GivenUp(ctx), nil
	}
	top := choice.Latest.Revision()
	for i, t := range targets {
		choice.ShortOf = cmp.Or(choice.ShortOf, t.HoldsBefore)
		if t.Old != nil && !t.Accounted && t.Old.Proof != nil && max(t.Old.Proof.Revision, t.Old.TopRevision()) > top {
			furthest, top = i, max(t.Old.Proof.Revision, t.Old.TopRevision())
		}
	}
	if furthest >= 0 {
		site, old := j.targets[furthest].Site, targets[furthest].Old
		if choice.Latest, err = j.session.Further(ctx, choice.Latest, []*session.Site{site}, []*facts.Source{old}, ""); err != nil {
			return plan.GivenUp{}, err
		}
	}
	return choice.GivenUp(ctx), nil
}

// describe records the result. A carried snapshot knows nothing of the log that it came from, so the saved plan's losses
// and claim stand.
func (j *restoreJob) describe(best *session.BestState) {
	p := j.plan
	if j.carried {
		for _, loss := range j.saved.Losses {
			p.Losses = append(p.Losses, loss)
		}
	}
	p.Describe(&best.Proof, best.Census, best.Image)
	if j.carried && len(p.Losses) == 0 {
		p.Data.Claim, p.Assumptions = j.saved.Data.Claim, j.saved.Assumptions
	}
}

// checkTargets adds each target to the plan, with what stands in the way on its host.
func (j *restoreJob) checkTargets(d *drawn) {
	p := j.plan
	furtherWALs := int64(len(j.targets)-1) * wal.SegmentSize
	j.targets.Check(p, apply.Room{
		DB: p.Data.Size, KeepIn: j.KeepOriginalsIn, Scratch: j.session.Scratch(),
		ScratchNeed: j.targets.ScratchFor(p.Data.Size, j.KeepOriginalsIn) + memberdir.ScratchSize + furtherWALs,
	})
	j.targets.PlanSideFiles(p)
	for i, member := range d.Members {
		p.Places[i].Name, p.Places[i].PeerURLs = member.Name, member.PeerURLs
	}
}
