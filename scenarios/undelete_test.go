package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
)

// TestUndeleteWhatNeedsNodesOrAProvisioner covers the states that the test's control plane cannot get into.
func TestUndeleteWhatNeedsNodesOrAProvisioner(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 0).Start()
	put := func(key, kind, meta, rest string) {
		namespace := ""
		if strings.Count(key, "/") == 2 {
			namespace = "shop"
		}
		value := fmt.Sprintf(`{"apiVersion":"v1","kind":%q,"metadata":{"name":%q,"namespace":%q,"uid":%q%s}%s}`, kind, filepath.Base(key), namespace, key, meta, rest)
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/registry/"+key, value, 0))
	}
	remove := func(keys ...string) {
		for _, key := range keys {
			_, err := c.Client().Delete(t.Context(), "/registry/"+key)
			fixtures.Must(t, err)
		}
	}
	const terminating = `,"deletionTimestamp":"2026-01-01T00:00:00Z"`
	put("namespaces/default", "Namespace", "", "") // a row by which the backups show that they share a history
	put("namespaces/shop", "Namespace", "", "")
	for _, policy := range []string{"Retain", "Delete"} {
		name := strings.ToLower(policy)
		put("persistentvolumeclaims/shop/"+name, "PersistentVolumeClaim", "", fmt.Sprintf(`,"spec":{"volumeName":%q}`, name))
		put("persistentvolumes/"+name, "PersistentVolume", "", fmt.Sprintf(`,"spec":{"persistentVolumeReclaimPolicy":%q,"claimRef":{"namespace":"shop","name":%q,"uid":"old"}}`, policy, name))
	}
	put("configmaps/shop/earlier", "ConfigMap", "", "")
	put("configmaps/shop/stuck", "ConfigMap", "", "")
	put("configmaps/shop/settings", "ConfigMap", "", `,"data":{"state":"good"}`)
	put("pods/shop/done", "Pod", "", `,"status":{"phase":"Succeeded"}`)
	put("pods/shop/bare", "Pod", "", `,"spec":{"nodeName":"node1"}`)
	remove("configmaps/shop/earlier")
	backup := c.Backup()
	put("namespaces/shop", "Namespace", terminating, "")
	put("configmaps/shop/settings", "ConfigMap", "", `,"data":{"state":"torn down"}`)
	put("configmaps/shop/stuck", "ConfigMap", terminating, "")
	remove("configmaps/shop/settings", "pods/shop/done", "pods/shop/bare", "persistentvolumeclaims/shop/retain",
		"persistentvolumeclaims/shop/delete", "persistentvolumes/retain", "persistentvolumes/delete")
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/later", "", 0))
	_, err := c.Client().Compact(t.Context(), c.Ledger.Revision, clientv3.WithCompactPhysical())
	fixtures.Must(t, err)
	_, err = c.Client().Defragment(t.Context(), c.Members[0].ClientURL)
	fixtures.Must(t, err)
	after := c.Backup()
	c.Stop()
	tool := in(t, rootOf(c))
	// The two backups have no record of the deletes, only of the keys being there and then not.
	for n, sources := range [][]string{{"m1"}, {backup, after}} {
		d := lastDeletion(t, decode[inspect.DeletionReport](tool.ok(append([]string{"deletions", "-o", "json"}, sources...)...)),
			"/registry/pods/shop/bare")
		same(t, "the cause, and whether the revision is known", fmt.Sprint(d.Cause, d.Revision != nil),
			fmt.Sprint(inspect.CauseNamespaceDeleted, n == 0))
		o := tool.ok(slices.Concat([]string{"undelete", "-n", "shop", "-o", "json", "--to", fmt.Sprint("out", n)}, sources)...).
			says("DATA IS MOST LIKELY GONE", "still terminating", "would run again", "deleted before its namespace")
		manifests := map[string]string{}
		var order []string
		for _, item := range decode[undelete.Result](o).Written {
			data, err := os.ReadFile(filepath.Join(tool.dir, item.File))
			fixtures.Must(t, err)
			key := strings.TrimPrefix(item.Key, "/registry/")
			manifests[key], order = string(data), append(order, key)
		}
		same(t, "the manifests", strings.Join(order, " "),
			"namespaces/shop configmaps/shop/settings configmaps/shop/stuck persistentvolumes/retain "+
				"persistentvolumeclaims/shop/delete persistentvolumeclaims/shop/retain pods/shop/bare")
		for _, want := range []struct {
			key, phrase string
			has         bool
		}{
			{"configmaps/shop/settings", "state: good", true}, {"persistentvolumeclaims/shop/retain", "volumeName: retain", true},
			{"persistentvolumeclaims/shop/delete", "volumeName", false}, {"persistentvolumes/retain", "uid: old", false},
			{"pods/shop/bare", "nodeName", false},
		} {
			same(t, fmt.Sprintf("%q in\n%s", want.phrase, manifests[want.key]), strings.Contains(manifests[want.key], want.phrase), want.has)
		}
	}
}

