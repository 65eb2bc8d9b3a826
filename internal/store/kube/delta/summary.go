package delta

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Group counts the changes to one kind in one namespace, or to the plain keys under one prefix.
type Group struct {
	// Namespace is empty outside namespaces. A Namespace object counts as being in itself.
	Namespace string `json:"namespace"`
	// Kind and Resource are empty for plain keys. Resource has the group of a custom resource.
	Kind     string `json:"kind"`
	Resource string `json:"resource"`
	Prefix   string `json:"prefix"`
	Added    int    `json:"added"`
	Changed  int    `json:"changed"`
	Removed  int    `json:"removed"`
	// Recreated counts those of Changed that were deleted and created again.
	Recreated int `json:"recreated"`
}

// summarise puts first the namespace that has lost the most.
func summarise(changes []Change) []Group {
	groups, at, lost := []Group{}, map[Group]int{}, map[string]int{}
	home := func(g Group) string { return g.Namespace + "\x00" + g.Prefix }
	for _, c := range changes {
		id := Group{Prefix: kube.Folder(c.Key)}
		if p, ok := objectPath(c.Key); ok {
			id = Group{Namespace: p.Home(), Kind: c.Kind, Resource: p.Type()}
		}
		if _, seen := at[id]; !seen {
			at[id], groups = len(groups), append(groups, id)
		}
		g := &groups[at[id]]
		switch c.Change {
		case Added:
			g.Added++
		case Removed:
			g.Removed++
			lost[home(id)]++
		case Changed:
			g.Changed++
		}
		if c.Recreated {
			g.Recreated++
		}
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(lost[home(b)]-lost[home(a)], strings.Compare(home(a), home(b)), strings.Compare(a.Kind, b.Kind),
			strings.Compare(a.Resource, b.Resource))
	})
	return groups
}

// Total adds groups up.
func Total(groups []Group) (total Group) {
	for _, g := range groups {
		total.Added, total.Changed, total.Removed = total.Added+g.Added, total.Changed+g.Changed, total.Removed+g.Removed
		total.Recreated += g.Recreated
	}
	return total
}
