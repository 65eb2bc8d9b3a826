package atrisk

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// assess returns nil if most of the values are not Kubernetes', though their keys have its prefix.
func assess(s *stock) *Outlook {
	g, outlook, undecodable := newGraph(s), &Outlook{}, 0
	g.collect()
	for id := range objectID(len(g.objects)) {
		o := &g.objects[id]
		if o.unread {
			reason := Reason(g.common(o.reason))
			outlook.skip(g.keyOf(id), reason, kube.Lock(g.common(o.lock)))
			if reason == Undecodable {
				undecodable++
			}
			continue
		}
		outlook.Checked++
		if o.unsure {
			outlook.skip(g.keyOf(id), OwnerElsewhere, "")
		}
		if r, ok := g.resumed(id); ok {
			outlook.Risks = append(outlook.Risks, r)
		}
	}
	if len(g.objects) <= 2*undecodable {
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
	if _, taken := g.at(h.path, ""); taken {
		r.State = Replaced
	}
	for _, l := range h.links {
		r.Uses, r.ReferredToBy = append(r.Uses, l.use), append(r.ReferredToBy, g.keyOf(l.from))
		r.worsen(l.use.effect())
		if (l.use == AsOwner || l.use == AsUndefinedOwner) && g.objects[l.from].canBeSpared() {
			r.Strands = append(r.Strands, g.keyOf(l.from))
		}
	}
	slices.Sort(r.Uses)
	r.Uses, r.ReferredToBy, r.Strands = slices.Compact(r.Uses), sorted(r.ReferredToBy), sorted(r.Strands)

	// A namespace or a definition that is merely missing takes nothing with it.
	victims := g.trace(&r, slices.DeleteFunc(slices.Clone(h.links), func(l link) bool { return l.use.contains() }), false)
	switch {
	case len(r.Destroys) > 0:
		r.Effect = VolumeDestroyed
	case g.remade(h) && all(victims, func(o *object) bool { return o.generated }):
		r.Effect = Remade
	case !all(victims, func(o *object) bool { return o.bookkeeping }):
		r.Effect = ObjectsDeleted
	}
	return r
}

// canBeSpared reports whether removing an object's owner references would save something.
func (o *object) canBeSpared() bool {
	return o.stranded && !o.hidden && !o.terminating() && !o.bookkeeping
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
func (g *graph) resumed(id objectID) (r Risk, ok bool) {
	o, links := &g.objects[id], g.links.At(int(id))
	if !o.terminating() || !o.doomed {
		return r, false
	}
	r = Risk{Key: g.keyOf(id), Name: nameOf(g.common(o.kind), g.pathOf(o)), State: Terminating, Effect: DeletionResumes}
	g.trace(&r, links, o.orphans)
	for _, l := range links {
		r.ReferredToBy = append(r.ReferredToBy, g.keyOf(l.from))
		if l.use.contains() && g.objects[l.from].created.Time().Sub(o.deleted.Time()) > clockSkew {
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
func (g *graph) trace(r *Risk, links []link, orphans bool) (victims []*object) {
	seen := map[objectID]bool{}
	var queue []objectID
	visit := func(links []link, orphans bool) {
		for _, l := range links {
			o := &g.objects[l.from]
			switch follows := l.use.binds() || l.use.contains() || l.use == AsOwner && !orphans && o.collectable(); {
			case l.use == AsClaim && o.reclaimed:
				r.Destroys = append(r.Destroys, g.keyOf(l.from))
			case l.use == AsClaim:
				r.Releases = append(r.Releases, g.keyOf(l.from))
			case follows && o.doomed && !o.terminating() && !seen[l.from]:
				seen[l.from], victims, queue = true, append(victims, o), append(queue, l.from)
				r.Deletes = append(r.Deletes, g.keyOf(l.from))
			}
		}
	}
	for visit(links, orphans); len(queue) > 0; queue = queue[1:] { // each visit may add more
		visit(g.links.At(int(queue[0])), g.objects[queue[0]].orphans)
	}
	r.Deletes, r.Destroys, r.Releases = sorted(r.Deletes), sorted(r.Destroys), sorted(r.Releases)
	return victims
}

// makers maps a kind of owner to the resource whose controller makes it, and names it after itself with a suffix.
var makers = map[string]string{"ReplicaSet": "deployments", "Job": "cronjobs"}

// remade reports whether a controller that is still there makes another in place of a missing owner.
func (g *graph) remade(h *hole) bool {
	name := h.path.Name[:max(0, strings.LastIndexByte(h.path.Name, '-'))]
	maker, found := g.at(kube.Path{Resource: makers[h.kind], Namespace: h.path.Namespace, Name: name}, "")
	return found && !g.objects[maker].doomed
}

func all(objects []*object, test func(*object) bool) bool {
	return !slices.ContainsFunc(objects, func(o *object) bool { return !test(o) })
}
