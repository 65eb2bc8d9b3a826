package kube

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	k8s "k8s.io/apimachinery/pkg/types"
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

type dependent struct {
	key, namespace string
	refs           []Reference
}

// Audit is shown each live key of a store, and then gives its Health.
type Audit struct {
	// OnOrphan, if set, takes the references to owners of which the store has no trace. They are then no fault of Health's.
	OnOrphan func(Orphan)

	ring        *Keyring
	health      Health
	locked      tallies
	sealed      int
	byUID       map[k8s.UID]Identity
	dependents  []dependent
	definitions map[schema.GroupKind]Definition
	stored      map[schema.GroupVersionKind]Tally
	// unread objects may be anyone's owner, and deleted ones may have been.
	unread, deleted map[place]bool
}

// NewAudit starts an audit. ring may be nil.
func NewAudit(ring *Keyring) *Audit {
	return &Audit{
		ring: ring, locked: tallies{}, byUID: map[k8s.UID]Identity{}, definitions: map[schema.GroupKind]Definition{},
		stored: map[schema.GroupVersionKind]Tally{}, unread: map[place]bool{}, deleted: map[place]bool{},
	}
}

// Deleted notes a key that has a tombstone in the store's history.
func (a *Audit) Deleted(key string) {
	p, _ := ParseKey(key)
	a.deleted[place{p.Namespace, p.Name}] = true
}

// Live takes in a live key.
func (a *Audit) Live(key, stored []byte) {
	p, ok := ParseKey(string(key))
	if !ok {
		return
	}
	o, err := a.ring.Open(key, stored)
	if err == nil {
		err = o.Check()
	}
	if err != nil {
		a.unread[place{p.Namespace, p.Name}] = true
		locked, isLocked := errors.AsType[*Locked](err)
		if !isLocked {
			a.health.Undecodable.add(string(key), err.Error())
			return
		}
		if a.sealed++; locked.Unlisted {
			a.locked.add(locked.Seal+": "+string(MissingKey), string(key), 1)
		} else if locked.Why == WrongKey {
			a.locked.add(locked.Seal+": "+string(WrongKey), string(key), 1)
		}
		return
	}
	a.health.Objects++
	if o.UID != "" {
		a.byUID[o.UID] = o.Identity()
	}
	if len(o.OwnerReferences) > 0 && !o.Terminating() {
		a.dependents = append(a.dependents, dependent{string(key), o.Namespace, o.OwnerReferences})
	}
	kind := schema.FromAPIVersionAndKind(o.APIVersion, o.Kind)
	a.stored[kind] = Tally{Fault{Key: cmp.Or(a.stored[kind].Key, string(key))}, a.stored[kind].Count + 1}
	if p.IsDefinition() {
		if d, err := o.Definition(); err == nil {
			a.definitions[schema.GroupKind{Group: d.Group, Kind: d.Kind}] = d
		}
	}
}

// Health concludes the audit. It returns nil if the store is not Kubernetes', though it has keys under its prefixes.
func (a *Audit) Health() *Health {
	if a.health.Objects+a.sealed <= a.health.Undecodable.Count {
		return nil
	}
	unlisted, here := tallies{}, map[schema.GroupKind]bool{}
	for kind, seen := range a.stored {
		here[kind.GroupKind()] = true
		if d, ok := a.definitions[kind.GroupKind()]; ok && !slices.Contains(d.Listed, kind.Version) {
			unlisted.add(fmt.Sprintf("%s: stored as %s, while its definition lists only %s", d.Name, kind.Version, strings.Join(d.Listed, ", ")), seen.Key, seen.Count)
		}
	}
	named := map[place][]Identity{}
	for _, id := range a.byUID {
		named[place{id.Namespace, id.Name}] = append(named[place{id.Namespace, id.Name}], id)
	}
	for _, d := range a.dependents {
		for _, ref := range d.refs {
			if faults, what := a.judge(d, ref, here, named); faults != nil {
				faults.add(d.key, "its owner reference "+what)
				break
			}
		}
	}
	a.health.Locked, a.health.Unlisted = a.locked.sorted(), unlisted.sorted()
	return &a.health
}

// judge returns the list that a faulty reference belongs on, or nil.
func (a *Audit) judge(d dependent, ref Reference, here map[schema.GroupKind]bool, named map[place][]Identity) (*Faults, string) {
	kind := schema.GroupKind{Group: GroupOf(ref.APIVersion), Kind: ref.Kind}
	definition, defined := a.definitions[kind]
	if owner, live := a.byUID[ref.UID]; live {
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
	case !defined && !here[kind] && strings.Contains(kind.Group, "."):
		return nil, "" // an aggregated API server may keep that kind in another store
	case a.deleted[beside] || a.deleted[above]:
		return &a.health.Collectable, "names " + owner + ", which was deleted lately"
	case slices.ContainsFunc(slices.Concat(named[beside], named[above]), func(id Identity) bool { return id.IsType(ref) }):
		return &a.health.BadOwners, fmt.Sprintf("has the UID %s, which is not that of the live %s", ref.UID, owner)
	}
	if a.OnOrphan != nil {
		a.OnOrphan(Orphan{d.key, ref.Kind, d.namespace, ref.Name, string(ref.UID)})
		return nil, ""
	}
	return &a.health.BadOwners, fmt.Sprintf("names %s (UID %s), which does not exist", owner, ref.UID)
}
