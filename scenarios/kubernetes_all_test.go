//go:build all

package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

const encryption = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers: [{aescbc: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}, {identity: {}}]
  - resources: [configmaps, databases.db.example.com]
    providers: [{aesgcm: {keys: [{name: one, secret: ZmVkY2JhOTg3NjU0MzIxMA==}]}}, {identity: {}}]
  - resources: [deployments.apps]
    providers: [{secretbox: {keys: [{name: two, secret: ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=}]}}, {identity: {}}]
`

// lab is a real control plane, and the tool set up with its encryption config.
type lab struct {
	*fixtures.ControlPlane
	t    *testing.T
	etcd *fixtures.Cluster
	tool tool
}

const (
	withKeys   = "--encryption-config=encryption.yaml"
	widgetsKey = "/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.shop.example.com"
)

func (l lab) field(object, path string) string {
	return l.Kubectl(fmt.Sprintf("get %s -o 'jsonpath={%s}'", object, path))
}

func (l lab) pods(app string) int {
	body, _ := l.Get("/api/v1/namespaces/shop/pods?labelSelector=app%3D" + app)
	list, err := kube.ParseFields(body)
	fixtures.Must(l.t, err)
	return len(list.Items("items"))
}

func (l lab) awaitShop() {
	l.Await("the pods", func() bool { return l.pods("web") == 3 && l.pods("queue") == 1 })
	l.Await("the claim to bind", func() bool {
		body, _ := l.Get("/api/v1/namespaces/shop/persistentvolumeclaims/data")
		return strings.Contains(string(body), `"phase":"Bound"`)
	})
}

func (l lab) awaitGone(path string) {
	l.Await(path+" to go", func() bool { body, _ := l.Get(path); return strings.Contains(string(body), `"reason":"NotFound"`) })
}

// owned is the manifest of a config map with an owner.
func owned(namespace, name, apiVersion, kind, owner, uid string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]}, data: {a: b}}\n---\n",
		name, namespace, apiVersion, kind, owner, uid)
}

func TestAllKubernetes(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 0, "--snapshot-count=100").Start()
	root := rootOf(c)
	fixtures.Must(t, os.WriteFile(filepath.Join(root, "encryption.yaml"), []byte(encryption), 0o600))
	k := fixtures.StartAPIServer(t, c.Members[0].ClientURL, "--encryption-provider-config="+filepath.Join(root, "encryption.yaml"),
		"--feature-gates=CBORServingAndStorage=true")
	l := lab{k, t, c, in(t, root)}
	k.Shell(".", "kubectl apply -f testdata/definitions.yaml", "")
	k.Await("the custom resources", func() bool { return k.Has("/apis/db.example.com/v1") && k.Has("/apis/shop.example.com/v1") })
	k.StartControllers()
	c.CutSegment()
	k.Shell(".", "kubectl apply -f testdata/shop.yaml", "")
	k.Apply(owned("shop", "of-orders", "db.example.com/v1", "Database", "orders", l.field("-n shop database orders", ".metadata.uid")))
	k.Apply(owned("default", "of-gear", "shop.example.com/v1", "Widget", "gear", l.field("widget gear", ".metadata.uid")))
	l.awaitShop()

	backup := c.Backup()
	l.decodesAsServed(backup)
	l.tool.diagnose("", backup, withKeys)
	if r := l.tool.run("diagnose", backup); strings.Contains(r.stdout, "k8s-") {
		t.Errorf("a healthy cluster raises a finding: %s", r)
	}
	secret, definition := l.field("-n shop secret login", ".data"), l.field("crd widgets.shop.example.com", ".spec")

	l.loseThings()
	reply, err := c.Client().Put(t.Context(), "/marker", "")
	fixtures.Must(t, err)
	_, err = c.Client().Compact(t.Context(), reply.Header.Revision, clientv3.WithCompactPhysical())
	fixtures.Must(t, err)
	_, err = c.Client().Defragment(t.Context(), c.Members[0].ClientURL)
	fixtures.Must(t, err)
	// The copy is what a power cut would leave. Without its first segment, none of the losses can be replayed.
	for _, name := range []string{"whole", "purged"} {
		c.Members[0].Kill()
		fixtures.CopyTo(t, c.Members[0].Dir, filepath.Join(root, name))
	}
	c.Start()
	fixtures.Remove(t, fixtures.Segments(t, filepath.Join(root, "purged"))[0])
	for _, name := range []string{"whole", "purged"} {
		l.explainsLosses(name)
	}

	for i, what := range [][]string{{"--namespace", "shop"}, {"--key", widgetsKey}, {"--key", "rc/edge/router"}} {
		command := []string{"undelete", "purged", withKeys, "-o", "json", "--to", fmt.Sprint("back", i)}
		r := decode[undelete.Result](l.tool.ok(slices.Concat(command, what)...))
		k.Await("the API server to be back", func() bool { return k.Has("/readyz") })
		k.Shell(root, strings.Join(r.Next, "\n"), "")
	}
	l.awaitShop()
	// Once the collector has taken a decoy that came after them, it has had its look at the restored objects.
	k.Apply(owned("shop", "decoy", "v1", "Secret", "nobody", "00000000-0000-0000-0000-000000000000"))
	l.awaitGone("/api/v1/namespaces/shop/configmaps/decoy")
	k.Kubectl("get -f " + root + "/back0 -f " + root + "/back1 -f " + root + "/back2")
	k.Kubectl("get -n shop configmap/of-orders job/migrate service/web database/orders")
	k.Kubectl("get widget/cog widget/pin widget/cam configmap/of-gear")
	same(t, "the Secret's data", l.field("-n shop secret login", ".data"), secret)
	same(t, "the claim's volume", l.field("-n shop pvc data", ".spec.volumeName"), "disk")
	same(t, "the large number", l.field("-n shop database orders", ".spec.size"), "9007199254740993")
	same(t, "the definition", l.field("crd widgets.shop.example.com", ".spec"), definition)
	same(t, "the custom object", l.field("widget gear", ".spec.teeth"), "12")
	same(t, "the pods", l.pods("web"), 3)

	l.extractsANamespace(l.diffsEdits())
}

// decodesAsServed holds every object in a backup equal to what the API server returns for that revision.
func (l lab) decodesAsServed(backup string) {
	t := l.t
	doc, err := kube.ParseFields([]byte(l.tool.ok("get", backup, "/registry/", "--prefix", "--show-secrets", withKeys, "-o", "json").stdout))
	fixtures.Must(t, err)
	served, kinds, seals, compared := map[string][]kube.Fields{}, map[string]bool{}, map[string]bool{}, 0
	for _, kv := range doc.Items("kvs") {
		path, _ := kube.ParseKey(kv.Text("key"))
		object := kv.Map("object")
		if object == nil || kv.Text("note") != "" {
			t.Fatalf("%s does not decode in full: %s", kv.Text("key"), kv.Text("note"))
		} else if path.Is("ranges") { // the API server's own bookkeeping, which it does not serve
			continue
		}
		list := "/apis/" + object.Text("apiVersion") + "/" + path.Resource
		if object.Text("apiVersion") == "v1" {
			list = "/api/v1/" + path.Resource
		}
		if served[list] == nil {
			body, ok := l.Get(fmt.Sprint(list, "?resourceVersionMatch=Exact&resourceVersion=", doc["revision"]))
			items, err := kube.ParseFields(body)
			if !ok || err != nil {
				t.Fatalf("%s: %v %s", list, err, body)
			}
			served[list] = items.Items("items")
		}
		at := slices.IndexFunc(served[list], func(f kube.Fields) bool { return f.Text("metadata", "uid") == object.Text("metadata", "uid") })
		if at < 0 {
			t.Fatalf("the API server does not have %s", kv.Text("key"))
		}
		want := served[list][at]
		want["apiVersion"], want["kind"] = object["apiVersion"], object["kind"] // a list leaves them out
		if !reflect.DeepEqual(object, want) {
			t.Errorf("%s:\n got %v\nwant %v", kv.Text("key"), object, want)
		}
		kinds[object.Text("kind")], seals[kv.Text("encryption")], compared = true, true, compared+1
	}
	total := 0
	for _, items := range served {
		total += len(items)
	}
	same(t, "the number of objects", compared, total)
	same(t, "the kinds of encryption, with none", len(seals), 4)
	t.Logf("%d objects of %d kinds equal what the API server returns", compared, len(kinds))
	if raw := l.tool.ok("get", backup, "widget/gear", "--raw").stdout; !strings.HasPrefix(raw, "\xd9\xd9\xf7") {
		t.Errorf("the custom object is not CBOR, so that is untested: %q", raw)
	}
	for name, object := range map[string]string{
		"secret/shop/login":            "-n shop secret login",
		"crd/widgets.shop.example.com": "crd widgets.shop.example.com",
		"svc/shop/web":                 "-n shop svc web",
	} {
		_, shown, _ := strings.Cut(l.tool.ok("get", backup, name, "--show-secrets", withKeys).stdout, "\n")
		same(t, name+" as kubectl prints it", shown, l.Kubectl("get -o yaml "+object))
	}
}

func (l lab) loseThings() {
	const cluster = "{apiVersion: db.example.com/v1, kind: Database, metadata: {name: cc, namespace: edge}}\n---\n"
	const claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-cc-0, namespace: edge, labels: {cluster: cc}}, " +
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 9Gi}}}}\n"
	l.Kubectl("delete --wait=false namespace/shop crd/widgets.shop.example.com")
	l.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: edge}}\n---\n" + cluster)
	l.Kubectl("delete -n edge database cc")
	l.Apply(cluster + claim)
	l.Kubectl("delete -n edge pvc data-cc-0")
	uid := l.field("-n edge database cc", ".metadata.uid")
	l.Apply(owned("default", "abroad", "db.example.com/v1", "Database", "cc", uid) + fmt.Sprintf(`
