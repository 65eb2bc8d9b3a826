package atrisk

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// assess returns nil if most of the values are not Kubernetes', though their keys have its prefix.
func assess(objects []*object) *Outlook {
	slices.SortFunc(objects, func(a, b *object) int { return strings.Compare(a.key, b.key) })
	g, outlook, undecodable := newGraph(objects), &Outlook{}, 0
	g.collect()
	for _, o := range objects {
		if o.err != nil {
			reason, lock := o.unchecked()
			outlook.skip(o.key, reason, lock)
			if reason == Undecodable {
				undecodable++
			}
			continue
		}
		outlook.Checked++
		if o.unsure {
			outlook.skip(o.key, OwnerElsewhere, "")
		}
		if r, ok := resumed(o); ok {
			outlook.Risks = append(outlook.Risks, r)
		}
	}
	if len(objects) <= 2*undecodable {
		return nil
	}
	for _, h := range g.holes {
		outlook.Risks = append(outlook.Risks, g.riskOf(h))
	}
	slices.SortFunc(outlook.Risks, func(a, b Risk) int {
		return cmp.Or(a.Effect.rank()-b.Effect.rank(), len(b.Destroys)-len(a.Destroys), len(b.Deletes)-len(a.Deletes),
			len(b.ReferredToBy)-len(a.ReferredToBy), strings.Compare(a.Key, b.Key), int(a.State-b.State))
	})
	return outlook
}

func (o *Outlook) skip(key string, reason Reason, lock kube.Lock) {
	at := slices.IndexFunc(o.Unchecked, func(u Unchecked) bool { return u.Reason == reason && u.Lock == lock })
	if at < 0 {
		at, o.Unchecked = len(o.Unchecked), append(o.Unchecked, Unchecked{Reason: reason, Lock: lock})
	}
	o.Unchecked[at].Keys = append(o.Unchecked[at].Keys, key)
}

func nameOf(kind string, p kube.Path) string {
	return kind + " " + strings.TrimPrefix(p.Namespace+"/"+p.Name, "/")
}

func (g *graph) riskOf(h *hole) Risk {
	r := Risk{Key: h.path.Key(h.root), Name: nameOf(h.kind, h.path), Effect: Degraded}
	if g.objects[h.path] != nil {
		r.State = Replaced
	}
	for _, l := range h.links {
		r.Uses, r.ReferredToBy = append(r.Uses, l.use), append(r.ReferredToBy, l.from.key)
		r.worsen(l.use.effect())
		if (l.use == AsOwner || l.use == AsUndefinedOwner) && l.from.canBeSpared() {
			r.Strands = append(r.Strands, l.from.key)
		}
	}
	slices.Sort(r.Uses)
	r.Uses, r.ReferredToBy, r.Strands = slices.Compact(r.Uses), sorted(r.ReferredToBy), sorted(r.Strands)

	// A namespace or a definition that is merely missing takes nothing with it.
	victims := r.trace(slices.DeleteFunc(slices.Clone(h.links), func(l link) bool { return l.use.contains() }), false)
	switch {
	case len(r.Destroys) > 0:
		r.Effect = VolumeDestroyed
	case g.remade(h) && all(victims, generated):
		r.Effect = Remade
	case !all(victims, bookkeeping):
		r.Effect = ObjectsDeleted
	}
	return r
}

// canBeSpared reports whether removing an object's owner references would save something.
func (o *object) canBeSpared() bool {
	return o.stranded && !o.hidden && !o.terminating() && !bookkeeping(o)
}

func (r *Risk) worsen(e Effect) {
	if e.rank() < r.Effect.rank() {
		r.Effect = e
	}
}

// clockSkew is how far the clocks of two API servers are taken to differ at most.
const clockSkew = time.Minute

// resumed returns the risk of a deletion that was under way, if it takes anything with it. Nothing can be created in a
// namespace, or of a definition, that is terminating. So if something was, the store has mixed two of its lives.
func resumed(o *object) (r Risk, ok bool) {
	if !o.terminating() || !o.doomed {
		return r, false
	}
	r = Risk{Key: o.key, Name: nameOf(o.kind, o.path), State: Terminating, Effect: DeletionResumes}
	r.trace(o.links, o.orphans)
	for _, l := range o.links {
		r.ReferredToBy = append(r.ReferredToBy, l.from.key)
		if l.use.contains() && l.from.created.Sub(o.deleted) > clockSkew {
			r.State, r.Effect = Outlived, ObjectsDeleted
		}
	}
	if r.State == Outlived && len(r.Destroys) > 0 {
		r.Effect = VolumeDestroyed
	}
	r.ReferredToBy = sorted(r.ReferredToBy)
	return r, len(r.Deletes)+len(r.Destroys) > 0
}

// trace records what goes with the object that has these links, and returns what is deleted. It stops at an object
// that is terminating, which is a risk of its own.
func (r *Risk) trace(links []link, orphans bool) (victims []*object) {
	seen := map[*object]bool{}
	visit := func(links []link, orphans bool) {
		for _, l := range links {
			follows := l.use.binds() || l.use.contains() || l.use == AsOwner && !orphans && l.from.collectable()
			switch o := l.from; {
			case l.use == AsClaim && o.reclaimed:
				r.Destroys = append(r.Destroys, o.key)
			case l.use == AsClaim:
				r.Releases = append(r.Releases, o.key)
			case follows && o.doomed && !o.terminating() && !seen[o]:
				seen[o], victims = true, append(victims, o)
				r.Deletes = append(r.Deletes, o.key)
			}
		}
	}
	visit(links, orphans)
	for next := 0; next != len(victims); next++ { // each visit may add more
		visit(victims[next].links, victims[next].orphans)
	}
	r.Deletes, r.Destroys, r.Releases = sorted(r.Deletes), sorted(r.Destroys), sorted(r.Releases)
	return victims
}

// makers maps a kind of owner to the resource whose controller makes it, and names it after itself with a suffix.
var makers = map[string]string{"ReplicaSet": "deployments", "Job": "cronjobs"}

// remade reports whether a controller that is still there makes another in place of a missing owner.
func (g *graph) remade(h *hole) bool {
	name := h.path.Name[:max(0, strings.LastIndexByte(h.path.Name, '-'))]
	maker := g.objects[kube.Path{Resource: makers[h.kind], Namespace: h.path.Namespace, Name: name}]
	return maker != nil && !maker.doomed
}

// bookkeeping reports whether an object holds nothing but what a controller keeps up to date.
func bookkeeping(o *object) bool {
	return slices.ContainsFunc([]string{"leases", "csinodes", "endpointslices"}, o.path.Is) ||
		o.path.Group == "cilium.io" && o.path.Resource == "ciliumendpoints"
}

func generated(o *object) bool { return o.path.Is("pods") || bookkeeping(o) }

func all(objects []*object, test func(*object) bool) bool {
	return !slices.ContainsFunc(objects, func(o *object) bool { return !test(o) })
}
