package apply

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// AssessRisks is session.AssessRisks for the result that the work will install, with the commands for its targets.
func (w *Work) AssessRisks(ctx context.Context, s *session.Session, p *plan.Plan, sources []session.Home) error {
	homes := xslices.Map(w.targets, func(t *Target) session.Home { return session.Home{Site: t.Site, Node: t.State.Node} })
	p.Risks.StopControllers = w.targets.commands(service.StopControllers)
	return s.AssessRisks(ctx, p, w.Image, append(homes, sources...))
}
