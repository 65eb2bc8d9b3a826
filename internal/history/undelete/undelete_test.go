package undelete

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

func TestTransientResources(t *testing.T) {
	for key, want := range map[string]bool{
		"/registry/events/shop/web.17":               true,
		"/registry/leases/kube-system/scheduler":     true,
		"/registry/configmaps/shop/kube-root-ca.crt": true,
		"/registry/configmaps/shop/settings":         false,
		"/registry/secrets/shop/kube-root-ca.crt":    false,
		"/registry/example.com/leases/shop/flat":     false,
	} {
		path, _ := kube.ParseKey(key)
		if why := transient(path); (why != "") != want {
			t.Errorf("%s: the reason to leave it out is %q", key, why)
		}
	}
}

func TestCleanMetadata(t *testing.T) {
	for _, c := range []struct{ name, stored, want string }{
		{
			"what the API server set",
			`{"metadata":{"name":"a","uid":"1","resourceVersion":"7","deletionTimestamp":"x"},"spec":{"n":1},"status":{"n":1}}`,
			`{"metadata":{"name":"a"},"spec":{"n":1}}`,
		},
		{"Kubernetes' own finalizers", `{"metadata":{"finalizers":["orphan","foregroundDeletion"]}}`, `{"metadata":{}}`},
		{
			"an operator's finalizer",
			`{"metadata":{"finalizers":["orphan","example.com/backup"]}}`,
			`{"metadata":{"finalizers":["example.com/backup"]}}`,
		},
		{"a finalizer that is not a string", `{"metadata":{"finalizers":[{"a":1}]}}`, `{"metadata":{"finalizers":[{"a":1}]}}`},
		{"no metadata", `{"status":{}}`, `{}`},
	} {
		fields, err := kube.ParseFields([]byte(c.stored))
		if err != nil {
			t.Fatal(err)
		}
		cleanMetadata(fields)
		if got, _ := json.Marshal(fields); string(got) != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

// manifest makes a candidate of "Kind/name", whose UID is its name.
func manifest(t *testing.T, object, owner string) *candidate {
	t.Helper()
	kind, name, _ := strings.Cut(object, "/")
	value := fmt.Sprintf(`{"apiVersion":"v1","kind":%q,"metadata":{"name":%q,"uid":%[2]q,"ownerReferences":[{"uid":%q}]}}`, kind, name, owner)
	var ring *kube.Keyring
	o, err := ring.Open([]byte("/registry/things/shop/"+name), []byte(value))
	if err != nil {
		t.Fatal(err)
	}
	return &candidate{Item: Item{Key: name}, object: o}
}

func TestOrderOfManifests(t *testing.T) {
	for _, c := range []struct {
		name string
		// ownerOf has every object, with the name of its owner.
		ownerOf map[string]string
		want    string
	}{
		{"by kind", map[string]string{"ResourceQuota/a": "", "Pod/b": "", "Secret/c": "", "Namespace/d": ""}, "d c b a"},
		{"an owner ahead of an earlier kind", map[string]string{"Secret/a": "b", "Pod/b": ""}, "b a"},
		{"nothing ahead of a namespace", map[string]string{"Namespace/a": "b", "Pod/b": ""}, "a b"},
		{"a cycle of owners", map[string]string{"Pod/a": "b", "Pod/b": "a"}, "b a"},
	} {
		var manifests []*candidate
		for object, owner := range c.ownerOf {
			manifests = append(manifests, manifest(t, object, owner))
		}
		got := xslices.Map(ordered(manifests), func(c *candidate) string { return c.Key })
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: got %q, want %s", c.name, got, c.want)
		}
	}
}

func TestFileNamesStayInTheFolder(t *testing.T) {
	for name, want := range map[string]string{
		"Deployment shop/web.v2": "deployment-shop-web.v2",
		"Role ../../etc/passwd":  "role-..-..-etc-passwd",
		"Pod é\x00":              "pod---",
		strings.Repeat("a", 300): strings.Repeat("a", 150),
	} {
		if got := fileName(name); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}

func TestOnlyANewOrEmptyFolderIsTaken(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, filepath.Join(dir, "new")} {
		if err := CheckDir(path); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
	if err := os.WriteFile(filepath.Join(dir, "other.yaml"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := CheckDir(dir); !errs.IsRefusal(err) {
		t.Errorf("a folder with a file in it gives %v", err)
	}
}
