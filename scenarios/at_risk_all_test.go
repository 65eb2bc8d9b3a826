//go:build all

package scenarios

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// aftermath is a real API server on a rescued member.
type aftermath struct {
	lab
	// before holds the UID of each object that the result held, apart from those that were terminating.
	before map[string]string
}

func startOn(t *testing.T, version, dir string) aftermath {
	a := aftermath{lab: lab{t: t, etcd: fixtures.On(t, version, []string{dir}).Start()}}
	a.before = a.objects()
	a.ControlPlane = fixtures.StartAPIServer(t, a.etcd.Members[0].ClientURL)
	return a
}

// objects leaves out what the API server deletes by itself: keys with a lease, and its records of old servers, of
// addresses and of the groups that it serves.
func (l lab) objects() map[string]string {
	reply, err := l.etcd.Client().Get(l.t.Context(), "/registry/", clientv3.WithPrefix())
	fixtures.Must(l.t, err)
	uids := map[string]string{}
	for _, kv := range reply.Kvs {
		o, err := new(kube.Keyring).Open(kv.Key, kv.Value)
		fixtures.Must(l.t, err)
		record := o.Kind == "IPAddress" || o.Kind == "APIService" || o.Labels["apiserver.kubernetes.io/identity"] != ""
		if kv.Lease == 0 && !o.Terminating() && !record {
			uids[string(kv.Key)] = string(o.UID)
		}
	}
	return uids
}

// deleted lists the objects of the result that are gone or terminating.
func (a aftermath) deleted() []string {
	now := a.objects()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.before)), func(key string) bool {
		uid, live := now[key]
		return live && uid == a.before[key]
	})
}

// deletesExactly holds the controllers, which must have been started, to a list of keys.
func (a aftermath) deletesExactly(want []string) {
	a.t.Helper()
	fixtures.Eventually(a.t, "the deletions that were foretold", func() error {
		deleted := a.deleted()
		if left := slices.DeleteFunc(slices.Clone(want), func(key string) bool { return slices.Contains(deleted, key) }); len(left) > 0 {
			return fmt.Errorf("still there: %s", left)
		}
		return nil
	})
	// The collector has had its look at all that is older than a decoy. Each further one gives a chain of owners a turn.
	const decoy = `{"metadata": {"name": "decoy", "ownerReferences": [{"apiVersion": "v1", "kind": "Secret", "name": "nobody", "uid": "0"}]}}`
	for range 4 {
		answer, status := a.Send(http.MethodPost, "/api/v1/namespaces/default/configmaps", decoy)
		same(a.t, string(answer), status, http.StatusCreated)
		a.awaitGone("/api/v1/namespaces/default/configmaps/decoy")
	}
	same(a.t, "what the cluster deleted", strings.Join(a.deleted(), "\n"), strings.Join(want, "\n"))
}

