package session

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/atrisk"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Home is a site, with what discovery has found to run on it. Node may be nil.
type Home struct {
	Site *Site
	Node *distro.Node
}

// Homes pairs sites with their Facts.
func Homes(sites []*Site, sources []*facts.Source) (homes []Home) {
	for i, site := range sites {
		homes = append(homes, Home{site, sources[i].Node})
	}
	return homes
}

// AssessRisks records in a plan what Kubernetes will do with its result, if that may lack data. The plan must have all
// its losses by then.
func (s *Session) AssessRisks(ctx context.Context, p *plan.Plan, result *mvcc.Image, homes []Home) (err error) {
	if len(p.Losses) == 0 {
		return nil
	}
	p.Risks.Outlook, err = s.Outlook(ctx, result, homes)
	return err
}

// Outlook says what Kubernetes will do with a result. Values are decrypted with the keys of all the homes.
func (s *Session) Outlook(ctx context.Context, result *mvcc.Image, homes []Home) (*atrisk.Outlook, error) {
	ring, err := s.KeyringOfAll(ctx, homes)
	if err != nil {
		return nil, err
	}
	return atrisk.Assess(ctx, result, ring)
}
