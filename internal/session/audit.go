package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// auditors check the Kubernetes objects of each kind of store.
var auditors = map[store.Kind]func(examination, context.Context, *kube.Keyring) error{
	store.Etcd: examination.auditEtcd,
	store.Kine: examination.auditKine,
}

// auditKubernetes checks the objects that the server would serve. It leaves a damaged store alone, where an owner that
// seems to be missing may only be unreadable.
func (e examination) auditKubernetes(ctx context.Context, ring *kube.Keyring) error {
	if !e.dbWhole() || e.contents.Cut != "" {
		return nil
	}
	return auditors[e.contents.Store()](e, ctx, ring)
}

func (e examination) auditEtcd(ctx context.Context, ring *kube.Keyring) error {
	im := e.contents.DB.Image
	if !slices.ContainsFunc(im.Rows, func(row mvcc.Row) bool { return kube.IsKey(e.pool.Key(row.Key)) }) {
		return nil
	}
	if e.logHasLaterWrites() {
		isGap := func(l verdict.Loss) bool { return l.Kind() == verdict.GapLoss }
		result, err := e.rebuild(ctx, recovery.Options{})
		if err != nil || result.Image == nil || slices.ContainsFunc(result.Proof.Losses, isGap) {
			return ctx.Err() // the rules on the log say what is wrong with it
		}
		im = result.Image
	}
	audit := kube.NewAudit(ring)
	if err := audit.Store(ctx, im); err != nil {
		return err
	}
	e.facts.Kubernetes = audit.Health()
	return nil
}

// auditKine keeps missing owners apart from the other faults, since in kine they are a sign of rows that have vanished.
func (e examination) auditKine(ctx context.Context, ring *kube.Keyring) error {
	const keptOrphans = 10
	health, orphans, err := kine.Orphans(ctx, e.contents.DB.Image, ring)
	e.facts.Kubernetes = health
	e.facts.Kine.Orphans, e.facts.Kine.Owners = orphans[:min(len(orphans), keptOrphans)], len(orphans)
	return err
}
