package delta

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff/lcs"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Field is one part of a value that differs.
type Field struct {
	// Path is like spec.containers[name=web].args[0], or metadata.labels["app.kubernetes.io/name"].
	Path   string `json:"path"`
	Change How    `json:"change"`
	// From and To are the values, as JSON. Either is nil if that side lacks the field, and both are if it is Hidden.
	From   json.RawMessage `json:"from,omitempty"`
	To     json.RawMessage `json:"to,omitempty"`
	Hidden bool            `json:"hidden,omitempty"`

	idle bool
}

// absent stands for a field that one side lacks, which null does not.
type absent struct{}

func encode(value any) json.RawMessage {
	if value == (absent{}) {
		return nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

func between(path string, old, now any) Field {
	f := Field{Path: path, Change: Changed, From: encode(old), To: encode(now)}
	if f.From == nil {
		f.Change = Added
	} else if f.To == nil {
		f.Change = Removed
	}
	return f
}

// compareFields lists what differs between two objects. With hide, it leaves out every value that may be a Secret's data.
func compareFields(old, now kube.Fields, hide bool) []Field {
	var w walker
	w.walk("", map[string]any(old), map[string]any(now))
	for i, f := range w.fields {
		if hide && MayBeSecret(f.Path) {
			w.fields[i] = Field{Path: f.Path, Change: f.Change, Hidden: true}
		}
	}
	return w.fields
}

// MayBeSecret reports whether a field of a Secret may hold its data. Deployment tools keep copies of the manifest in
// annotations, under names of their own.
func MayBeSecret(path string) bool {
	return !strings.HasPrefix(path, "metadata.") || strings.HasPrefix(path, "metadata.annotations")
}

type walker struct{ fields []Field }

func (w *walker) walk(path string, old, now any) {
	if reflect.DeepEqual(old, now) {
		return
	}
	a, b, bothMaps := bothOf[map[string]any](old, now)
	x, y, bothLists := bothOf[[]any](old, now)
	switch {
	case bothMaps && len(a)+len(b) > 0:
		names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			w.walk(child(path, name), member(a, name), member(b, name))
		}
	case bothLists && len(x)+len(y) > 0 && path != managedFields:
		if key := mergeKey(path, x, y); key != "" {
			w.byKey(path, key, x, y)
		} else {
			w.byPosition(path, x, y)
		}
	default:
		w.fields = append(w.fields, between(path, old, now))
	}
}

// bothOf reports whether each of two values is a T, or absent.
func bothOf[T any](old, now any) (a, b T, ok bool) {
	a, oldIs := old.(T)
	b, nowIs := now.(T)
	return a, b, (oldIs || old == absent{}) && (nowIs || now == absent{})
}

func member(m map[string]any, name string) any {
	if value, has := m[name]; has {
		return value
	}
	return absent{}
}

func child(path, name string) string {
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' }) {
		return path + "[" + strconv.Quote(name) + "]"
	}
	return strings.TrimPrefix(path+"."+name, ".")
}

// mergeKeys has the fields by which Kubernetes tells the items of a list apart, where that is not their name.
var mergeKeys = map[string][]string{
	"conditions": {"type"}, "addresses": {"type", "ip"}, "volumeMounts": {"mountPath"}, "volumeDevices": {"devicePath"},
	"ports": {"containerPort", "port"}, "hostAliases": {"ip"}, "topologySpreadConstraints": {"topologyKey"}, "taints": {"key"},
}

// mergeKey returns a field that tells the items of each list apart, or "".
func mergeKey(path string, lists ...[]any) string {
	for _, key := range append(slices.Clip(mergeKeys[path[strings.LastIndexByte(path, '.')+1:]]), "name") {
		if !slices.ContainsFunc(lists, func(list []any) bool { return len(index(list, key)) != len(list) }) {
			return key
		}
	}
	return ""
}

// nameOf is an item's value of a merge key, or "".
func nameOf(item any, key string) string {
	m, _ := item.(map[string]any)
	switch name := m[key].(type) {
	case string:
		return name
	case json.Number:
		return name.String()
	}
	return ""
}

func index(list []any, key string) map[string]any {
	byName := map[string]any{}
	for _, item := range list {
		if name := nameOf(item, key); name != "" {
			byName[name] = item
		}
	}
	return byName
}

func (w *walker) byKey(path, key string, old, now []any) {
	a, b := index(old, key), index(now, key)
	var oldOrder, newOrder []string
	for _, item := range old {
		name := nameOf(item, key)
		if at := fmt.Sprintf("%s[%s=%s]", path, key, name); b[name] == nil {
			w.fields = append(w.fields, between(at, item, absent{}))
		} else {
			oldOrder = append(oldOrder, name)
			w.walk(at, item, b[name])
		}
	}
	for _, item := range now {
		if name := nameOf(item, key); a[name] == nil {
			w.fields = append(w.fields, between(fmt.Sprintf("%s[%s=%s]", path, key, name), absent{}, item))
		} else {
			newOrder = append(newOrder, name)
		}
	}
	// Init containers run in order, and a variable can use only those before it.
	if !slices.Equal(oldOrder, newOrder) {
		w.fields = append(w.fields, between(path+"[order]", oldOrder, newOrder))
	}
}

// byPosition passes over the items that both lists have, so that one insertion does not shift the rest.
func (w *walker) byPosition(path string, old, now []any) {
	lines := func(list []any) []string {
		return xslices.Map(list, func(item any) string { return string(encode(item)) })
	}
	at := func(i int) string { return fmt.Sprintf("%s[%d]", path, i) }
	for _, edit := range lcs.DiffLines(lines(old), lines(now)) {
		i, j := edit.Start, edit.ReplStart
		for ; i < edit.End && j < edit.ReplEnd; i, j = i+1, j+1 {
			w.walk(at(j), old[i], now[j])
		}
		for ; i < edit.End; i++ {
			w.fields = append(w.fields, between(at(i), old[i], absent{}))
		}
		for ; j < edit.ReplEnd; j++ {
			w.fields = append(w.fields, between(at(j), absent{}, now[j]))
		}
	}
}
