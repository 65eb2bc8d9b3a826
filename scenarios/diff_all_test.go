//go:build all

package scenarios

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// listing is every object that the API server lists at one revision, by "Kind namespace/name".
type listing map[string]kube.Fields

func objectName(kind, namespace, name string) string { return kind + " " + namespace + "/" + name }

func (l lab) document(path string) kube.Fields {
	body, ok := l.Get(path)
	f, err := kube.ParseFields(body)
	if !ok || err != nil {
		l.t.Fatalf("%s: %v %s", path, err, body)
	}
	return f
}

func (l lab) listAt(revision int64) listing {
	all, roots := listing{}, []string{"/api/v1"}
	for _, group := range l.document("/apis").Items("groups") {
		if group.Text("name") != "events.k8s.io" { // the core group has the same Events
			roots = append(roots, "/apis/"+group.Text("preferredVersion", "groupVersion"))
		}
	}
	for _, root := range roots {
		for _, resource := range l.document(root).Items("resources") {
			if verbs, _ := resource["verbs"].([]any); !slices.Contains(verbs, "watch") { // only what is stored can be watched
				continue
			}
			path := fmt.Sprint(root, "/", resource.Text("name"), "?resourceVersionMatch=Exact&resourceVersion=", revision)
			for _, item := range l.document(path).Items("items") {
				item.Map("metadata").Drop("resourceVersion")
				all[objectName(resource.Text("kind"), item.Text("metadata", "namespace"), item.Text("metadata", "name"))] = item
			}
		}
	}
	return all
}

// against words each difference between two listings as diff's JSON would have it.
func (old listing) against(now listing) map[string]string {
	found := map[string]string{}
	for name, object := range old {
		switch {
		case now[name] == nil:
			found[name] = "removed"
		case object.Text("metadata", "uid") != now[name].Text("metadata", "uid"):
			found[name] = "changed, with a new UID"
		case !reflect.DeepEqual(object, now[name]):
			found[name] = "changed"
		}
	}
	for name := range now {
		if old[name] == nil {
			found[name] = "added"
		}
	}
	return found
}

// diffsAsListed holds a diff to what the API server lists at its two revisions, and returns the changes that are not folded.
func (l lab) diffsAsListed(args ...string) (map[string]inspect.Change, inspect.DiffReport) {
	args = append([]string{"diff", withKeys, "-o", "json"}, args...)
	whole := decode[inspect.DiffReport](l.tool.ok(append(args, "--show-heartbeats")...))
	got := map[string]string{}
	for _, c := range whole.Changes {
		if path, isObject := kube.ParseKey(c.Key); isObject && !path.IsInternal() {
			got[objectName(c.Kind, c.Namespace, c.Name)] = string(c.Change)
			if c.Recreated {
				got[objectName(c.Kind, c.Namespace, c.Name)] += ", with a new UID"
			}
		}
	}
	if want := l.listAt(whole.From.Revision).against(l.listAt(whole.To.Revision)); !maps.Equal(got, want) || len(want) == 0 {
		l.t.Errorf("%q:\n got %v\nwant %v", args, got, want)
	}
	r := decode[inspect.DiffReport](l.tool.ok(args...))
	same(l.t, "the keys that are listed or counted", len(r.Changes)+r.Heartbeats, len(whole.Changes))
	shown := map[string]inspect.Change{}
	for _, c := range r.Changes {
		shown[objectName(c.Kind, c.Namespace, c.Name)] = c
	}
	l.t.Logf("%d changed objects are those that the API server lists", len(got))
	return shown, r
}

func lease(name, holder, renewed string) string {
	return fmt.Sprintf("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s, namespace: default}, "+
		"spec: {holderIdentity: %s, renewTime: '2026-01-01T00:00:%s.000000Z'}}\n---\n", name, holder, renewed)
}

// diffsEdits returns a backup from after the edits.
func (l lab) diffsEdits() string {
	const twice = "{apiVersion: v1, kind: ConfigMap, metadata: {name: twice, namespace: shop}}\n---\n"
	l.Apply(lease("idle", "a", "00") + lease("taken", "a", "00") + twice)
	l.Kubectl(`patch -n shop cronjob report -p '{"spec": {"suspend": true}}'`) // whatever the date, it starts no Job from here on
	l.Kubectl("set env -n shop cronjob/report B=2 C=3")
	before := l.etcd.Backup()
	l.Kubectl("delete -n shop configmap twice")
	l.Apply(lease("idle", "a", "10") + lease("taken", "b", "10") + twice +
		"{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, data: {password: bmV3LWNhbmFyeQ==, binary: AP8b}}")
	l.Kubectl(`patch -n shop cronjob report --type=json -p '[{"op": "add", "path": "/spec/jobTemplate/spec/template/spec/containers/0/env/0", ` +
		`"value": {"name": "A", "value": "1"}}]'`)
	after := l.etcd.Backup()
	shown, r := l.diffsAsListed(before, after)
	for name, want := range map[string]string{
		"CronJob shop/report": "spec.jobTemplate.spec.template.spec.containers[name=report].env[name=A]",
		"Lease default/taken": `metadata.annotations["` + kube.LastApplied + `"] spec.holderIdentity`,
		"Secret shop/login":   `data.password metadata.annotations["` + kube.LastApplied + `"]`,
	} {
		same(l.t, "the fields of "+name, strings.Join(shown[name].Fields, " "), want)
	}
	same(l.t, "whether the config map is new", shown["ConfigMap shop/twice"].Recreated, true)
	for _, format := range []string{"text", "json"} {
		command := []string{"diff", before, after, withKeys, "--show-heartbeats", "--limit=0", "-o", format}
		same(l.t, "whether the "+format+" has the Secret", l.tool.ok(command...).has("bmV3LWNhbmFyeQ"), false)
		l.tool.ok(append(command, "--show-secrets")...).says("bmV3LWNhbmFyeQ")
	}
	l.diffsAsListed(after, "--from-revision", fmt.Sprint(r.From.Revision))
	return after
}

