package kube

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Scope narrows keys down. A key must fit each part that is set, and the zero value takes all.
type Scope struct {
	// Namespaces takes what is in them, and unless Kinds is set, the Namespace objects too.
	Namespaces []string
	// Kinds are as kubectl takes them.
	Kinds  []string
	Prefix string
}

// Home is the namespace that an object is in, or that it is.
func (p Path) Home() string {
	if p.Is("namespaces") {
		return p.Name
	}
	return p.Namespace
}

// Filter works out what the kinds stand for among some keys, and returns the test for a key. unmatched has the kinds that
// stand for none of them. definitions is called only for a kind that is not built in.
func (s Scope) Filter(keys []string, definitions func() []Definition) (fits func(key string) bool, unmatched []string, err error) {
	present, wanted := map[Path]bool{}, map[string]bool{}
	for i := 0; len(s.Kinds) > 0 && i < len(keys); i++ {
		if p, ok := ParseKey(keys[i]); ok {
			present[Path{Group: p.Group, Resource: p.Resource}] = true
		}
	}
	definitions = sync.OnceValue(definitions)
	for _, kind := range s.Kinds {
		switch found := resolveKind(kind, slices.Collect(maps.Keys(present)), definitions); len(found) {
		case 0:
			unmatched = append(unmatched, kind)
		case 1:
			wanted[found[0]] = true
		default:
			return nil, nil, errs.Usagef("--kind %s stands for %d resources; give one of them", kind, len(found)).Because(found...)
		}
	}
	return func(key string) bool {
		if !strings.HasPrefix(key, s.Prefix) {
			return false
		} else if len(s.Namespaces)+len(s.Kinds) == 0 {
			return true
		}
		p, ok := ParseKey(key)
		return ok && (len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, p.Home())) && (len(s.Kinds) == 0 || wanted[p.Type()])
	}, unmatched, nil
}

// Absent returns those of the namespaces that none of the keys is in.
func (s Scope) Absent(keys []string) (absent []string) {
	for _, name := range s.Namespaces {
		if !slices.ContainsFunc(keys, func(key string) bool { p, _ := ParseKey(key); return p.Home() == name }) {
			absent = append(absent, name)
		}
	}
	return absent
}

// leadingVersion is the middle of kubectl's RESOURCE.VERSION.GROUP.
var leadingVersion = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?(\.|$)`)

// resolveKind returns the types that a kind stands for. As with kubectl, a built-in one hides custom ones of the same name.
func resolveKind(kind string, present []Path, definitions func() []Definition) (found []string) {
	var asked Path
	asked.Resource, asked.Group, _ = strings.Cut(strings.ToLower(kind), ".")
	asked.Group = leadingVersion.ReplaceAllString(asked.Group, "")
	for _, at := range present {
		if asked.namesType(at) {
			if at.Group == "" {
				return []string{at.Type()}
			}
			found = append(found, at.Type())
		}
	}
	for _, d := range definitions() {
		at := Path{Group: d.Group, Resource: d.Plural}
		named := slices.Contains(d.Aliases, asked.Resource) && (asked.Group == "" || asked.Group == d.Group)
		if named && slices.Contains(present, at) {
			found = append(found, at.Type())
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// builtInKinds has the kind of each built-in Path.Type.
var builtInKinds = sync.OnceValue(func() map[string]string {
	kinds := map[string]string{
		"customresourcedefinitions.apiextensions.k8s.io": "CustomResourceDefinition", "apiservices.apiregistration.k8s.io": "APIService",
	}
	for kind := range types() {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		kinds[resource.Resource] = kind.Kind
	}
	return kinds
})

// Kind is the kind of a built-in resource, or else the resource with its group. Either serves as a Scope's kind.
func (p Path) Kind() string {
	if kind := builtInKinds()[p.Type()]; kind != "" {
		return kind
	}
	return p.Type()
}

// IsBuiltInResource reports whether a Path.Type is one of Kubernetes' own.
func IsBuiltInResource(resource string) bool { return builtInKinds()[resource] != "" }

// IsBookkeeping reports whether a key is one that the API server or kine rewrites for its own ends, and holds no object.
func IsBookkeeping(key string) bool {
	return key == "compact_rev_key" || key == "compact_rev_key_apiserver" || key == "/registry/health"
}

// Folder is the start of a plain key, by which such keys are summed up: at most two names, up to a slash. It may be empty.
func Folder(key string) string {
	end := 0
	for names := 0; names < 2; {
		n := strings.IndexByte(key[end:], '/')
		if n < 0 {
			break
		}
		if end += n + 1; n > 0 {
			names++
		}
	}
	return key[:end]
}
