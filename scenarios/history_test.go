package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
)

// The db ends at index 497 and revision 410, and the log starts at index 861.
func TestLogAfterAGapComesAfterTheDB(t *testing.T) {
	t.Parallel()
	tool := in(t, fixtures.Incident(t, "stale-db-purged-wal").Dir)
	versions := decode[inspect.KeyHistory](tool.ok("history", "m1", "/app/users/0202", "-o", "json")).Versions
	inLog := func(v inspect.KeyVersion) bool { return slices.Contains(v.FoundIn, inspect.InWAL) }
	inDB := func(v inspect.KeyVersion) bool { return slices.Contains(v.FoundIn, inspect.InDB) }
	if first := slices.IndexFunc(versions, inLog); first < 1 || slices.ContainsFunc(versions[first:], inDB) {
		t.Errorf("want the db's versions and then the log's: %+v", versions)
	}
	tool.ok("undelete", "m1", "--key", "/app/users/0202", "--to", "live").says("the key exists again")
	r := decode[undelete.Result](tool.run("undelete", "m1", "--prefix", "/app/locks/", "--to", "locks", "-o", "json"))
	reasons := fmt.Sprint(r.LeftOut)
	if strings.Contains(reasons, "lease has ended") || !strings.Contains(reasons, "whether its lease still exists") {
		t.Errorf("nothing shows which leases have ended: %s", reasons)
	}
}

func TestNarrowedDeletionsAreToldAsTheyAre(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	for prefix, followers := range map[string]string{
		"": "13 keys", "/registry/pods/" + truth.Namespace.Name: "3 keys", "/registry/configmaps/": "1 key",
	} {
		r := decode[inspect.DeletionReport](tool.ok("deletions", "m1", "--prefix", prefix, "-o", "json"))
		same(t, "the summary under "+prefix, r.Cascades[0].Summary, "Namespace "+truth.Namespace.Name+", with "+followers+" that went with it")
	}
	tool.expect(exitFailed, "undelete", "m1", "--key", "namespace/"+truth.Namespace.Name, "--until", "2", "--to", "none").
		says("deleted outside the revisions")
}

// Entries 498 to 860 are gone, and with them the state that decides many later ones.
func TestKeysThatMayExistAreNotCalledGone(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "stale-db-purged-wal")
	tool := in(t, incident.Dir)
	wrong, certain := 0, 0
	for _, d := range decode[inspect.DeletionReport](tool.ok("deletions", "m1", "-o", "json")).Deletions {
		_, live := incident.Acknowledged[d.Key]
		switch {
		case d.Recreated != live && !d.Unsettled:
			t.Errorf("%s is said to be known, and is wrong: %+v", d.Key, d)
		case d.Recreated != live:
			wrong++
		case !d.Unsettled:
			certain++
		}
	}
	if wrong != 13 || certain < 120 {
		t.Errorf("%d keys are live though last seen deleted, and %d deletes are known to stand", wrong, certain)
	}
	const key = "/app/users/0047" // deleted in the db, and created again in the gap
	tool.ok("history", "m1", key).says("cannot show whether it was created again")
	tool.ok("deletions", "m1", "--prefix", key).says("1 of 1 key may exist again")
	tool.ok("undelete", "m1", "--key", key, "--to", "back").says("cannot show whether it exists now")
	whole := decode[inspect.DeletionReport](tool.ok("deletions", "m1", "backup.db", "-o", "json"))
	same(t, "doubt, with the backup", slices.ContainsFunc(whole.Deletions, func(d inspect.Deletion) bool { return d.Unsettled }), false)
}