// authored takes out of an object what belongs to one life of it.
func authored(f kube.Fields) kube.Fields {
	meta, spec := f.Map("metadata"), f.Map("spec")
	f.Drop("status")
	meta.Drop("uid", "creationTimestamp", "generation", "managedFields", "ownerReferences")
	meta.Map("annotations").Drop(kube.LastApplied, "deployment.kubernetes.io/revision", "pv.kubernetes.io/bound-by-controller")
	if len(meta.Map("annotations")) == 0 {
		meta.Drop("annotations")
	}
	spec.Map("claimRef").Drop("uid", "resourceVersion")
	for _, labels := range []kube.Fields{meta.Map("labels"), spec.Map("selector", "matchLabels"), spec.Map("template", "metadata", "labels")} {
		labels.Drop("controller-uid", "batch.kubernetes.io/controller-uid")
	}
	return f
}

func (l lab) awaitBound() {
	l.Await("the volume and its claim to be bound", func() bool {
		claim := l.document("/api/v1/namespaces/shop/persistentvolumeclaims/data")
		return claim.Text("status", "phase") == "Bound" && claim.Text("metadata", "annotations", "pv.kubernetes.io/bind-completed") != "" &&
			l.document("/api/v1/persistentvolumes/disk").Text("spec", "claimRef", "uid") == claim.Text("metadata", "uid")
	})
}

// extractsANamespace deletes the namespace, and brings it back from a backup by the commands that the tool prints.
func (l lab) extractsANamespace(backup string) {
	t := l.t
	l.Kubectl("delete --wait=false namespace shop")
	l.Kubectl("patch crd databases.db.example.com --type=merge -p '{\"spec\": {\"names\": {\"categories\": [\"later\"]}}}'")
	l.awaitGone("/api/v1/namespaces/shop")
	l.Await("the definition to settle", func() bool {
		return l.document("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/databases.db.example.com").
			Map("status", "acceptedNames")["categories"] != nil
	})
	gone := l.etcd.Backup()
	_, loss := l.diffsAsListed(backup, gone)
	l.tool.expect(exitFailed, "undelete", backup, "-n", "shop", withKeys, "--to", "extracted").says(loss.Extract[0])
	r := decode[undelete.Extraction](l.tool.ok(append(strings.Fields(loss.Extract[0])[1:], "--keep-cluster-ip", "-o", "json")...))
	l.Shell(l.tool.dir, strings.Join(r.Next, "\n"), "")
	l.awaitShop()
	l.awaitBound()

	back := decode[inspect.DiffReport](l.tool.ok("diff", gone, l.etcd.Backup(), withKeys, "-o", "json"))
	was, between, is := l.listAt(loss.From.Revision), l.listAt(loss.To.Revision), l.listAt(back.To.Revision)
	for name := range between.against(is) {
		kind, _, _ := strings.Cut(name, " ")
		follows := slices.Contains([]string{"Namespace /shop", "PersistentVolume /disk"}, name) || slices.Contains([]string{"Event", "Lease", "IPAddress"}, kind)
		if !follows && !strings.Contains(name, " shop/") && !reflect.DeepEqual(authored(between[name]), authored(is[name])) {
			t.Errorf("%s was touched", name)
		}
	}
	compared := 0
	for name, object := range was {
		kind, _, _ := strings.Cut(name, " ")
		remade := slices.Contains([]string{"Event", "Pod", "ReplicaSet", "ControllerRevision", "Endpoints", "EndpointSlice"}, kind) ||
			name == "ConfigMap shop/kube-root-ca.crt" || name == "ServiceAccount shop/default" || strings.HasPrefix(name, "Job shop/report-")
		if remade || !strings.Contains(name, " shop/") && name != "Namespace /shop" && name != "PersistentVolume /disk" {
			continue
		}
		if compared++; !reflect.DeepEqual(authored(is[name]), authored(object)) {
			t.Errorf("%s:\n got %v\nwant %v", name, is[name], object)
		}
	}
	same(t, "the objects that are back, the Service's cluster IP included", compared, len(r.Written))
	t.Logf("%d extracted objects equal what the API server listed before", compared)

	// Where everything still exists, the manifests part the claim from its volume, and the last command mends that.
	l.Await("the quota to be counted", func() bool {
		return l.document("/api/v1/namespaces/shop/resourcequotas/quota").Map("status", "used") != nil
	})
	last := len(r.Next) - 1
	l.Shell(l.tool.dir, strings.Join(r.Next[:last], "\n"), "")
	l.Await("the claim to be lost", func() bool {
		return l.document("/api/v1/namespaces/shop/persistentvolumeclaims/data").Text("status", "phase") == "Lost"
	})
	l.Shell(l.tool.dir, r.Next[last], "")
	l.awaitBound()
	all := decode[undelete.Extraction](l.tool.ok("extract", backup, "--all", withKeys, "--to", "all", "-o", "json"))
	l.Shell(l.tool.dir, "kubectl apply --dry-run=server -f "+all.Dir, "")
}
