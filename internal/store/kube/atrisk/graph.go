package atrisk

import (
	"strings"

	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/base/lists"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// link is a reference, as seen from the object that is referred to.
type link struct {
	from objectID
	use  Use
}

// objectID is a position among the objects, once they are in key order.
type objectID int32

// hole is an object that is referred to, and is not in the store.
type hole struct {
	path kube.Path
	kind string
	// root is the storage prefix that its key would have.
	root  string
	links []link
}

// fate is what becomes of an object.
type fate struct {
	// hidden is set for a custom resource with no definition, which no controller sees.
	hidden bool
	// liveOwners counts those that are still there. unresolved is set if the collector cannot look one of them up, in
	// which case it leaves the object alone (classifyReferences, in pkg/controller/garbagecollector).
	liveOwners int32
	unresolved bool
	// stranded is set if no owner is in the store, and unsure if the store cannot tell.
	stranded, unsure bool
	doomed           bool
}

// graph joins each reference to the object that it leads to, or to a hole.
type graph struct {
	*stock
	catalog catalog
	// placed has, by the word for a path, the object that is there, plus one.
	placed []objectID
	// edges are gathered into links, which are by the object that is referred to.
	edges []edge
	links lists.Lists[link]
	holes map[kube.Path]*hole
	// shelves has those of the built-in kinds that are needed.
	shelves map[string]shelf
}

type edge struct {
	to objectID
	link
}

func newGraph(s *stock) *graph {
	s.sort()
	g := &graph{stock: s, catalog: newCatalog(s), holes: map[kube.Path]*hole{}, shelves: map[string]shelf{}}
	for id := range g.objects {
		at := g.place(g.pathOf(&g.objects[id]))
		for int(at) >= len(g.placed) {
			g.placed = memory.Append(g.placed, 0)
		}
		g.placed[at] = objectID(id + 1)
	}
	for id := range objectID(len(g.objects)) {
		o := &g.objects[id]
		path := g.pathOf(o)
		for _, m := range g.mentions[o.mentions[0]:o.mentions[1]] {
			g.follow(id, g.need(m))
		}
		if definition, custom := g.catalog.definitionOf(path); custom {
			o.hidden = !g.follow(id, definition)
		}
		o.stranded = o.mentions[2] > o.mentions[1]
		for _, m := range g.mentions[o.mentions[1]:o.mentions[2]] {
			g.followOwner(id, path.Namespace, g.owner(m))
		}
	}
	g.links = lists.Of(len(g.objects), func(yield func(int, link) bool) {
		for _, e := range g.edges {
			if !yield(int(e.to), e.link) {
				return
			}
		}
	})
	return g
}

// place returns the word for a path. No part of an object's own holds a slash, so no other path has the same.
func (g *graph) place(p kube.Path) word {
	return g.word(p.Group + "/" + p.Resource + "/" + p.Namespace + "/" + p.Name)
}

// at returns the object at a path, unless it is known to have another UID.
func (g *graph) at(path kube.Path, uid k8s.UID) (id objectID, found bool) {
	at := g.place(path)
	if int(at) >= len(g.placed) || g.placed[at] == 0 {
		return 0, false
	}
	id = g.placed[at] - 1
	return id, uid == "" || g.objects[id].unread || string(g.words.Key(g.objects[id].uid)) == string(uid)
}

// follow reports whether the object that is needed is there.
func (g *graph) follow(from objectID, n need) bool {
	shelf, known := g.shelves[n.kind]
	if !known {
		shelf = builtInShelf(n.kind)
		g.shelves[n.kind] = shelf
	}
	path := shelf.path(n.namespace, n.name)
	to, found := g.at(path, n.uid)
	if found {
		g.edges = memory.Append(g.edges, edge{to, link{from, n.use}})
	} else {
		g.miss(path, n.kind, link{from, n.use})
	}
	return found
}

// followOwner looks an owner up as the garbage collector does: by type, namespace and name, and then by UID.
func (g *graph) followOwner(id objectID, namespace string, ref kube.Reference) {
	shelf, service := g.catalog.find(ref)
	if service == undefined && namespace == "" {
		shelf.namespaced = false
	}
	from, path := &g.objects[id], shelf.path(namespace, ref.Name)
	switch owner, found := g.at(path, ref.UID); {
	case service == served && shelf.namespaced && namespace == "", service == dropped:
		from.unresolved, from.stranded = true, false
	case found:
		g.edges = memory.Append(g.edges, edge{owner, link{id, AsOwner}})
		from.liveOwners++
		from.unresolved, from.stranded = from.unresolved || service != served, false
	case service == unknown:
		from.unresolved, from.stranded, from.unsure = true, false, true
	case service == undefined:
		from.unresolved = true
		g.miss(path, ref.Kind, link{id, AsUndefinedOwner})
	default:
		g.miss(path, ref.Kind, link{id, AsOwner})
	}
}

func (g *graph) miss(path kube.Path, kind string, l link) {
	h := g.holes[path]
	if h == nil {
		h = &hole{path: path, kind: kind, root: rootFor(path, g.keyOf(l.from))}
		g.holes[path] = h
	}
	h.links = append(h.links, l)
}

func (g *graph) keyOf(id objectID) string { return g.text(g.objects[id].key) }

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
	queue := memory.Empty[objectID](len(g.objects))
	defer memory.Free(queue)
	doom := func(id objectID) {
		if o := &g.objects[id]; !o.doomed && !o.hidden {
			o.doomed, queue = true, append(queue, id)
		}
	}
	for _, id := range g.placed {
		if id == 0 {
			continue
		}
		if o := &g.objects[id-1]; o.terminating() || o.stranded && !o.unresolved {
			doom(id - 1)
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
		for _, l := range g.links.At(int(queue[0])) {
			from := &g.objects[l.from]
			if l.use == AsOwner && !g.objects[queue[0]].orphans {
				from.liveOwners--
			}
			if l.use.binds() || l.use.contains() || l.use == AsOwner && from.collectable() {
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
