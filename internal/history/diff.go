package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/delta"
)

// diff lists what differs between two versions: by field for objects and JSON, by line for text. With hide, it names
// the fields that hold secret data and leaves out their values.
func diff(old, now kube.Shown, hide bool) []string {
	a, b := fieldsOf(old), fieldsOf(now)
	anyObject := old.Object != nil || now.Object != nil
	switch {
	case a != nil && b != nil:
		return diffFields(flatten(a), flatten(b), hide)
	case bytes.Equal(old.Value, now.Value):
		return nil
	case hide || anyObject || !delta.IsText(old.Value) || !delta.IsText(now.Value):
		return []string{
			fmt.Sprintf("~ %s, was %s; the contents cannot be compared",
				prose.Size(int64(len(now.Value))), prose.Size(int64(len(old.Value)))),
		}
	}
	return delta.LineEdits(string(old.Value), string(now.Value))
}

func fieldsOf(s kube.Shown) kube.Fields {
	if s.Object != nil {
		s.Object.Map("metadata").Drop("managedFields", "resourceVersion")
		return s.Object
	}
	return delta.JSONObject(s.Value)
}

// flatten gives each leaf under its path, as JSON. These paths are in the JSON that history has always printed, so they go
// by position where package delta goes by name.
func flatten(f kube.Fields) map[string]string {
	leaves := map[string]string{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		if m, ok := value.(map[string]any); ok && len(m) > 0 {
			for name, inner := range m {
				walk(path+"."+name, inner)
			}
		} else if list, ok := value.([]any); ok && len(list) > 0 {
			for i, inner := range list {
				walk(fmt.Sprintf("%s[%d]", path, i), inner)
			}
		} else {
			data, _ := json.Marshal(value) // it came from JSON
			leaves[strings.TrimPrefix(path, ".")] = string(data)
		}
	}
	walk("", map[string]any(f))
	return leaves
}

func diffFields(a, b map[string]string, hide bool) []string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	var lines []string
	for _, path := range slices.Sorted(maps.Keys(all)) {
		was, is := a[path], b[path]
		if was == is {
			continue
		}
		wasShown, isShown := was, is
		if hide && delta.MayBeSecret(path) {
			wasShown, isShown = kube.Hidden, kube.Hidden
		}
		switch {
		case was == "":
			lines = append(lines, "+ "+path+": "+isShown)
		case is == "":
			lines = append(lines, "- "+path+": "+wasShown)
		default:
			lines = append(lines, "~ "+path+": "+wasShown+" -> "+isShown)
		}
	}
	return lines
}
