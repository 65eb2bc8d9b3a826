package facts

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// AuditKubernetes checks the objects that etcd would serve. It leaves a damaged store alone, where an owner that seems
// to be missing may only be unreadable.
func (m *Source) AuditKubernetes(ctx context.Context, pool *mvcc.Pool, c *source.Contents, ring *kube.Keyring) error {
	if c.DB == nil || !c.DB.Whole() || c.Cut != "" {
		return nil
	}
	if c.Kine != nil {
		return m.auditKine(ctx, c.Kine, ring)
	}
	im := c.DB.Image
	behind := m.WAL != nil && m.WAL.LastWrite > m.DB.Index
	if !slices.ContainsFunc(im.Rows, func(row mvcc.Row) bool { return kube.IsKey(pool.Key(row.Key)) }) {
		return nil
	}
	if behind {
		result, err := recovery.Run(ctx, pool, []*source.Contents{c}, recovery.Options{})
		if err != nil || result.Image == nil || slices.ContainsFunc(result.Proof.Losses, func(l recovery.Loss) bool { return l.Kind == verdict.GapLoss }) {
			return ctx.Err() // the rules on the log say what is wrong with it
		}
		im = result.Image
	}
	audit := kube.NewAudit(ring)
	if err := audit.Store(ctx, im); err != nil {
		return err
	}
	m.Kubernetes = audit.Health()
	return nil
}

// Workloads is what the store holds for Kubernetes.
type Workloads struct {
	// Kubernetes is nil if the store is not Kubernetes', or was not audited.
	Kubernetes *kube.Health `json:"kubernetes,omitempty"`
}
