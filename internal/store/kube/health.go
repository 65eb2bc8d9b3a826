package kube

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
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

type place struct{ namespace, name string }

// owners is the live objects that references may mean, besides those with their UIDs.
type owners struct {
	// named holds only those with the name of an owner whose UID is not live.
	named map[place][]Identity
	kinds map[schema.GroupKind]bool
}

func (a *Audit) identity(c *candidate) Identity {
	of := a.classes[c.class]
	return Identity{of.apiVersion, of.kind, of.namespace, string(a.read(c.name))}
}

func (a *Audit) owners() owners {
	o := owners{map[place][]Identity{}, map[schema.GroupKind]bool{}}
	for _, c := range a.classes {
		o.kinds[schema.FromAPIVersionAndKind(c.apiVersion, c.kind).GroupKind()] = true
	}
	sought := a.sought()
	for i := range a.candidates {
		if c := &a.candidates[i]; sought[string(a.read(c.name))] {
			id := a.identity(c)
			at := place{id.Namespace, id.Name}
			o.named[at] = append(o.named[at], id)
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
	a.judgeDependents(live)
	a.health.Locked, a.health.Unlisted = a.locked.sorted(), unlisted.sorted()
	a.health.Guessed = len(a.health.Locked) > 0 && a.ring.Guessed && !a.opened
	return &a.health
}

// pairing is all that decides, besides the name, whether a reference leads to the owner whose UID it has.
type pairing struct {
	dependent, owner int32
	apiVersion, kind mvcc.KeyID
}

func (a *Audit) judgeDependents(live owners) {
	sound, start := map[pairing]bool{}, int32(0)
	for _, d := range a.dependents {
		for _, c := range a.claims[start:d.claimsEnd] {
			owner, pair := a.ownerOf(c), pairing{d.class, -1, c.apiVersion, c.kind}
			if owner != nil && bytes.Equal(a.read(owner.name), a.read(c.name)) {
				pair.owner = owner.class
			}
			if sound[pair] {
				continue
			}
			if what := a.judge(d, c, live); what != nil {
				a.health.listFor(what.Kind).add(string(a.read(d.key)), *what)
				break
			}
			if pair.owner >= 0 {
				sound[pair] = true
			}
		}
		start = d.claimsEnd
	}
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
func (a *Audit) judge(d dependent, c claim, live owners) *Problem {
	ref, namespace := a.reference(c), a.classes[d.class].namespace
	if owner := a.ownerOf(c); owner != nil {
		return a.misleads(ref, namespace, a.identity(owner))
	}
	kind := kindOf(ref)
	_, defined := a.definitions[kind]
	beside, above := place{namespace, ref.Name}, place{"", ref.Name}
	near := *a.at(namespace, ref.Name)
	far := *a.at("", ref.Name)
	switch {
	case ref.UID == "":
		return referenceProblem(OwnerWithoutUID, ref, Identity{})
	case near.unread || far.unread:
		return nil
	case !defined && !live.kinds[kind] && strings.Contains(kind.Group, "."):
		return nil // an aggregated API server may keep that kind in another store
	case near.deleted || far.deleted:
		return referenceProblem(OwnerDeleted, ref, Identity{})
	case slices.ContainsFunc(slices.Concat(live.named[beside], live.named[above]), func(id Identity) bool { return id.IsType(ref) }):
		return referenceProblem(OwnerReplaced, ref, Identity{})
	}
	if a.OnOrphan != nil {
		a.OnOrphan(Orphan{string(a.read(d.key)), ref.Kind, namespace, ref.Name, string(ref.UID)})
		return nil
	}
	return referenceProblem(OwnerMissing, ref, Identity{})
}
