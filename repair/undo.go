package repair

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// UndoOptions tunes an undo or a cleanup.
type UndoOptions struct {
	Access inspect.Access
	Consent
	// Job is the ID of the job to undo. It defaults to the last.
	Job string
}

func survey(ctx context.Context, s *session.Session, names []string, lock bool) (apply.Targets, error) {
	sites, err := s.Connect(ctx, names...)
	if err != nil {
		return nil, err
	}
	places, err := apply.Survey(ctx, sites, "", lock)
	if err == nil && !slices.ContainsFunc(places, func(p *apply.Target) bool { return p.State.Owner.Mode.IsDir() || p.State.Kine }) {
		return nil, errs.New("%s does not exist", places[0].Name)
	}
	return places, err
}

// Undo puts back, byte for byte, what the last repair or restore replaced in each place.
func Undo(ctx context.Context, places []string, opts UndoOptions) (*Plan, error) {
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	found, err := survey(ctx, s, places, opts.Apply)
	if err != nil {
		return nil, err
	}
	p := plan.New("undo")
	undo, err := found.PlanUndo(ctx, s, opts.Job, p)
	if err != nil {
		return nil, err
	}
	if p.RequireConsent(opts.AcceptDataLoss); !opts.Apply {
		return p, nil
	}
	if err := p.Refusal(); err != nil {
		return p, err
	}
	if err := undo.Run(ctx); err != nil || p.Status == plan.Unchanged {
		return p, err
	}
	p.Status, p.Summary, p.Next = plan.Done, "Undone: the original files are back in place.", s.Remote().FormatAll(found.Commands(false))
	return p, nil
}

// Cleanup removes the originals that repairs and restores have kept in each place.
func Cleanup(ctx context.Context, places []string, opts UndoOptions) (*Plan, error) {
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	found, err := survey(ctx, s, places, opts.Apply)
	if err != nil {
		return nil, err
	}
	p := plan.New("cleanup")
	return p, found.Cleanup(ctx, p, opts.Apply)
}
