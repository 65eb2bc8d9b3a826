package clock

import (
	"errors"
	"hash/maphash"
	"slices"
	"time"

	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// stamp is what one write says of its own time.
type stamp struct {
	revision etcd.Revision
	second   int64
	voice    voice
	// fresh is set if the stamp was taken for this write. Otherwise the write may have come any time later.
	fresh bool
	// repeated is set for an edit that has left the time as it was, and so should be of the same second as the one before.
	repeated bool
	// attested is set for the time of a creation or a deletion, which no client can supply.
	attested bool
	// pace is the seconds between the renewals of a Lease, or 0.
	pace int64
}

// voice stands for one clock. No object names the API server that stored it, but a client keeps to one, so a voice is a
// field manager, or one Lease, since every kubelet has the same manager.
type voice struct {
	name string
	// client is set if the client took the time itself.
	client bool
}

const microseconds = int64(time.Second / time.Microsecond)

// times holds the timestamps of one version of an object, in seconds. Those that it lacks are 0.
type times struct {
	created, deleted int64
	managed          []managed
	// renewed is a Lease's renewTime, in microseconds.
	renewed int64
	// content is set for a ConfigMap or a Secret whose every edit is stamped.
	content content
	// lease is the key of a Lease, and kind the kind of any object.
	lease, kind string
	// locked is set if the value could not be decrypted.
	locked bool
}

type managed struct {
	manager, operation, subresource string
	second                          int64
}

// content sums up the entries of an object's data.
type content struct {
	entries int
	sum     uint64
}

var seed = maphash.MakeSeed()

func addEntries[V string | []byte](c *content, entries map[string]V) {
	for name, value := range entries {
		c.entries++
		c.sum += maphash.Comparable(seed, [2]string{name, string(value)})
	}
}

// contentOf is empty for an object that server-side apply has touched, which before Kubernetes 1.25 left the time as it was.
func contentOf(o *kube.Object) (c content) {
	var config core.ConfigMap
	var secret core.Secret
	switch {
	case slices.ContainsFunc(o.ManagedFields, func(m metav1.ManagedFieldsEntry) bool { return m.Operation != metav1.ManagedFieldsOperationUpdate }):
		return c
	case o.Is("ConfigMap") && o.Into(&config) == nil:
		addEntries(&c, config.Data)
		addEntries(&c, config.BinaryData)
	case o.Is("Secret") && o.Into(&secret) == nil:
		addEntries(&c, secret.Data)
	default:
		return c
	}
	addEntries(&c, o.Labels)
	addEntries(&c, o.Annotations)
	return c
}

// edits reports whether an entry was added or changed. The API server stamps that, but not a removal.
func (c content) edits(before content) bool {
	return c.entries >= before.entries && c.entries > 0 && c.sum != before.sum
}

// timesOf reads the timestamps of a stored value. It finds none in what is not an object, or cannot be decrypted.
func timesOf(ring *kube.Keyring, key, value []byte) times {
	o, err := ring.Open(key, value)
	if err != nil {
		_, locked := errors.AsType[*kube.Locked](err)
		return times{locked: locked}
	}
	t := times{kind: o.Kind, content: contentOf(o), created: max(o.CreationTimestamp.Unix(), 0)}
	if o.Terminating() && o.DeletionGracePeriodSeconds != nil { // deletionTimestamp is the end of the grace period
		t.deleted = max(o.DeletionTimestamp.Unix()-*o.DeletionGracePeriodSeconds, 0)
	} else if o.Is("Namespace") && o.Terminating() {
		t.deleted = max(o.DeletionTimestamp.Unix(), 0)
	}
	for _, m := range o.ManagedFields {
		if m.Time != nil && m.Time.Unix() > 0 {
			t.managed = append(t.managed, managed{m.Manager, string(m.Operation), m.Subresource, m.Time.Unix()})
		}
	}
	var lease coordination.Lease
	if o.Is("Lease") {
		t.lease = string(key)
		if o.Into(&lease) == nil && lease.Spec.RenewTime != nil {
			t.renewed = max(lease.Spec.RenewTime.UnixMicro(), 0)
		}
	}
	return t
}

// newest returns the latest entry of managedFields that is not among some others.
func (t times) newest(except []managed) (latest managed) {
	for _, m := range t.managed {
		if m.second > latest.second && !slices.Contains(except, m) {
			latest = m
		}
	}
	return latest
}

func (t times) voiceOf(manager string) voice {
	switch {
	case t.lease != "":
		return voice{name: t.lease}
	case manager != "":
		return voice{name: manager}
	}
	return voice{name: t.kind}
}

// stampOf picks the stamp of a write, given the version that it replaced if that is known. Its second is 0 if there is none.
func (t times) stampOf(created bool, before *times) stamp {
	last := t.newest(nil)
	renewal := t.renewed != 0 && (before == nil || before.renewed != t.renewed)
	switch {
	case created && t.created != 0: // a client may bring managedFields of its own, but never this
		return stamp{second: t.created, voice: t.voiceOf(last.manager), fresh: true, attested: true}
	case renewal && last.second == 0:
		return stamp{second: t.renewed / microseconds, voice: voice{t.lease, true}, fresh: true}
	case before == nil:
		return stamp{second: max(t.created, t.deleted, last.second), voice: t.voiceOf(last.manager), fresh: created || renewal && len(t.managed) == 1}
	case t.deleted != 0 && before.deleted == 0:
		return stamp{second: t.deleted, voice: t.voiceOf(last.manager), fresh: true, attested: true}
	}
	changed := t.newest(before.managed)
	renamed := func(old managed) bool { return old.second == changed.second && !slices.Contains(t.managed, old) }
	if slices.ContainsFunc(before.managed, renamed) { // as kubectl does on a move to server-side apply
		return stamp{}
	}
	if changed.second == 0 && (renewal && len(t.managed) == 1 || t.content.edits(before.content)) {
		return stamp{second: last.second, voice: t.voiceOf(last.manager), fresh: true, repeated: true}
	}
	return stamp{second: changed.second, voice: t.voiceOf(changed.manager), fresh: true}
}
