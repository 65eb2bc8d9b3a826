package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
)

// Health is what is wrong with the live objects of a store. It holds keys and names, and no values.
type Health struct {
	Objects     int    `json:"objects"`
	Undecodable Faults `json:"undecodable"`
	// BadOwners lead nowhere. Collectable ones name an owner that was deleted lately, so they are the collector's next job.
	BadOwners   Faults `json:"bad_owner_references"`
	Collectable Faults `json:"collectable"`
	// Locked counts the values that the encryption config fails on.
	Locked []Tally `json:"locked,omitempty"`
	// Unlisted counts custom objects stored in a version that their definition has dropped.
	Unlisted []Tally `json:"unlisted_versions,omitempty"`
}

// Faults counts objects with one kind of fault, and keeps the first few in key order.
type Faults struct {
	Count int     `json:"count"`
	Some  []Fault `json:"some,omitempty"`
}

// Fault is one object's.
type Fault struct {
	Key  string `json:"key"`
	What string `json:"what"`
}

const keptFaults = 20

func (f *Faults) add(key, what string) {
	f.Count++
	at, _ := slices.BinarySearchFunc(f.Some, key, func(f Fault, key string) int { return strings.Compare(f.Key, key) })
	f.Some = slices.Insert(f.Some, at, Fault{key, what})
	f.Some = f.Some[:min(len(f.Some), keptFaults)]
}

// Tally counts the objects that share a fault. Key is one of them.
type Tally struct {
	Fault
	Count int `json:"count"`
}

type tallies map[string]Tally

func (t tallies) add(what, key string, n int) {
	t[what] = Tally{Fault{cmp.Or(t[what].Key, key), what}, t[what].Count + n}
}

func (t tallies) sorted() []Tally {
	return slices.SortedFunc(maps.Values(t), func(a, b Tally) int { return strings.Compare(a.What, b.What) })
}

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
}

type dependent struct {
	key string
	*claim
}

