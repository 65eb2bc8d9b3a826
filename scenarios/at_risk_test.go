package scenarios

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func TestEveryPlanWithALossNamesWhatIsMissing(t *testing.T) {
	tool, _ := kubernetesIncident(t)
	const deployment = "/registry/deployments/kept/web"
	dir := filepath.Join(tool.dir, "m1")
	c := fixtures.On(t, fixtures.V36, []string{dir}).Start()
	_, err := c.Client().Delete(t.Context(), deployment)
	fixtures.Must(t, err)
	c.Stop()
	same(t, "the outlook of a plan with no loss", decode[repair.Plan](tool.ok("restore", "m1", "-o", "json")).Outlook, "")

	fixtures.Remove(t, fixtures.Segments(t, dir)...)
	for _, command := range [][]string{
		{"repair", "m1"},
		{"restore", "m1=new", "--from", "m1", "--initial-cluster", "m1=http://127.0.0.1:2380"},
		{"export", "m1", "--to", "out.db", "--accept-data-loss"},
	} {
		p := decode[repair.Plan](tool.ok(slices.Concat(command, []string{recordedKeys, "-o", "json"})...))
		gravest := p.AtRisk[0]
		same(t, "the gravest risk", gravest.Key, deployment)
		same(t, "what refers to it", len(gravest.ReferredToBy), 1)
		same(t, "what goes: its ReplicaSet and three pods", len(gravest.WillDelete), 4)
		same(t, "whether anything is said to be encrypted", slices.ContainsFunc(p.Unchecked, func(u repair.Unchecked) bool {
			return u.Reason == "encrypted"
		}), false)
	}
	tool.ok("repair", "m1").says("Deployment kept/web is missing", "Unchecked:", "secrets (1)", "--encryption-config", "Hold back:")
	tool.refuses("repair", "m1", "--apply").says("the cluster will delete 4 objects")
	done := tool.ok("repair", "m1", "--apply", "--accept-data-loss").stdout
	for _, phrase := range []string{"Stop kube-controller-manager", "Next: start etcd", "kubectl patch", "Only then start", "To go back"} {
		_, rest, found := strings.Cut(strings.Join(strings.Fields(done), " "), phrase)
		if !found {
			t.Fatalf("%q is missing, or comes too early, in what is left: %s", phrase, done)
		}
		done = rest
	}
}
