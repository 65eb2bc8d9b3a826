package clock

import (
	"slices"
	"time"

	coordination "k8s.io/api/coordination/v1"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// stamp is what one write says of its own time.
type stamp struct {
	revision etcd.Revision
	second   int64
	voice    voice
	// fresh is set if the stamp was taken for this write. Otherwise the write may have come any time later.
	fresh bool
}

// voice stands for one clock. No object names the API server that stored it, but a client keeps to one, so a voice is a
// field manager, or one Lease, since every kubelet has the same manager.
type voice struct {
	name string
	// client is set if the client took the time itself.
	client bool
}

// Times holds the timestamps of one version of an object, in seconds. Those that it lacks are 0.
type Times struct {
	created, deleted int64
	managed          []managed
	// renewed is a Lease's renewTime, in microseconds.
	renewed int64
	// lease is the key of a Lease, and kind the kind of any object.
	lease, kind string
}

type managed struct {
	manager, operation, subresource string
	second                          int64
}

// TimesOf reads the timestamps of a stored value. It finds none in what is not an object, or cannot be decrypted.
func TimesOf(ring *kube.Keyring, key, value []byte) Times {
	o, err := ring.Open(key, value)
	if err != nil {
		return Times{}
	}
	t := Times{kind: o.Kind, created: max(o.CreationTimestamp.Unix(), 0)}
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
func (t Times) newest(except []managed) (latest managed) {
	for _, m := range t.managed {
		if m.second > latest.second && !slices.Contains(except, m) {
			latest = m
		}
	}
	return latest
}

func (t Times) voiceOf(manager string) voice {
	switch {
	case t.lease != "":
		return voice{name: t.lease}
	case manager != "":
		return voice{name: manager}
	}
	return voice{name: t.kind}
}

// stampOf picks the stamp of a write, given the version that it replaced if that is known. Its second is 0 if there is none.
func (t Times) stampOf(created bool, before *Times) stamp {
	last := t.newest(nil)
	renewal := t.renewed != 0 && (before == nil || before.renewed != t.renewed)
	switch {
	case created && t.created != 0: // a client may bring managedFields of its own, but never this
		return stamp{second: t.created, voice: t.voiceOf(last.manager), fresh: true}
	case renewal && last.second == 0:
		return stamp{second: t.renewed / int64(time.Second/time.Microsecond), voice: voice{t.lease, true}, fresh: true}
	case before == nil:
		return stamp{second: max(t.created, t.deleted, last.second), voice: t.voiceOf(last.manager), fresh: created || renewal && len(t.managed) == 1}
	case t.deleted != 0 && before.deleted == 0:
		return stamp{second: t.deleted, voice: t.voiceOf(last.manager), fresh: true}
	}
	changed := t.newest(before.managed)
	if changed.second == 0 && renewal && len(t.managed) == 1 { // within the same second as the last one
		changed = last
	}
	return stamp{second: changed.second, voice: t.voiceOf(changed.manager), fresh: true}
}

// Write is a put.
type Write struct {
	Revision etcd.Revision
	Key      mvcc.KeyID
	// Created is set if it made the key, and Follows if it replaced the last Write of that key which the Log was given.
	Created, Follows bool
}

// Log gathers the stamps of writes, which it must be given in order.
type Log struct {
	last   map[mvcc.KeyID]Times
	stamps []stamp
	// managed is set once an object has shown that the API server stamps updates too, as it has since Kubernetes 1.18.
	managed bool
}

// Add takes the next write.
func (l *Log) Add(w Write, t Times) {
	if l.last == nil {
		l.last = map[mvcc.KeyID]Times{}
	}
	var before *Times
	if last := l.last[w.Key]; w.Follows && last.kind != "" {
		before = &last
	}
	l.last[w.Key], l.managed = t, l.managed || t.managed != nil
	if s := t.stampOf(w.Created, before); s.second != 0 {
		s.revision = w.Revision
		l.stamps = append(l.stamps, s)
	}
}

// Clock weighs the stamps. Where the API server stamps updates, one client's own clock is not listened to at all.
func (l *Log) Clock() *Clock {
	clients := map[voice]bool{}
	for _, s := range l.stamps {
		if s.voice.client {
			clients[s.voice] = true
		}
	}
	if l.managed && len(clients) == 1 {
		return build(slices.DeleteFunc(slices.Clone(l.stamps), func(s stamp) bool { return s.voice.client }))
	}
	return build(l.stamps)
}
