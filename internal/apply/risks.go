package apply

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// AssessRisks is session.AssessRisks for the result that the work will install, with the commands for its targets.
func (w *Work) AssessRisks(ctx context.Context, s *session.Session, p *plan.Plan, sources []session.Home) error {
	p.Risks.StopControllers = w.targets.commands(service.StopControllers)
	return s.AssessRisks(ctx, p, w.Image, append(w.targets.homes(), sources...))
}

func (ts Targets) homes() []session.Home {
	return xslices.Map(ts, func(t *Target) session.Home { return session.Home{Site: t.Site, Node: t.State.Node} })
}

// reassess finds the risks of a result that an earlier run has installed.
func (ts Targets) reassess(ctx context.Context, s *session.Session, p *plan.Plan) error {
	defer s.CloseSources()
	m, err := s.Examine(ctx, ts[0].Site, session.Check{ReadOptions: source.Whole, Verify: session.VerifyNever})
	if err != nil {
		return err
	}
	c, err := s.Contents(ctx, ts[0].Site, m)
	if err != nil || c.DB == nil {
		return err
	}
	p.Risks.StopControllers = ts.commands(service.StopControllers)
	p.Risks.Outlook, err = s.Outlook(ctx, c.DB.Image, ts.homes())
	return err
}