func TestDefinitionAndItsObjectsAreOneCascade(t *testing.T) {
	t.Parallel()
	const (
		definition = "/registry/apiextensions.k8s.io/customresourcedefinitions/kites.toys.example.com"
		service    = "/registry/apiregistration.k8s.io/apiservices/v1.toys.example.com"
		kites      = "/registry/toys.example.com/kites/default/"
	)
	c := fixtures.NewCluster(t, fixtures.V37, 1, 0).Start()
	put := func(key, apiVersion, kind, meta string) {
		value := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%q%s}}`, apiVersion, kind, filepath.Base(key), meta)
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0))
	}
	define := func(meta string) { put(definition, "apiextensions.k8s.io/v1", "CustomResourceDefinition", meta) }
	remove := func(key string) {
		_, err := c.Client().Delete(t.Context(), key)
		fixtures.Must(t, err)
	}
	define(`,"uid":"first"`)
	put(service, "apiregistration.k8s.io/v1", "APIService", `,"labels":{"kube-aggregator.kubernetes.io/automanaged":"true"}`)
	put("/registry/configmaps/default/other", "v1", "ConfigMap", `,"namespace":"default"`)
	for i := range 6 {
		put(fmt.Sprint(kites, i), "toys.example.com/v1", "Kite", `,"namespace":"default"`)
	}
	remove(kites + "0")
	define(`,"uid":"first","deletionTimestamp":"2026-01-01T00:00:00Z"`)
	remove("/registry/configmaps/default/other")
	for i := 1; i < 6; i++ {
		remove(fmt.Sprint(kites, i))
	}
	remove(definition)
	remove(service)
	gone := c.Backup()
	define(`,"uid":"second"`)
	installedAgain := c.Backup()
	c.Stop()

	// A definition that has been installed again is left as it is.
	for source, want := range map[string]string{gone: "kites.toys.example.com 1 2 3 4 5", installedAgain: "1 2 3 4 5"} {
		tool := in(t, t.TempDir())
		r := decode[inspect.DeletionReport](tool.ok("deletions", source, "-o", "json"))
		same(t, "the cause for the object that went earlier", lastDeletion(t, r, kites+"0").Cause, inspect.CauseDirect)
		same(t, "the cause for one that went with it", lastDeletion(t, r, kites+"3").Cause, inspect.CauseDefinitionDeleted)
		top := r.Cascades[0]
		same(t, "the cascade", top.Summary, "CustomResourceDefinition kites.toys.example.com, with 6 keys that went with it")
		var names []string
		for _, item := range decode[undelete.Result](tool.ok(append(strings.Fields(top.Undelete)[1:], "-o", "json")...)).Written {
			names = append(names, filepath.Base(item.Key))
		}
		same(t, "what the way back writes", strings.Join(names, " "), want)
	}
}
