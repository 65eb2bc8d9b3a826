package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
)

// The db ends at index 497 and revision 410, and the log starts at index 861.
func TestLogAfterAGapComesAfterTheDB(t *testing.T) {
	t.Parallel()
	tool := in(t, fixtures.Incident(t, "stale-db-purged-wal").Dir)
	versions := decode[history.History](tool.ok("history", "m1", "/app/users/0202", "-o", "json")).Versions
	inLog := func(v history.Version) bool { return slices.Contains(v.FoundIn, history.InWAL) }
	inDB := func(v history.Version) bool { return slices.Contains(v.FoundIn, history.InDB) }
	if first := slices.IndexFunc(versions, inLog); first < 1 || slices.ContainsFunc(versions[first:], inDB) {
		t.Errorf("want the db's versions and then the log's: %+v", versions)
	}
	tool.ok("undelete", "m1", "--key", "/app/users/0202", "--to", "live").says("the key exists again")
	r := decode[undelete.Result](tool.run("undelete", "m1", "--prefix", "/app/locks/", "--to", "locks", "-o", "json"))
	if reasons := fmt.Sprint(r.LeftOut); strings.Contains(reasons, "lease has ended") || !strings.Contains(reasons, "whether its lease still exists") {
		t.Errorf("nothing shows which leases have ended: %s", reasons)
	}
}

func TestNarrowedDeletionsAreToldAsTheyAre(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	for prefix, followers := range map[string]string{"": "13 keys", "/registry/pods/" + truth.Namespace.Name: "3 keys", "/registry/configmaps/": "1 key"} {
		r := decode[history.Deletions](tool.ok("deletions", "m1", "--prefix", prefix, "-o", "json"))
		same(t, "the summary under "+prefix, r.Cascades[0].Summary, "Namespace "+truth.Namespace.Name+", with "+followers+" that went with it")
	}
	tool.expect(exitFailed, "undelete", "m1", "--key", "namespace/"+truth.Namespace.Name, "--until", "2", "--to", "none").says("deleted outside the revisions")
}

func TestEditedPlanIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	tool := in(t, t.TempDir())
	for content, cause := range map[string]string{
		`{"format": "1"}`:                      "format cannot be a JSON string",
		`{"format": 1, "data": {"keys": 9.0}}`: ": data.keys cannot be a JSON number 9.0",
		`[]`:                                   "a plan cannot be a JSON array",
		`{"format": 1, "command": "restore ", "data": {}}`: `a plan for "restore ", and only`,
	} {
		fixtures.Must(t, os.WriteFile(filepath.Join(tool.dir, "plan.json"), []byte(content), 0o600))
		if o := tool.run("apply", "plan.json").says(cause); o.exit == exitOK {
			t.Errorf("%s was applied", content)
		}
	}
}
