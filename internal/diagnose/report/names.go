package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Names holds the brief names of sources, for use once the verdict has given them in full. A brief name is always a
// part of the full one, so that it needs no legend. Commands never use them.
type Names map[string]string

// briefEnough is the length up to which a path is left as it is.
const briefEnough = 20

// BriefNames calls a source on another host by that host, and a long path by its last elements. No two sources get the
// same name.
func BriefNames(sources []string) Names {
	forms := xslices.Map(sources, briefForms)
	names := Names{}
	for i, source := range sources {
		taken := func(form string) bool {
			for j, other := range forms {
				if sources[j] != source && slices.Contains(other, form) {
					return true
				}
			}
			return false
		}
		if free := slices.DeleteFunc(slices.Clone(forms[i]), taken); len(free) > 0 {
			names[source] = free[0]
		}
	}
	return names
}

// briefForms lists what a source could be called, from the briefest to the name in full.
func briefForms(source string) (forms []string) {
	a, err := remote.Parse(source)
	if err != nil {
		return []string{source}
	}
	prefix := ".../"
	if a.InSet() && a.Path == "" {
		return []string{strings.TrimPrefix(source, scheme.K8s+a.Namespace+"/"), source}
	}
	if host := a.Machine(); host != "" {
		forms, prefix = append(forms, host), host+":.../"
	}
	if len(source) > briefEnough {
		elements := strings.Split(strings.Trim(a.Path, "/"), "/")
		for first := len(elements) - 1; first > 0; first-- {
			if form := prefix + strings.Join(elements[first:], "/"); len(form) < len(source) {
				forms = append(forms, form)
			}
		}
	}
	return append(forms, source)
}

// Of is the brief name of a source. Anything else, such as a log file, keeps its own.
func (n Names) Of(source string) string { return cmp.Or(n[source], source) }

// List names several sources as a sentence does.
func (n Names) List(sources []string) string { return prose.List(xslices.Map(sources, n.Of), maxNames) }
