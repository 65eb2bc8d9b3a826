package atrisk

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// reading is a live key, until a stock has taken it in. One that could not be read has only its key, its path and err.
type reading struct {
	key  string
	path kube.Path
	err  error

	apiVersion, kind string
	uid              k8s.UID
	owners           []kube.Reference
	needs            []need
	// definition is set for a CustomResourceDefinition.
	definition *kube.Definition
	traits
}

// traits is what is known of an object, besides its names and references.
type traits struct {
	// deleted is when its deletion began, or zero.
	created, deleted when.Instant
	// orphans is set if its dependents outlive it.
	orphans bool
	// aggregates is set for the APIService of another API server.
	aggregates bool
	// reclaimed is set for a volume whose data does not outlive its claim.
	reclaimed bool
	// bookkeeping is set if it holds nothing but what a controller keeps up to date. generated is set for a pod too.
	bookkeeping, generated bool
}

func (t *traits) terminating() bool { return t.deleted != when.Instant{} }

// Assess checks the live objects of an image. It returns nil if the store is not Kubernetes'. ring may be nil.
func Assess(ctx context.Context, im *mvcc.Image, ring *kube.Keyring) (*Outlook, error) {
	live := kube.LiveObjects(im)
	defer memory.Free(live)
	s := newStock()
	decode := func(key, stored []byte) *reading { return read(ring, key, stored) }
	if err := mvcc.Values(ctx, im, live, decode, s.take); err != nil {
		return nil, err
	}
	return assess(s), nil
}

// needMetadata lists the kinds whose labels, annotations or whole metadata readNeeds looks at.
var needMetadata = []string{"APIService", "Endpoints", "Ingress", "Secret"}

// read returns nil for a key that is no object's, and for an event, which the garbage collector ignores too.
func read(ring *kube.Keyring, key, stored []byte) *reading {
	o := &reading{key: string(key)}
	var ok bool
	if o.path, ok = kube.ParseKey(o.key); !ok || o.path.Is("events") {
		return nil
	}
	from, err := ring.Outline(key, stored)
	if err == nil && from.Seal == "" && (o.path.IsDefinition() || slices.Contains(needMetadata, from.Kind)) {
		from, err = ring.Open(key, stored)
	}
	if err == nil {
		err = o.readNeeds(from)
	}
	if err != nil {
		o = &reading{key: o.key, path: o.path, err: err}
	} else {
		o.apiVersion, o.kind, o.uid, o.owners = from.APIVersion, from.Kind, from.UID, from.OwnerReferences
		o.created, o.orphans = when.InstantOf(from.CreationTimestamp.Time), slices.Contains(from.Finalizers, metav1.FinalizerOrphanDependents)
		if from.Terminating() {
			o.deleted = when.InstantOf(from.DeletionTimestamp.Time)
		}
	}
	o.bookkeeping = slices.ContainsFunc([]string{"leases", "csinodes", "endpointslices"}, o.path.Is) ||
		o.path.Group == "cilium.io" && o.path.Resource == "ciliumendpoints"
	o.generated = o.bookkeeping || o.path.Is("pods")
	return o
}

// unchecked says why an object could not be read.
func (o *reading) unchecked() (Reason, kube.Lock) {
	if locked, ok := errors.AsType[*kube.Locked](o.err); ok {
		return Encrypted, locked.Why
	}
	return Undecodable, ""
}
