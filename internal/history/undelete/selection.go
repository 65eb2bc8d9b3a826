package undelete

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Selection says which live keys to extract: those that are named, or else those in the scope.
type Selection struct {
	kube.Scope
	// Keys are keys, or kind/namespace/name.
	Keys []string
}

// Flags is the selection on extract's command line.
func (s Selection) Flags() (flags []string) {
	add := func(flag string, values ...string) {
		for _, value := range values {
			flags = append(flags, flag, value)
		}
	}
	add("--namespace", s.Namespaces...)
	add("--kind", s.Kinds...)
	add("--key", s.Keys...)
	if s.Prefix != "" {
		add("--prefix", s.Prefix)
	}
	if flags == nil {
		return []string{"--all"}
	}
	return flags
}

// match is what a selection finds among the keys of a timeline.
type match struct {
	keys []string
	// lacks words the part of the selection that finds nothing, or is empty. lacking is that part, if it is a namespace or a key.
	lacks   string
	lacking Request
	// idleKinds stand for no object, although another kind does.
	idleKinds []string
}

func (s Selection) match(t *history.Timeline) (m match, err error) {
	for _, name := range s.Keys {
		if len(t.Resolve(name)) == 0 {
			return match{lacks: name, lacking: Request{Keys: []string{name}}}, nil
		}
		key, err := t.One(name)
		if err != nil {
			return m, err
		}
		m.keys = append(m.keys, key)
	}
	if len(s.Keys) > 0 {
		return m, nil
	}
	all := t.Keys(history.AnyKey)
	if name := first(s.Absent(all)); name != "" {
		return match{lacks: "namespace " + name, lacking: Request{Namespace: name}}, nil
	}
	fits, idle, err := s.Filter(all, t.Definitions)
	if err != nil {
		return m, err
	}
	m.keys, m.idleKinds = slices.DeleteFunc(all, func(key string) bool { return !fits(key) }), idle
	switch kinds := "object of the kind " + strings.Join(s.Kinds, " or "); {
	case len(m.keys) > 0:
	case len(s.Kinds) > 0 && len(s.Namespaces) > 0:
		m.lacks = kinds + " in " + strings.Join(s.Namespaces, " or ")
	case len(s.Kinds) > 0:
		m.lacks = kinds
	case s.Prefix != "":
		m.lacks = "key that starts with " + s.Prefix
	default:
		m.lacks = "key"
	}
	return m, nil
}

// Unserved says why a state is not the one to extract the selection from, or is empty. It is a clause about "it", the state.
func (s Selection) Unserved(im *mvcc.Image, ring *kube.Keyring) string {
	t := history.Of(im.Live(im.Revision()), im, ring)
	m, err := s.match(t)
	if err != nil {
		return "" // no other state would do better, and Extract says what is wrong with the selection
	} else if m.lacks != "" {
		return "it holds no " + m.lacks
	}
	// Some object of a wide selection is always on its way out, so only what was asked for by name counts.
	var named []string
	for _, name := range s.Namespaces {
		named = append(named, t.KeyOf("namespaces", "", name))
	}
	if len(s.Keys) > 0 {
		for _, key := range m.keys {
			named = append(named, append(containers(t, key), key)...)
		}
	}
	for _, key := range named {
		if t.Gone(key) != nil {
			return t.Object(t.Live(key)).String() + " is already being deleted in it"
		}
	}
	for _, name := range s.Namespaces {
		if bare(t, name) {
			return holdsNothingIn(name)
		}
	}
	return ""
}

// Unserved says why a state holds no version from before the deletion of what the request names, or is empty. A state
// that does may be from before the deletion, and then needs a later source beside it to show that the keys are gone.
func (r Request) Unserved(im *mvcc.Image, ring *kube.Keyring) string {
	t := history.Of(im.Rows, im, ring)
	m, err := r.selection().match(t)
	if err != nil {
		return "" // Run says what is wrong with the request
	} else if m.lacks != "" {
		return "it holds no " + m.lacks
	}
	holds := func(key string) bool {
		return slices.ContainsFunc(t.Changes(key), func(c *history.Change) bool {
			return !c.Deleted && (t.Object(c) == nil || !t.Object(c).Terminating())
		})
	}
	named := m.keys
	if r.Namespace != "" {
		named = []string{t.KeyOf("namespaces", "", r.Namespace)}
	} else if len(r.Keys) == 0 && slices.ContainsFunc(named, holds) {
		return ""
	}
	for _, key := range named {
		if key != "" && !holds(key) {
			return "it holds no version of " + key + " from before its deletion"
		}
	}
	if r.Namespace != "" && !anyOwn(t, r.Namespace, holds) {
		return holdsNothingIn(r.Namespace)
	}
	return ""
}

func holdsNothingIn(namespace string) string {
	return "namespace " + namespace + " holds nothing of its own in it"
}

// selection takes the live keys that have the names which the request gives.
func (r Request) selection() Selection {
	s := Selection{Keys: r.Keys, Scope: kube.Scope{Prefix: r.Prefix}}
	if r.Namespace != "" {
		s.Namespaces = []string{r.Namespace}
	}
	return s
}

// containers returns the keys of an object's namespace and definition, as far as it has them and the timeline knows them.
func containers(t *history.Timeline, key string) []string {
	p, _ := kube.ParseKey(key)
	var keys []string
	if p.Namespace != "" {
		keys = append(keys, t.KeyOf("namespaces", "", p.Namespace))
	}
	if p.Group != "" {
		keys = append(keys, t.KeyOf("customresourcedefinitions", "", p.Type()))
	}
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}

// offer adds to an error what the timeline holds in place of what was asked for.
func (s Selection) offer(failure *errs.Error, t *history.Timeline, m match) {
	namespaces, kinds, folders := map[string]bool{}, map[string]bool{}, map[string]bool{}
	var namesakes []string
	for _, key := range t.Keys(history.AnyKey) {
		p, isObject := kube.ParseKey(key)
		if isObject && (len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, p.Namespace)) {
			kinds[p.Kind()] = true
		}
		if name := first(m.lacking.Keys); name != "" && strings.HasSuffix(key, "/"+name[strings.LastIndexByte(name, '/')+1:]) {
			namesakes = append(namesakes, key)
		}
		namespaces[p.Home()], folders[kube.Folder(key)] = true, true
	}
	list := func(what string, set map[string]bool) bool {
		delete(set, "")
		if len(set) > 0 {
			failure.Because(fmt.Sprintf("%s: %s.", what, prose.List(slices.Sorted(maps.Keys(set)), 40)))
		}
		return len(set) > 0
	}
	switch {
	case namesakes != nil:
		failure.Because("These keys end in that name: " + prose.List(namesakes, 10) + ".")
	case m.lacking.Namespace != "" && list("Its namespaces", namespaces):
	case len(s.Kinds) > 0 && list("The kinds there", kinds):
	default:
		list("Its keys start with", folders)
	}
}

func first(list []string) string { return append(slices.Clip(list), "")[0] }