apiVersion: v1
kind: ReplicationController
metadata: {name: router, namespace: edge, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: cc, uid: %s}]}
spec: {replicas: 0, template: {metadata: {labels: {app: router}}, spec: {containers: [{name: router, image: web.invalid/router:1}]}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: parent, namespace: edge}}
`, uid))
	l.Apply(owned("edge", "child", "v1", "Secret", "parent", l.field("-n edge secret parent", ".metadata.uid")))
	l.Kubectl("delete -n edge secret parent")
	for _, path := range []string{"shop", "edge/replicationcontrollers/router", "edge/configmaps/child", "default/configmaps/abroad", "default/configmaps/of-gear"} {
		l.awaitGone("/api/v1/namespaces/" + path)
	}
	l.awaitGone("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.shop.example.com")
	for _, version := range []string{"v1", "v1alpha1"} {
		l.awaitGone("/apis/apiregistration.k8s.io/v1/apiservices/" + version + ".shop.example.com")
	}
	l.Await("the volume to be released", func() bool {
		body, _ := l.Get("/api/v1/persistentvolumes/disk")
		return strings.Contains(string(body), `"phase":"Released"`)
	})
}

func (l lab) explainsLosses(source string) {
	r := decode[inspect.DeletionReport](l.tool.ok("deletions", source, withKeys, "-o", "json"))
	for key, want := range map[string]inspect.Cause{
		"/registry/secrets/shop/login":                    inspect.CauseNamespaceDeleted,
		"/registry/deployments/shop/web":                  inspect.CauseNamespaceDeleted,
		"/registry/db.example.com/databases/shop/orders":  inspect.CauseNamespaceDeleted,
		"/registry/namespaces/shop":                       inspect.CauseDirect,
		"/registry/persistentvolumeclaims/edge/data-cc-0": inspect.CauseNameReused,
		"/registry/controllers/edge/router":               inspect.CauseInvalidOwner,
		"/registry/configmaps/default/abroad":             inspect.CauseInvalidOwner,
		"/registry/configmaps/edge/child":                 inspect.CauseOwnerDeleted,
		"/registry/shop.example.com/widgets/gear":         inspect.CauseDefinitionDeleted,
		"/registry/configmaps/default/of-gear":            inspect.CauseOwnerDeleted,
		"/registry/secrets/edge/parent":                   inspect.CauseDirect,
	} {
		same(l.t, "in "+source+", the cause for "+key, lastDeletion(l.t, r, key).Cause, want)
	}
	widgets := r.Cascades[lastDeletion(l.t, r, widgetsKey).Cascade-1]
	same(l.t, "in "+source+", the keys of the definition's cascade", widgets.Keys, 8)
	if !strings.Contains(widgets.Undelete, " --key "+widgetsKey+" --to ") {
		l.t.Errorf("the way back is not the one that this test takes: %s", widgets.Undelete)
	}
	l.t.Logf("%s: %d deletions; notes: %q", source, len(r.Deletions), r.Notes)
}

func TestAllEtcdctlLoadsUndeletedKeys(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V34, 1, 50).Start().Write(400)
	for key, value := range map[string]string{
		"/app/\x00\xff \"'\\": "\x00\x1b[2J\xfe",
		"/app/empty":          "",
		"/app/dash":           "--help",
		"/app/lines":          "a\n\nb\n",
		"/app/é) =":           " ü ",
	} {
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0))
	}
	read := func() (all []string) {
		reply, err := c.Client().Get(t.Context(), "/app/", clientv3.WithPrefix())
		fixtures.Must(t, err)
		for _, kv := range reply.Kvs {
			all = append(all, fmt.Sprintf("%q %q %x", kv.Key, kv.Value, kv.Lease))
		}
		return all
	}
	want := read()
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/app/"))
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
	c.Stop()
	tool := in(t, rootOf(c))
	advice := strings.Fields(decode[inspect.DeletionReport](tool.ok("deletions", "m1", "-o", "json")).Cascades[0].Undelete)
	r := decode[undelete.Result](tool.ok(append(advice[1:], "-o", "json")...))
	c.Start()
	load := exec.Command("sh", "-ec", r.Next[0])
	load.Dir = rootOf(c)
	load.Env = []string{"PATH=" + filepath.Dir(fixtures.Etcd(t, fixtures.V34)), "ETCDCTL_ENDPOINTS=" + c.Members[0].ClientURL}
	if out, err := load.CombinedOutput(); err != nil || strings.Contains(string(out), "FAILURE") {
		t.Fatalf("%v: %s", err, out)
	}
	same(t, "the keys, values and leases", strings.Join(read(), "\n"), strings.Join(want, "\n"))
}
