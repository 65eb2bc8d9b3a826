package kube

import (
	"hash/crc32"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8s "k8s.io/apimachinery/pkg/types"
)

// These are for work on every object of a store. They give what Open would, but skim a value where they can.

// UIDSum returns a checksum of an object's UID, or 0 if it does not open.
func (r *Keyring) UIDSum(key, stored []byte) uint32 {
	if h := new(head); IsKey(key) && h.skim(stored) {
		return crc32.ChecksumIEEE(h.uid)
	}
	if o, err := r.Open(key, stored); err == nil {
		return crc32.ChecksumIEEE([]byte(o.UID))
	}
	return 0
}

// Stamp returns an object's Stamp, or the zero time if it does not open.
func (r *Keyring) Stamp(key, stored []byte) time.Time {
	if h := (&head{timed: true}); IsKey(key) && h.skim(stored) && !h.terminating && string(h.kind) != "Lease" {
		return later(h.created, h.managed).UTC()
	}
	if o, err := r.Open(key, stored); err == nil {
		return o.Stamp()
	}
	return time.Time{}
}

// Outline is Open, but of the metadata it may give only the names, the UID, the owners, the times of creation and deletion,
// and the finalizer that orphans dependents. Into may then give none.
func (r *Keyring) Outline(key, stored []byte) (*Object, error) {
	h := &head{timed: true}
	if !IsKey(key) || !h.skim(stored) {
		return r.Open(key, stored)
	}
	o := &Object{APIVersion: string(h.apiVersion), Kind: string(h.kind), Format: formatOf(stored), body: stored}
	o.Name, o.Namespace, o.UID, o.CreationTimestamp.Time = string(h.name), string(h.namespace), k8s.UID(h.uid), h.created
	for _, ref := range h.refs {
		o.OwnerReferences = append(o.OwnerReferences, ref.reference())
	}
	if h.terminating {
		o.DeletionTimestamp = &metav1.Time{Time: h.deleted}
	}
	if h.orphans {
		o.Finalizers = []string{metav1.FinalizerOrphanDependents}
	}
	if o.Format == Protobuf {
		_, _, o.body = unwrap(stored)
		o.body = o.afterMetadata()
	}
	return o, nil
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
