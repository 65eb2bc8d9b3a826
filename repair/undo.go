package repair

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// UndoOptions tunes an undo or a cleanup.
type UndoOptions struct {
	Access inspect.Access
	Consent
	// Job is the ID of the job to undo. It defaults to the last.
	Job string
	// ManageServices and Wait are as in Options, and only for an undo. An original that etcd would die on is left stopped.
	ManageServices bool
	Wait           time.Duration
}

// Undo puts back, byte for byte, what the last repair or restore replaced in each place.
func Undo(ctx context.Context, places []string, opts UndoOptions) (*Plan, error) {
	return onJournals(ctx, places, opts, nil, undo)
}

// Cleanup removes the originals that repairs and restores have kept in each place.
func Cleanup(ctx context.Context, places []string, opts UndoOptions) (*Plan, error) {
	return onJournals(ctx, places, opts, nil, cleanup)
}

// journalCommand plans a command on the targets' journals, and carries it out if asked. reviewed is the plan that it must
// equal, or nil. It also returns the fingerprints that its plan depends on.
type journalCommand func(
	ctx context.Context, s *session.Session, targets apply.Targets, opts UndoOptions, reviewed *plan.Reviewed,
) (*plan.Plan, []plan.Input, error)

func onJournals(ctx context.Context, places []string, opts UndoOptions, reviewed *plan.Reviewed, command journalCommand) (*Plan, error) {
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	targets, err := surveyExisting(ctx, s, places, opts)
	if err != nil {
		return nil, inspect.Explain(err, opts.Access)
	}
	p, inputs, err := command(ctx, s, targets, opts, reviewed)
	if p == nil {
		return nil, inspect.Explain(err, opts.Access)
	}
	seen := reviewed.OrReview(p, inputs)
	return publish(p, err, opts.Access, func(ctx context.Context, approval plan.Approval) (*Plan, error) {
		again := opts
		again.Consent = opts.approved(approval.AcceptDataLoss)
		return onJournals(ctx, places, again, seen, command)
	})
}

func surveyExisting(ctx context.Context, s *session.Session, names []string, opts UndoOptions) (apply.Targets, error) {
	if err := s.Intend(ctx, statefulset.Intent{Command: "undo", Apply: opts.Apply, Managed: opts.ManageServices, Wait: opts.Wait}, names...); err != nil {
		return nil, err
	}
	sites, err := s.Connect(ctx, names...)
	if err != nil {
		return nil, err
	}
	targets, err := apply.Survey(ctx, sites, "", opts.Apply)
	if err != nil {
		return nil, err
	}
	// A database that a killed job has moved away, or a data dir that its supervisor has deleted, still has its journal beside it.
	if !slices.ContainsFunc(targets, func(t *apply.Target) bool {
		return t.State.Exists || len(t.State.Jobs) > 0 || !t.State.Store().HasRaft()
	}) {
		return nil, errs.New("%s does not exist", targets[0].Name)
	}
	return targets, nil
}

func undo(
	ctx context.Context, s *session.Session, targets apply.Targets, opts UndoOptions, reviewed *plan.Reviewed,
) (*plan.Plan, []plan.Input, error) {
	all := apply.Outage{Targets: targets, Session: s, Managed: opts.ManageServices, Offer: true, Wait: opts.Wait, Start: step.StartOriginals}
	if opts.Apply && !opts.ManageServices {
		if err := all.AwaitExit(ctx); err != nil {
			return nil, nil, err
		}
	}
	p, scope, err := all.PlanUndo(ctx, opts.Job)
	if err != nil {
		return nil, nil, err
	}
	outage, inputs := all.Undoing(p), targets.Inputs()
	if err := outage.Validate(); err != nil {
		return nil, nil, err
	}
	if p.Status == plan.Unchanged {
		return p, inputs, nothingToUndo(ctx, p, all, outage, opts.Apply)
	}
	p.RequireConsent(opts.AcceptDataLoss)
	err = outage.Plan(ctx, p, scope)
	if !opts.ManageServices {
		p.Next = targets.AfterUndo(p)
	}
	if err != nil || !opts.Apply {
		return p, inputs, err
	}
	if err := reviewed.Check(inputs, p); err != nil {
		return p, inputs, err
	}
	if err := p.Refusal(); err != nil {
		return p, inputs, err
	}
	if !opts.ManageServices {
		return p, inputs, putBack(ctx, p, all)
	}
	done, err := outage.Run(ctx, scope, func() (*plan.Plan, error) {
		p, _, err := all.PlanUndo(ctx, opts.Job)
		if err != nil {
			return nil, err
		}
		p.RequireConsent(opts.AcceptDataLoss)
		if err := reviewed.Permit(p); err != nil {
			return p, err
		}
		return p, putBack(ctx, p, all)
	})
	return cmp.Or(done, p), inputs, err
}

const undone = "Undone: the original files are back in place."

func putBack(ctx context.Context, p *plan.Plan, all apply.Outage) error {
	err := all.Targets.Undo(ctx, p.Steps, all.Managed)
	if err == nil {
		p.Status, p.Summary = plan.Done, undone
	}
	return err
}

// nothingToUndo finishes what an earlier undo has left. stopped has the targets whose services it has yet to start.
func nothingToUndo(ctx context.Context, p *plan.Plan, all, stopped apply.Outage, act bool) error {
	switch {
	case len(stopped.Targets) > 0 && act:
		p.Summary, p.Notes = undone, nil
		return stopped.Finish(ctx, p)
	case len(stopped.Targets) > 0:
		p.Status, p.Notes = plan.Planned, nil
		p.Summary = "The original files are back, but their services have not been seen to come up. With --apply they are started."
	case act:
		return all.Targets.Undo(ctx, nil, false)
	}
	return nil
}

// cleanup depends on no fingerprint, since etcd is usually running by then. Its steps name the jobs.
func cleanup(
	ctx context.Context, s *session.Session, targets apply.Targets, opts UndoOptions, reviewed *plan.Reviewed,
) (*plan.Plan, []plan.Input, error) {
	p, err := targets.PlanCleanup(ctx, s)
	p.RequireConsent(opts.AcceptDataLoss)
	if err != nil || !opts.Apply {
		return p, nil, err
	}
	if p.Status != plan.Unchanged {
		if err := reviewed.CheckPlan(p); err != nil {
			return p, nil, err
		}
	}
	if err := p.Refusal(); err != nil {
		return p, nil, err
	}
	if err := targets.Cleanup(ctx, p.Steps); err != nil || p.Status == plan.Unchanged {
		return p, nil, err
	}
	p.Status, p.Summary = plan.Done, "Removed the kept originals."
	return p, nil, nil
}