// foretold lists, in order, the keys that a plan says the cluster will delete because of some of its risks.
func foretold(p repair.Plan, counts func(repair.Risk) bool) (keys []string) {
	for _, r := range p.AtRisk {
		if counts(r) {
			keys = append(keys, r.WillDelete...)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func everyRisk(repair.Risk) bool { return true }

func (l lab) awaitVolume(name, phase, policy string) {
	l.Await("the volume "+name+" to be "+phase, func() bool {
		body, _ := l.Get("/api/v1/persistentvolumes/" + name)
		volume, _ := kube.ParseFields(body)
		return volume.Text("status", "phase") == phase && volume.Text("spec", "persistentVolumeReclaimPolicy") == policy
	})
}

// own gives the object at a path of the API some owners, each named by its path.
func (l lab) own(object string, owners ...string) {
	var refs []string
	for _, owner := range owners {
		body, _ := l.Get(owner)
		f, err := kube.ParseFields(body)
		fixtures.Must(l.t, err)
		refs = append(refs, fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "name": %q, "uid": %q}`,
			f.Text("apiVersion"), f.Text("kind"), f.Text("metadata", "name"), f.Text("metadata", "uid")))
	}
	if strings.Contains(object, "/configmaps/") {
		l.Send(http.MethodPost, path.Dir(object), fmt.Sprintf(`{"metadata": {"name": %q}}`, path.Base(object)))
	}
	answer, status := l.Send(http.MethodPatch, object, `{"metadata": {"ownerReferences": [`+strings.Join(refs, ", ")+`]}}`)
	same(l.t, string(answer), status, http.StatusOK)
}

// liveAndLose has a real control plane write to a member, and then takes some of its keys and its WAL away.
func liveAndLose(t *testing.T) *fixtures.Cluster {
	const (
		shop, widgets = "/api/v1/namespaces/shop/", "/apis/shop.example.com/v1/widgets/"
		lost          = shop + "secrets/lost"
		database      = "/apis/db.example.com/v1/namespaces/shop/databases/lost"
	)
	c := fixtures.NewCluster(t, fixtures.V36, 1, 0).Start()
	l := lab{ControlPlane: fixtures.StartAPIServer(t, c.Members[0].ClientURL), t: t, etcd: c}
	l.Shell(".", "kubectl apply -f testdata/definitions.yaml", "")
	l.Await("the custom resources", func() bool { return l.Has("/apis/db.example.com/v1") && l.Has("/apis/shop.example.com/v1") })
	l.StartControllers()
	l.Shell(".", "kubectl apply -f testdata/at-risk.yaml", "")
	l.own(shop+"configmaps/child", lost)
	l.own(shop+"configmaps/grandchild", shop+"configmaps/child")
	l.own(shop+"configmaps/of-two", lost, shop+"secrets/kept")
	l.own(shop+"configmaps/of-two-lost", lost, database)
	l.own(shop+"configmaps/of-undefined", widgets+"lost")
	l.own(shop+"configmaps/of-undefined-and-lost", widgets+"gear", lost)
	l.own(shop+"persistentvolumeclaims/owned", database)
	l.own("/api/v1/namespaces/lost/configmaps/child", "/api/v1/namespaces/lost/secrets/lost")
	l.own("/api/v1/persistentvolumes/retained", lost) // which the collector cannot look up, for want of a namespace
	l.Await("the pods", func() bool { return l.pods("web") == 2 && l.pods("lost") == 2 })
	l.Await("the endpoints", func() bool {
		slices, _ := l.Get("/apis/discovery.k8s.io/v1/namespaces/shop/endpointslices")
		return l.Has(shop+"endpoints/lost") && strings.Contains(string(slices), "lost-")
	})
	for name, policy := range map[string]string{"deleted": "Delete", "owned": "Delete", "retained": "Retain"} {
		l.awaitVolume(name, "Bound", policy)
	}
	l.Stop()

	for key := range l.objects() {
		at, _ := kube.ParseKey(key)
		generated := slices.ContainsFunc([]string{"pods", "replicasets", "endpoints", "endpointslices"}, at.Is)
		named := strings.HasPrefix(at.Name, "lost") && !generated
		if named || key == widgetsKey || strings.HasPrefix(key, "/registry/replicasets/shop/web-") {
			_, err := c.Client().Delete(t.Context(), key)
			fixtures.Must(t, err)
		}
	}
	c.Stop()
	fixtures.Remove(t, fixtures.Segments(t, c.Members[0].Dir)...)
	return c
}

func TestAllRisksAreWhatKubernetesThenDoes(t *testing.T) {
	t.Parallel()
	c := liveAndLose(t)
	root := rootOf(c)
	in(t, root).ok("repair", "m1").says("DESTROY the data of 2 volumes", "Hold back:")
	p := decode[repair.Plan](in(t, root).ok("repair", "m1", "--accept-data-loss", "--apply", "-o", "json"))
	effects := map[string]repair.Effect{}
	for _, r := range p.AtRisk {
		if key := strings.TrimPrefix(r.Key, "/registry/"); strings.HasPrefix(key, "replicasets/shop/web-") {
			effects["replicasets/shop/web"] = r.Effect
		} else {
			effects[key] = r.Effect
		}
	}
	same(t, "the risks", fmt.Sprint(effects), fmt.Sprint(map[string]repair.Effect{
		"persistentvolumeclaims/shop/lost-deleted":   repair.EffectVolumeDestroyed,
		"db.example.com/databases/shop/lost":         repair.EffectVolumeDestroyed,
		"deployments/shop/lost":                      repair.EffectObjectsDeleted,
		"secrets/shop/lost":                          repair.EffectObjectsDeleted,
		"secrets/lost/lost":                          repair.EffectObjectsDeleted,
		"serviceaccounts/shop/lost":                  repair.EffectObjectsDeleted,
		"services/specs/shop/lost":                   repair.EffectObjectsDeleted,
		"shop.example.com/widgets/lost":              repair.EffectDeletedOnceDefined,
		"namespaces/lost":                            repair.EffectRequestsFail,
		strings.TrimPrefix(widgetsKey, "/registry/"): repair.EffectRequestsFail,
		"configmaps/shop/lost-settings":              repair.EffectPodsCannotStart,
		"persistentvolumeclaims/shop/lost-retained":  repair.EffectDegraded,
		"replicasets/shop/web":                       repair.EffectRemade,
	}))
	fixtures.CopyTo(t, filepath.Join(root, "m1"), filepath.Join(root, "copy"))

	t.Run("left to itself", func(t *testing.T) {
		t.Parallel()
		a := startOn(t, c.Version, filepath.Join(root, "m1"))
		a.StartControllers()
		a.deletesExactly(foretold(p, everyRisk))
		a.awaitVolume("deleted", "Released", "Delete")
		a.awaitVolume("owned", "Released", "Delete")
	})
	t.Run("held back", func(t *testing.T) {
		t.Parallel()
		a := startOn(t, c.Version, filepath.Join(root, "copy"))
		for _, step := range p.HoldBack {
			a.Shell(root, strings.Join(step.Commands, "\n"), "")
		}
		a.StartControllers()
		// No command can stand in for a service account or a Service, so the plan asks for those to be created again.
		a.deletesExactly(foretold(p, func(r repair.Risk) bool {
			return r.Effect == repair.EffectRemade || strings.HasPrefix(r.Key, "/registry/service")
		}))
		a.awaitVolume("deleted", "Released", "Retain")
		a.awaitVolume("owned", "Bound", "Retain")
	})
}
