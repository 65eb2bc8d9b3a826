package session

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// ProbeHost looks at the host around a data dir. s may be nil, and search is what discovery found there.
func ProbeHost(ctx context.Context, s *source.Source, dir string, search distro.Search) (facts.Surroundings, error) {
	return facts.ProbeHost(ctx, s, dir, search)
}
