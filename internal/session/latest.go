package session

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Further returns the furthest state that examined sources hold, or known if they hold none further. Damage or a conflict
// after a chosen point is a common reason to choose it, so where the engine gives no result their dbs stand in.
func (s *Session) Further(ctx context.Context, known *mvcc.Image, sites []*Site, sources []*facts.Source, trust string) (*mvcc.Image, error) {
	consider := func(im *mvcc.Image) {
		if im != nil && im.Revision() > known.Revision() {
			known = im
		}
	}
	for _, deep := range []bool{false, true} { // only a deep run can join a backup to the log of a member that has lost its db
		if result, err := s.Rebuild(ctx, sites, sources, recovery.Options{Deep: deep, Trust: trust}); err == nil && result.Refusal() == nil {
			consider(result.Image)
			return known, nil
		}
	}
	for i, site := range sites {
		c, err := s.Contents(ctx, site, sources[i])
		if err != nil {
			return nil, err
		}
		if c.DB != nil {
			consider(c.DB.Image)
		}
	}
	return known, ctx.Err()
}
