package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	k8s "k8s.io/apimachinery/pkg/types"
)

// Health is what is wrong with the live objects of a store. It holds keys and names, and no values.
type Health struct {
	Objects     int        `json:"objects"`
	Undecodable BadObjects `json:"undecodable"`
	// BadOwners lead nowhere. Collectable ones name an owner that was deleted lately, so they are the collector's next job.
	BadOwners   BadObjects `json:"bad_owner_references"`
	Collectable BadObjects `json:"collectable"`
	// Locked counts the values that the encryption config fails on.
	Locked []Tally `json:"locked,omitempty"`
	// Guessed says that the config was only found on the same host, and opens nothing, so it may be another cluster's.
	Guessed bool `json:"config_guessed,omitempty"`
	// Unlisted counts custom objects stored in a version that their definition has dropped.
	Unlisted []Tally `json:"unlisted_versions,omitempty"`
}

// BadObjects counts objects with one kind of fault, and keeps the first few in key order.
type BadObjects struct {
	Count int         `json:"count"`
	Some  []BadObject `json:"some,omitempty"`
}

// BadObject is a stored object, and what is wrong with it.
type BadObject struct {
	Key  string  `json:"key"`
	What Problem `json:"what"`
}

func (f BadObject) String() string { return fmt.Sprintf("%s: %s", f.Key, f.What) }

const keptFaults = 20

func (f *BadObjects) add(key string, what Problem) {
	f.Count++
	at, _ := slices.BinarySearchFunc(f.Some, key, func(f BadObject, key string) int { return strings.Compare(f.Key, key) })
	f.Some = slices.Insert(f.Some, at, BadObject{key, what})
	f.Some = f.Some[:min(len(f.Some), keptFaults)]
}

// Tally counts the objects that share a fault. Key is one of them.
type Tally struct {
	BadObject
	Count int `json:"count"`
}

// tallies is keyed by the sentence of the problem.
type tallies map[string]Tally

func (t tallies) add(what Problem, key string, n int) {
	id := what.String()
	t[id] = Tally{BadObject{cmp.Or(t[id].Key, key), what}, t[id].Count + n}
}

func (t tallies) sorted() (list []Tally) {
	for _, id := range slices.Sorted(maps.Keys(t)) {
		list = append(list, t[id])
	}
	return list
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
	for _, c := range a.shared {
		c.sound = true
		for _, ref := range c.refs {
			owner, live := o.byUID[ref.UID]
			if !live {
				sought[ref.Name] = true
			}
			c.sound = c.sound && live && a.misleads(ref, c.namespace, owner) == nil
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
			unlisted.add(Problem{Kind: UnlistedVersion, Definition: d.Name, Stored: kind.Version, Listed: d.Listed}, c.key, c.count)
		}
	}
	for _, d := range a.dependents {
		if d.sound {
			continue
		}
		for _, ref := range d.refs {
			if what := a.judge(d, ref, live); what != nil {
				a.health.listFor(what.Kind).add(d.key, *what)
				break
			}
		}
	}
	a.health.Locked, a.health.Unlisted = a.locked.sorted(), unlisted.sorted()
	a.health.Guessed = len(a.health.Locked) > 0 && a.ring.Guessed && !a.opened
	return &a.health
}

func kindOf(ref Reference) schema.GroupKind {
	return schema.GroupKind{Group: GroupOf(ref.APIVersion), Kind: ref.Kind}
}

func (h *Health) listFor(kind ProblemKind) *BadObjects {
	if kind == OwnerDeleted {
		return &h.Collectable
	}
	return &h.BadOwners
}

// misleads says why a reference does not lead to the live owner whose UID it has, or returns nil.
func (a *Audit) misleads(ref Reference, namespace string, owner Identity) *Problem {
	if what := owner.mismatch(ref, namespace); what != nil {
		return what
	}
	if definition, defined := a.definitions[kindOf(ref)]; defined && !definition.Serves(ref.APIVersion) {
		return referenceProblem(OwnerVersionNotServed, ref, Identity{})
	}
	return nil
}

// judge says what is wrong with a reference. It returns nil if nothing is, or if this store cannot tell.
func (a *Audit) judge(d dependent, ref Reference, live owners) *Problem {
	if owner, found := live.byUID[ref.UID]; found {
		return a.misleads(ref, d.namespace, owner)
	}
	kind := kindOf(ref)
	_, defined := a.definitions[kind]
	beside, above := place{d.namespace, ref.Name}, place{"", ref.Name}
	switch {
	case ref.UID == "":
		return referenceProblem(OwnerWithoutUID, ref, Identity{})
	case a.unread[beside] || a.unread[above]:
		return nil
	case !defined && !live.kinds[kind] && strings.Contains(kind.Group, "."):
		return nil // an aggregated API server may keep that kind in another store
	case a.deleted[beside] || a.deleted[above]:
		return referenceProblem(OwnerDeleted, ref, Identity{})
	case slices.ContainsFunc(slices.Concat(live.named[beside], live.named[above]), func(id Identity) bool { return id.IsType(ref) }):
		return referenceProblem(OwnerReplaced, ref, Identity{})
	}
	if a.OnOrphan != nil {
		a.OnOrphan(Orphan{d.key, ref.Kind, d.namespace, ref.Name, string(ref.UID)})
		return nil
	}
	return referenceProblem(OwnerMissing, ref, Identity{})
}
