//go:build all

package scenarios

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/kubelife"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// These tests take minutes, so they have a target of their own: make collector.

// repairAndRun repairs a member, and holds a real control plane on it to the plan.
func repairAndRun(t *testing.T, version, dir string, flags ...string) repair.Plan {
	command := append([]string{"repair", dir, "--accept-data-loss", "--apply", "-o", "json"}, flags...)
	p := decode[repair.Plan](in(t, filepath.Dir(dir)).ok(command...))
	want := foretold(p, everyRisk)
	t.Logf("%d keys, %d losses, %d risks, %d deletions foretold", p.Data.Keys, len(p.Losses), len(p.AtRisk), len(want))
	a := startOn(t, version, dir)
	// These two scale a stale workload up or down, which no plan foretells.
	a.StartControllers("--controllers=*,-deployment,-replicaset")
	a.deletesExactly(want)
	return p
}

func TestCollectorOnEveryFault(t *testing.T) {
	life := kubelife.Recorded(t)
	for _, fault := range kubelife.Faults {
		for name, flags := range map[string][]string{"alone": nil, "with-backup": {"--with", life.Path(kubelife.Backup)}} {
			t.Run(fmt.Sprint(fault, "-", name), func(t *testing.T) {
				t.Parallel()
				repairAndRun(t, life.Version, life.Break(t, t.TempDir(), fault, 0).Dir, flags...)
			})
		}
	}
}

func TestCollectorOfPodsOnALostNode(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 0).Start()
	l := lab{ControlPlane: fixtures.StartAPIServer(t, c.Members[0].ClientURL, "--disable-admission-plugins=ServiceAccount"), t: t, etcd: c}
	for _, node := range []string{"lost", "kept"} {
		l.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %[1]s}}
---
{apiVersion: v1, kind: Pod, metadata: {name: on-%[1]s}, spec: {nodeName: %[1]s, containers: [{name: main, image: web.invalid/web:1}]}}`, node))
		l.own("/api/v1/namespaces/default/configmaps/of-"+node, "/api/v1/namespaces/default/pods/on-"+node)
	}
	l.Stop()
	_, err := c.Client().Delete(t.Context(), "/registry/minions/lost")
	fixtures.Must(t, err)
	c.Stop()
	fixtures.Remove(t, fixtures.Segments(t, c.Members[0].Dir)...)
	p := repairAndRun(t, c.Version, c.Members[0].Dir)
	same(t, "what was foretold", fmt.Sprint(foretold(p, everyRisk)), "[/registry/configmaps/default/of-lost /registry/pods/default/on-lost]")
}
