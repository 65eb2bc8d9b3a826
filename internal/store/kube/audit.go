package kube

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

type place struct{ namespace, name string }

// class is what many objects have in common. They share one, since there can be millions of them.
type class struct{ apiVersion, kind, namespace string }

// census is the objects of one class. key is the first one's.
type census struct {
	class
	key   string
	count int
}

// candidate is an object that may be an owner.
type candidate struct {
	*census
	uid  k8s.UID
	name string
}

// claim is the owner references of objects in a namespace. Siblings share one.
type claim struct {
	namespace string
	refs      []Reference
	// sound is set at the end, if each reference leads to its owner.
	sound bool
}

type dependent struct {
	key string
	*claim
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
	opened     bool
	byClass    map[class]*census
	classes    []*census
	candidates []candidate
	dependents []dependent
	shared     []*claim
	// claims holds the latest claim on each UID that is referred to.
	claims      map[k8s.UID]*claim
	definitions map[schema.GroupKind]Definition
	// unread objects may be anyone's owner, and deleted ones may have been.
	unread, deleted map[place]bool
}

// NewAudit starts an audit. ring may be nil.
func NewAudit(ring *Keyring) *Audit {
	return &Audit{
		ring: ring, locked: tallies{}, byClass: map[class]*census{}, claims: map[k8s.UID]*claim{},
		definitions: map[schema.GroupKind]Definition{}, unread: map[place]bool{}, deleted: map[place]bool{},
	}
}

// Store takes in the objects that an image holds, and those that its history shows to have been deleted.
func (a *Audit) Store(ctx context.Context, im *mvcc.Image) error {
	var live []int32
	var tombstones []mvcc.KeyID
	for i, newest := range im.Newest() {
		if row := &im.Rows[i]; row.Tombstone {
			tombstones = append(tombstones, row.Key)
		} else if newest && IsKey(im.Pool.Key(row.Key)) {
			live = append(live, int32(i))
		}
	}
	a.candidates = slices.Grow(a.candidates, len(live))
	if err := mvcc.Values(ctx, im, live, a.Decode, a.Live); err != nil || len(tombstones) == 0 {
		return err
	}
	// Most deleted objects are events, which own nothing.
	referred := map[string]bool{}
	for _, c := range a.shared {
		for _, ref := range c.refs {
			referred[ref.Name] = true
		}
	}
	for _, id := range tombstones {
		if key := im.Pool.Key(id); referred[string(key[bytes.LastIndexByte(key, '/')+1:])] {
			p, _ := ParseKey(string(key))
			a.deleted[place{p.Namespace, p.Name}] = true
		}
	}
	return nil
}

// DecodedKey is what an audit needs of one live key. It holds no part of the value.
type DecodedKey struct {
	// key is empty if it is not an object's.
	key       string
	at        place
	err       error
	decrypted bool
	head
	definition *Definition
}

// Decode decodes and checks a live key. Unlike the audit's other methods, it can be called from several goroutines.
func (a *Audit) Decode(key, stored []byte) DecodedKey {
	s := DecodedKey{key: string(key)}
	p, ok := ParseKey(s.key)
	if !ok {
		return DecodedKey{}
	}
	s.at = place{p.Namespace, p.Name}
	plain, seal, err := a.ring.unseal(key, stored)
	if err != nil {
		s.err = err
		return s
	}
	s.decrypted = seal != ""
	if !p.IsDefinition() {
		if h, skimmed := skim(plain); skimmed {
			s.head = h
			return s
		}
	}
	o, err := decode(plain, seal)
	if err == nil {
		err = o.Check()
	}
	if err != nil {
		s.err = err
		return s
	}
	s.head = o.head()
	if p.IsDefinition() {
		if d, err := o.Definition(); err == nil {
			s.definition = &d
		}
	}
	return s
}

// Live takes in a live key.
func (a *Audit) Live(s DecodedKey) {
	key := s.key
	if key == "" {
		return
	}
	if err := s.err; err != nil {
		a.unread[s.at] = true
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
		return
	}
	a.health.Objects++
	a.opened = a.opened || s.decrypted
	of := class{s.APIVersion, s.Kind, s.Namespace}
	c := a.byClass[of]
	if c == nil {
		c = &census{class: of, key: key}
		a.byClass[of], a.classes = c, append(a.classes, c)
	}
	c.count++
	if s.uid != "" {
		a.candidates = append(a.candidates, candidate{c, s.uid, s.Name})
	}
	if len(s.refs) > 0 && !s.terminating {
		a.dependents = append(a.dependents, dependent{key, a.share(claim{namespace: c.namespace, refs: s.refs})})
	}
	if d := s.definition; d != nil {
		a.definitions[schema.GroupKind{Group: d.Group, Kind: d.Kind}] = *d
	}
}

func (a *Audit) share(c claim) *claim {
	alike := func(x, y Reference) bool {
		return x.UID == y.UID && x.Name == y.Name && x.Kind == y.Kind && x.APIVersion == y.APIVersion
	}
	if known := a.claims[c.refs[0].UID]; known != nil && known.namespace == c.namespace && slices.EqualFunc(known.refs, c.refs, alike) {
		return known
	}
	shared := new(c)
	a.shared = append(a.shared, shared)
	for _, ref := range c.refs {
		a.claims[ref.UID] = shared
	}
	return shared
}
