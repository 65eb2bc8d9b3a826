package apply

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// PlanCleanup plans the removal of what finished jobs have kept.
func (ts Targets) PlanCleanup(ctx context.Context, s *session.Session) (*plan.Plan, error) {
	p := plan.New("cleanup")
	if open, found := ts.unfinished(); found {
		return p, errs.Refusef(errs.OtherJob, "a %s stopped half-way, and the files that it keeps may be the only whole copy", open.Command).
			Because("Run it again to finish it, or reverse it with undo.").Try(open.settle())
	}
	for _, t := range ts {
		if t.last().Joining() {
			return p, errs.Refusef(errs.OtherJob, "the new member in %s has yet to be promoted and checked", t.Name).
				Because("Finish that first:").Try(shell.Rescue("replace", t.Name, "--apply"))
		}
		if err := t.checkOnlyCopy(ctx, s, p); err != nil {
			return p, err
		}
		for _, j := range t.State.Jobs {
			p.Steps = append(p.Steps, step.RemoveJob{Job: t.jobStep(j), Kept: j.Kept})
			if j.Phase == jobfile.Done && j.After == t.State.Fingerprint {
				p.Notef("%s has not yet run on %s since that %s", t.State.Program(), t.Name, j.Command)
			}
		}
	}
	p.Summary = "Remove the kept originals. After that, undo is no longer possible."
	if len(p.Steps) == 0 {
		p.Status, p.Summary = plan.Unchanged, "Nothing is kept in "+prose.List(ts.Names(), 7)+"."
		return p, ts.checkStrays(ctx, p)
	}
	return p, nil
}

// checkOnlyCopy counts the originals as a loss if the member that replaced them has been deleted or supplanted.
func (t *Target) checkOnlyCopy(ctx context.Context, s *session.Session, p *plan.Plan) error {
	var kept []string
	for _, j := range t.State.Jobs {
		if j.Phase == jobfile.Done && j.HadMember {
			kept = append(kept, j.Kept)
		}
	}
	loss := plan.LastOriginals{Target: t.Name, Kept: prose.List(kept, 3), Why: "its member has been deleted"}
	switch {
	case kept == nil:
		return nil
	case !t.State.HasMember:
	case t.State.Kine || t.last().Phase == jobfile.Done && t.last().After == t.State.Fingerprint:
		return nil
	default:
		defer s.CloseSources()
		m, err := t.glance(ctx, s)
		if err != nil {
			loss.Why = "it cannot be read: " + err.Error()
		} else if found := m.Supplanted(); found != nil {
			loss.Why = found.Evidence()
		} else {
			return nil
		}
	}
	p.Losses = append(p.Losses, loss)
	return ctx.Err()
}

// Cleanup carries out the steps of PlanCleanup. Even with none, it clears away what an earlier cleanup has left.
func (ts Targets) Cleanup(ctx context.Context, steps []step.Step) error {
	for _, s := range steps {
		removal, ok := s.(step.RemoveJob)
		if !ok {
			return fmt.Errorf("a cleanup has no step %T", s)
		}
		t := ts.named(removal.Target)
		t.job = removal.Number
		if err := t.take(ctx, remove); err != nil {
			return err
		}
	}
	return ts.sweep(ctx)
}

func (ts Targets) sweep(ctx context.Context) error {
	return ts.each(func(t *Target) error { _, err := sweepOp.Call(ctx, t.Host, t.State.Dir); return err })
}

// Forget removes the journal of the job that has just run.
func (ts Targets) Forget(ctx context.Context) error { return ts.inTurn(ctx, remove) }
