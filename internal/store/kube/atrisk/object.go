package atrisk

import (
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// object is what is kept of a live key. One that could not be read has only its key, its path and err.
type object struct {
	key  string
	path kube.Path
	err  error

	apiVersion, kind string
	uid              k8s.UID
	// deleted is when its deletion began, or zero.
	created, deleted time.Time
	// orphans is set if its dependents outlive it.
	orphans bool
	owners  []kube.Reference
	needs   []need

	// definition is set for a CustomResourceDefinition, and aggregates for the APIService of another API server.
	definition *kube.Definition
	aggregates bool
	// reclaimed is set for a volume whose data does not outlive its claim.
	reclaimed bool

	fate
}

func (o *object) terminating() bool { return !o.deleted.IsZero() }

// Assess checks the live objects of an image. It returns nil if the store is not Kubernetes'. ring may be nil.
func Assess(ctx context.Context, im *mvcc.Image, ring *kube.Keyring) (*Outlook, error) {
	var live []int32
	for i, newest := range im.Newest() {
		if row := &im.Rows[i]; newest && !row.Tombstone && kube.IsKey(im.Pool.Key(row.Key)) {
			live = append(live, int32(i))
		}
	}
	var objects []*object
	decode := func(key, stored []byte) *object { return read(ring, key, stored) }
	take := func(o *object) {
		if o != nil {
			objects = append(objects, o)
		}
	}
	if err := mvcc.Values(ctx, im, live, decode, take); err != nil {
		return nil, err
	}
	return assess(objects), nil
}

// read returns nil for a key that is no object's, and for an event, which the garbage collector ignores too.
func read(ring *kube.Keyring, key, stored []byte) *object {
	o := &object{key: string(key)}
	var ok bool
	if o.path, ok = kube.ParseKey(o.key); !ok || o.path.Is("events") {
		return nil
	}
	from, err := ring.Open(key, stored)
	if err == nil {
		err = o.readNeeds(from)
	}
	if err != nil {
		return &object{key: o.key, path: o.path, err: err}
	}
	o.apiVersion, o.kind, o.uid, o.owners = from.APIVersion, from.Kind, from.UID, from.OwnerReferences
	o.created, o.orphans = from.CreationTimestamp.Time, slices.Contains(from.Finalizers, metav1.FinalizerOrphanDependents)
	if from.Terminating() {
		o.deleted = from.DeletionTimestamp.Time
	}
	return o
}

// unchecked says why an object could not be read.
func (o *object) unchecked() (Reason, kube.Lock) {
	if locked, ok := errors.AsType[*kube.Locked](o.err); ok {
		return Encrypted, locked.Why
	}
	return Undecodable, ""
}
