package recovery

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/build"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// The two stages that a test may replace.
type (
	DecideFunc = func(evidence.Evidence, decide.Policy) decide.Decision
	BuildFunc  = func(context.Context, build.Shelf, *wal.Log, verdict.Derivation) (*mvcc.Image, *verdict.Census, error)
)

// RunWith is Run, with other code in place of Decide and Build.
func RunWith(ctx context.Context, pool *mvcc.Pool, sources []*source.Contents, opts Options, d DecideFunc, b BuildFunc) (*Result, error) {
	return (&run{stages: stages{d, b}, pool: pool, sources: sources, opts: opts}).run(ctx)
}
