package atrisk

import (
	"strings"

	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// link is a reference, as seen from the object that is referred to.
type link struct {
	from *object
	use  Use
}

// hole is an object that is referred to, and is not in the store.
type hole struct {
	path kube.Path
	kind string
	// root is the storage prefix that its key would have.
	root  string
	links []link
}

// fate is an object's place in the graph, and what becomes of it.
type fate struct {
	links []link
	// hidden is set for a custom resource with no definition, which no controller sees.
	hidden bool
	// liveOwners counts those that are still there. unresolved is set if the collector cannot look one of them up, in
	// which case it leaves the object alone (classifyReferences, in pkg/controller/garbagecollector).
	liveOwners int
	unresolved bool
	// stranded is set if no owner is in the store, and unsure if the store cannot tell.
	stranded, unsure bool
	doomed           bool
}

// graph joins each reference to the object that it leads to, or to a hole.
type graph struct {
	catalog
	objects map[kube.Path]*object
	holes   map[kube.Path]*hole
}

func newGraph(objects []*object) *graph {
	g := &graph{newCatalog(objects), make(map[kube.Path]*object, len(objects)), map[kube.Path]*hole{}}
	for _, o := range objects {
		g.objects[o.path] = o
	}
	for _, o := range objects {
		o.need(AsNamespace, "Namespace", "", o.path.Namespace)
		for _, n := range o.needs {
			g.follow(o, n)
		}
		if definition, custom := g.definitionOf(o.path); custom {
			o.hidden = !g.follow(o, definition)
		}
		o.stranded = len(o.owners) > 0
		for _, ref := range o.owners {
			g.followOwner(o, ref)
		}
	}
	return g
}

// at returns the object at a path, unless it is known to have another UID.
func (g *graph) at(path kube.Path, uid k8s.UID) *object {
	if o := g.objects[path]; o != nil && (uid == "" || o.err != nil || o.uid == uid) {
		return o
	}
	return nil
}

// follow reports whether the object that is needed is there.
func (g *graph) follow(from *object, n need) bool {
	path := builtInShelf(n.kind).path(n.namespace, n.name)
	if to := g.at(path, n.uid); to != nil {
		to.links = append(to.links, link{from, n.use})
		return true
	}
	g.miss(path, n.kind, link{from, n.use})
	return false
}

// followOwner looks an owner up as the garbage collector does: by type, namespace and name, and then by UID.
func (g *graph) followOwner(from *object, ref kube.Reference) {
	shelf, service := g.find(ref)
	if service == undefined && from.path.Namespace == "" {
		shelf.namespaced = false
	}
	path := shelf.path(from.path.Namespace, ref.Name)
	owner := g.at(path, ref.UID)
	switch {
	case service == served && shelf.namespaced && from.path.Namespace == "", service == dropped:
		from.unresolved, from.stranded = true, false
	case owner != nil:
		owner.links = append(owner.links, link{from, AsOwner})
		from.liveOwners++
		from.unresolved, from.stranded = from.unresolved || service != served, false
	case service == unknown:
		from.unresolved, from.stranded, from.unsure = true, false, true
	case service == undefined:
		from.unresolved = true
		g.miss(path, ref.Kind, link{from, AsUndefinedOwner})
	default:
		g.miss(path, ref.Kind, link{from, AsOwner})
	}
}

func (g *graph) miss(path kube.Path, kind string, l link) {
	h := g.holes[path]
	if h == nil {
		h = &hole{path: path, kind: kind, root: rootFor(path, l.from.key)}
		g.holes[path] = h
	}
	h.links = append(h.links, l)
}

// rootFor is the storage prefix of a missing object, given the key of one that refers to it. OpenShift keeps its own
// kinds under one prefix, and Kubernetes' under another.
func rootFor(path kube.Path, referrer string) string {
	root := "/" + strings.SplitN(referrer, "/", 3)[1] + "/"
	switch {
	case root == "/registry/":
		return root
	case path.Is("deploymentconfigs"), path.Is("buildconfigs"), path.Is("builds"), path.Is("routes"), path.Is("imagestreams"):
		return "/openshift.io/"
	}
	return "/kubernetes.io/"
}

// collect marks all that the controllers will delete, or finish deleting.
func (g *graph) collect() {
	var queue []*object
	doom := func(o *object) {
		if !o.doomed && !o.hidden {
			o.doomed, queue = true, append(queue, o)
		}
	}
	for _, o := range g.objects {
		if o.terminating() || o.stranded && !o.unresolved {
			doom(o)
		}
	}
	for _, h := range g.holes {
		for _, l := range h.links {
			if l.use.binds() {
				doom(l.from)
			}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, l := range queue[0].links {
			if l.use == AsOwner && !queue[0].orphans {
				l.from.liveOwners--
			}
			if l.use.binds() || l.use.contains() || l.use == AsOwner && l.from.collectable() {
				doom(l.from)
			}
		}
	}
}

// collectable reports whether the garbage collector finds every owner of an object gone.
func (o *object) collectable() bool { return o.liveOwners == 0 && !o.unresolved }

// binds reports whether a controller deletes the object that refers once the other is not there.
func (u Use) binds() bool { return u == AsNode || u == AsAccount || u == AsService }

// contains reports whether deleting the other deletes the object that refers. Its mere absence deletes nothing.
func (u Use) contains() bool { return u == AsNamespace || u == AsDefinition }