// Audit is shown each live key of a store, and then gives its Health.
type Audit struct {
	// OnOrphan, if set, takes the references to owners of which the store has no trace. They are then no fault of Health's.
	OnOrphan func(Orphan)

	ring       *Keyring
	health     Health
	locked     tallies
	sealed     int
	byClass    map[class]*census
	classes    []*census
	candidates []candidate
	dependents []dependent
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
	if err := mvcc.Values(ctx, im, live, a.Sight, a.Live); err != nil || len(tombstones) == 0 {
		return err
	}
	// Most deleted objects are events, which own nothing.
	referred := map[string]bool{}
	for _, d := range a.dependents {
		for _, ref := range d.refs {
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

// Sighting is what an audit needs of one live key. It holds no part of the value.
type Sighting struct {
	// key is empty if it is not an object's.
	key string
	at  place
	err error
	Identity
	uid        k8s.UID
	refs       []Reference
	definition *Definition
}

// Sight decodes and checks a live key. Unlike the audit's other methods, it can be called from several goroutines.
func (a *Audit) Sight(key, stored []byte) Sighting {
	s := Sighting{key: string(key)}
	p, ok := ParseKey(s.key)
	if !ok {
		return Sighting{}
	}
	o, err := a.ring.open(key, stored, !p.IsDefinition())
	if err == nil {
		err = o.Check()
	}
	if s.at, s.err = (place{p.Namespace, p.Name}), err; err != nil {
		return s
	}
	if s.Identity, s.uid = o.Identity(), o.UID; !o.Terminating() {
		s.refs = o.OwnerReferences
	}
	if p.IsDefinition() {
		if d, err := o.Definition(); err == nil {
			s.definition = &d
		}
	}
	return s
}

// Live takes in a live key.
func (a *Audit) Live(s Sighting) {
	key := s.key
	if key == "" {
		return
	}
	if err := s.err; err != nil {
		a.unread[s.at] = true
		locked, isLocked := errors.AsType[*Locked](err)
		if !isLocked {
			a.health.Undecodable.add(key, err.Error())
			return
		}
		if a.sealed++; locked.Unlisted {
			a.locked.add(locked.Seal+": "+string(MissingKey), key, 1)
		} else if locked.Why == WrongKey {
			a.locked.add(locked.Seal+": "+string(WrongKey), key, 1)
		}
		return
	}
	a.health.Objects++
	of := class{s.APIVersion, s.Kind, s.Namespace}
	c := a.byClass[of]
	if c == nil {
		c = &census{class: of, key: key}
		a.byClass[of], a.classes = c, append(a.classes, c)
	}
	if c.count++; s.uid != "" {
		a.candidates = append(a.candidates, candidate{c, s.uid, s.Name})
	}
	if len(s.refs) > 0 {
		a.dependents = append(a.dependents, dependent{key, a.share(claim{c.namespace, s.refs})})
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
	for _, ref := range c.refs {
		a.claims[ref.UID] = shared
	}
	return shared
}

// owners is the live objects that references may mean.
type owners struct {
	byUID map[k8s.UID]Identity
	// named holds only those with the name of an owner whose UID is not live.
	named map[place][]Identity
	kinds map[schema.GroupKind]bool
}

func (c candidate) identity() Identity { return Identity{c.apiVersion, c.kind, c.namespace, c.name} }

func (a *Audit) owners() owners {
	o := owners{map[k8s.UID]Identity{}, map[place][]Identity{}, map[schema.GroupKind]bool{}}
	for _, c := range a.classes {
		o.kinds[schema.FromAPIVersionAndKind(c.apiVersion, c.kind).GroupKind()] = true
	}
	for _, c := range a.candidates {
		if a.claims[c.uid] != nil {
			o.byUID[c.uid] = c.identity()
		}
	}
	sought := map[string]bool{}
	for _, d := range a.dependents {
		for _, ref := range d.refs {
			if _, live := o.byUID[ref.UID]; !live {
				sought[ref.Name] = true
			}
		}
	}
	for _, c := range a.candidates {
		if sought[c.name] {
			at := place{c.namespace, c.name}
			o.named[at] = append(o.named[at], c.identity())
		}
	}
	return o
}

// Health concludes the audit. It returns nil if the store is not Kubernetes', though it has keys under its prefixes.
func (a *Audit) Health() *Health {
	if a.health.Objects+a.sealed <= a.health.Undecodable.Count {
		return nil
	}
	unlisted, live := tallies{}, a.owners()
	for _, c := range a.classes {
		kind := schema.FromAPIVersionAndKind(c.apiVersion, c.kind)
		if d, ok := a.definitions[kind.GroupKind()]; ok && !slices.Contains(d.Listed, kind.Version) {
			unlisted.add(fmt.Sprintf("%s: stored as %s, while its definition lists only %s", d.Name, kind.Version, strings.Join(d.Listed, ", ")), c.key, c.count)
		}
	}
	for _, d := range a.dependents {
		for _, ref := range d.refs {
			if faults, what := a.judge(d, ref, live); faults != nil {
				faults.add(d.key, "its owner reference "+what)
				break
			}
		}
	}
	a.health.Locked, a.health.Unlisted = a.locked.sorted(), unlisted.sorted()
	return &a.health
}

// judge returns the list that a faulty reference belongs on, or nil.
func (a *Audit) judge(d dependent, ref Reference, live owners) (*Faults, string) {
	kind := schema.GroupKind{Group: GroupOf(ref.APIVersion), Kind: ref.Kind}
	definition, defined := a.definitions[kind]
	if owner, found := live.byUID[ref.UID]; found {
		if what := owner.Mismatch(ref, d.namespace); what != "" {
			return &a.health.BadOwners, what
		} else if defined && !definition.Serves(ref.APIVersion) {
			return &a.health.BadOwners, fmt.Sprintf("names %s, which is not a version in which %s is served", ref.APIVersion, ref.Kind)
		}
		return nil, ""
	}
	beside, above := place{d.namespace, ref.Name}, place{"", ref.Name}
	owner := ref.Kind + " " + ref.Name
	switch {
	case ref.UID == "":
		return &a.health.BadOwners, "to " + owner + " has no UID"
	case a.unread[beside] || a.unread[above]:
		return nil, ""
	case !defined && !live.kinds[kind] && strings.Contains(kind.Group, "."):
		return nil, "" // an aggregated API server may keep that kind in another store
	case a.deleted[beside] || a.deleted[above]:
		return &a.health.Collectable, "names " + owner + ", which was deleted lately"
	case slices.ContainsFunc(slices.Concat(live.named[beside], live.named[above]), func(id Identity) bool { return id.IsType(ref) }):
		return &a.health.BadOwners, fmt.Sprintf("has the UID %s, which is not that of the live %s", ref.UID, owner)
	}
	if a.OnOrphan != nil {
		a.OnOrphan(Orphan{d.key, ref.Kind, d.namespace, ref.Name, string(ref.UID)})
		return nil, ""
	}
	return &a.health.BadOwners, fmt.Sprintf("names %s (UID %s), which does not exist", owner, ref.UID)
}
