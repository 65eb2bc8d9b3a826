package kube

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// class is what many objects have in common. They share one, since there can be millions of them.
type class struct{ apiVersion, kind, namespace string }

// census is the objects of one class. key is the first one's.
type census struct {
	class
	key   string
	count int
}

// Audit is shown each live key of a store, and then gives its Health.
type Audit struct {
	// OnOrphan, if set, takes the references to owners of which the store has no trace. They are then no fault of Health's.
	OnOrphan func(Orphan)

	ring   *Keyring
	health Health
	locked tallies
	sealed int
	// opened is set once a value has been decrypted.
	opened      bool
	byClass     map[class]int32
	classes     []census
	definitions map[schema.GroupKind]Definition
	ledger
}

// NewAudit starts an audit. ring may be nil.
func NewAudit(ring *Keyring) *Audit {
	return &Audit{
		ring: ring, locked: tallies{}, byClass: map[class]int32{}, definitions: map[schema.GroupKind]Definition{}, ledger: newLedger(),
	}
}

// Store takes in the objects that an image holds, and those that its history shows to have been deleted.
func (a *Audit) Store(ctx context.Context, im *mvcc.Image) error {
	live := LiveObjects(im)
	defer memory.Free(live)
	if err := mvcc.Values(ctx, im, live, a.Decode, a.Live); err != nil {
		return err
	}
	// Most deleted objects are events, which own nothing.
	sought := a.sought()
	for i := 0; len(sought) > 0 && i < len(im.Rows); i++ {
		if !im.Rows[i].Tombstone {
			continue
		}
		if key := im.Pool.Key(im.Rows[i].Key); sought[string(key[bytes.LastIndexByte(key, '/')+1:])] {
			p, _ := ParseKey(string(key))
			a.at(p.Namespace, p.Name).deleted = true
		}
	}
	return nil
}

// LiveObjects returns the positions of an image's live rows that lie where an API server keeps objects.
func LiveObjects(im *mvcc.Image) (live []int32) {
	isNewest := im.Newest()
	defer memory.Free(isNewest)
	for i, newest := range isNewest {
		if newest && !im.Rows[i].Tombstone && IsKey(im.Pool.Key(im.Rows[i].Key)) {
			live = memory.Append(live, int32(i))
		}
	}
	return live
}

// DecodedKey is what an audit needs of one live key. It holds no part of the value, and Live uses it up.
type DecodedKey struct {
	// It is nil if the key is not an object's.
	*sighting
}

type sighting struct {
	head
	key []byte
	// text holds the bytes of key and head.
	text       []byte
	err        error
	decrypted  bool
	definition *Definition
}

var sightings = sync.Pool{New: func() any { return new(sighting) }}

// Decode decodes and checks a live key. Unlike the audit's other methods, it can be called from several goroutines.
func (a *Audit) Decode(key, stored []byte) DecodedKey {
	isObject, isDefinition := classify(key)
	if !isObject {
		return DecodedKey{}
	}
	s := sightings.Get().(*sighting)
	*s = sighting{head: head{refs: s.refs[:0]}, key: key, text: s.text[:0]}
	plain, seal, err := a.ring.unseal(key, stored)
	if s.decrypted = seal != ""; err == nil && (isDefinition || !s.skim(plain)) {
		err = s.decode(plain, seal, isDefinition)
	}
	s.err = err
	s.keep(&s.key, &s.namespace, &s.apiVersion, &s.kind, &s.name, &s.uid)
	for i := range s.refs {
		ref := &s.refs[i]
		s.keep(&ref.apiVersion, &ref.kind, &ref.name, &ref.uid)
	}
	return DecodedKey{s}
}

func (s *sighting) decode(plain []byte, seal string, isDefinition bool) error {
	o, err := decode(plain, seal)
	if err == nil {
		err = o.Check()
	}
	if err != nil {
		return err
	}
	s.head = o.head()
	if isDefinition {
		if d, err := o.Definition(); err == nil {
			s.definition = &d
		}
	}
	return nil
}

// keep points some fields at copies of their own.
func (s *sighting) keep(fields ...*[]byte) {
	for _, field := range fields {
		start := len(s.text)
		s.text = append(s.text, *field...)
		*field = s.text[start:]
	}
}

// Live takes in a live key.
func (a *Audit) Live(decoded DecodedKey) {
	s := decoded.sighting
	if s == nil {
		return
	}
	defer sightings.Put(s)
	if s.err != nil {
		a.unreadable(string(s.key), s.err)
		return
	}
	a.health.Objects++
	a.opened = a.opened || s.decrypted
	of, known := a.byClass[class{string(s.apiVersion), string(s.kind), string(s.namespace)}]
	if !known {
		c := class{string(s.apiVersion), string(s.kind), string(s.namespace)}
		of, a.classes = int32(len(a.classes)), append(a.classes, census{class: c, key: string(s.key)})
		a.byClass[c] = of
	}
	a.classes[of].count++
	a.enter(s, of)
	if d := s.definition; d != nil {
		a.definitions[schema.GroupKind{Group: d.Group, Kind: d.Kind}] = *d
	}
}

func (a *Audit) unreadable(key string, err error) {
	p, _ := ParseKey(key)
	a.at(p.Namespace, p.Name).unread = true
	locked, isLocked := errors.AsType[*Locked](err)
	if !isLocked {
		a.health.Undecodable.add(key, problemOf(err))
		return
	}
	a.sealed++
	if locked.Unlisted {
		a.locked.add(Problem{Kind: KeyNotListed, Seal: parseSeal(locked.Seal)}, key, 1)
	} else if locked.Why == WrongKey || locked.Why == WrongGuess {
		a.locked.add(Problem{Kind: KeyDoesNotOpen, Seal: parseSeal(locked.Seal)}, key, 1)
	}
}
