package scenarios

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/repair"
)

const kineBefore, kineAfter = "before/state.db", "after/state.db"

// vanishing is the recorded incident, in which a Deployment's row has gone between before/ and after/.
type vanishing struct {
	*fixtures.Recorded `json:"-"`
	tool

	Revision int64
	Keys     int `json:"live_keys_before"`
	Vanished []string
	Object   struct {
		Metadata struct{ Name, Namespace, UID string }
	}
}

func newVanishing(t *testing.T) *vanishing {
	v := &vanishing{Recorded: fixtures.Incident(t, "kine-vanished")}
	fixtures.Truth(v.Recorded, v)
	v.tool = in(t, v.Dir)
	return v
}

// sameKeys holds two states to each other. The keys in renewed must have the same value under a later revision.
func sameKeys(t testing.TB, got, want workload.Keys, renewed ...string) {
	t.Helper()
	want = maps.Clone(want)
	for _, key := range renewed {
		if got[key].Sum != want[key].Sum || got[key].Mod <= want[key].Mod {
			t.Fatalf("%s is not back under a new revision: %+v", key, got[key])
		}
		want[key] = got[key]
	}
	same(t, "the keys that differ", strings.Join(want.Diff(got), " "), "")
}

// deleteRows adds a tombstone for each live key that fits a pattern, as kine writes one.
func deleteRows(pattern string) string {
	return `INSERT INTO kine(name, created, deleted, create_revision, prev_revision, lease, old_value)
		SELECT name, 0, 1, COALESCE(create_revision, id), id, 0, value FROM kine WHERE NOT deleted AND id IN (SELECT MAX(id) FROM kine WHERE name LIKE '` + pattern + `' GROUP BY name)`
}

// updateRows appends a byte to the value of each live key that fits a pattern, or creates a deleted one again.
func updateRows(pattern string) string {
	return `INSERT INTO kine(name, created, deleted, create_revision, prev_revision, lease, value, old_value)
		SELECT name, deleted, 0, IIF(deleted, NULL, COALESCE(create_revision, id)), id, lease, CAST(COALESCE(value, '') || '+' AS BLOB), value
		FROM kine WHERE id IN (SELECT MAX(id) FROM kine WHERE name LIKE '` + pattern + `' GROUP BY name)`
}

func createRow(key string) string {
	return "INSERT INTO kine(name, created, deleted, prev_revision, lease, value) VALUES ('" + key + "', 1, 0, 0, 0, CAST('v' AS BLOB))"
}

// compactRows compacts soundly, and leaves the marker on a tombstone's id.
var compactRows = strings.Join([]string{
	createRow("/mark"), deleteRows("/mark"), "UPDATE kine SET prev_revision = (SELECT MAX(id) FROM kine) WHERE name = 'compact_rev_key'",
	"DELETE FROM kine WHERE deleted OR id NOT IN (SELECT MAX(id) FROM kine GROUP BY name)", updateRows("/registry/health"),
}, ";")

func TestKineOlderCopyIsBelievedOnlyWhereSomethingPointsToIt(t *testing.T) {
	t.Parallel()
	v := newVanishing(t)
	const deleted = "/registry/configmaps/shop/c7"
	fixtures.SQL(t, v.Path(kineAfter), deleteRows(deleted), compactRows)
	v.ok("repair", kineAfter, "--with", kineBefore).says("Data lost: none")
	// Without the marker on it, the copy may be from long before the row vanished.
	fixtures.SQL(t, v.Path(kineBefore), "UPDATE kine SET prev_revision = 0 WHERE id = 1")
	p := decode[repair.Plan](v.ok("repair", kineAfter, "--with", kineBefore, "--apply", "--accept-data-loss", "-o", "json"))
	same(t, "the keys that may be out of date", fmt.Sprint(p.Losses[0].Keys), fmt.Sprint(v.Vanished))
	got := fixtures.LiveInSQL(t, v.Path(kineAfter))
	if got[v.Vanished[0]].Mod == 0 || got[deleted].Mod != 0 {
		t.Fatalf("want the owner back, and the deleted key left out: %+v, %+v", got[v.Vanished[0]], got[deleted])
	}
}

func TestKineInUseIsNeverChanged(t *testing.T) {
	t.Parallel()
	v := newVanishing(t)
	db := fixtures.OpenSQL(t, v.Path(kineBefore))
	defer db.Close()
	_, err := db.Exec(updateRows("/registry/health"))
	fixtures.Must(t, err)
	// Reading the files here would drop this process's locks on them, so the tree is not compared.
	v.ok("diagnose", kineBefore).says("INFO db-locked", fmt.Sprint("process ", os.Getpid()))
	v.expect(exitRefused, "repair", kineBefore, "--apply").says("is in use")
}

func TestKineOpenedDuringTheSwapIsRefused(t *testing.T) {
	t.Parallel()
	v := newVanishing(t)
	var opened *os.File
	o := v.pauseAt("1 exchange", func() {
		var err error
		opened, err = os.Open(v.Path(kineBefore))
		fixtures.Must(t, err)
	}, "repair", kineBefore, "--apply")
	defer opened.Close()
	same(t, "the exit code", o.says("kine is using").exit, exitRefused)
	now, err := os.Stat(v.Path(kineBefore))
	fixtures.Must(t, err)
	was, _ := opened.Stat()
	same(t, "the file is the one that kine opened", os.SameFile(now, was), true)
}

func TestKineRepairSurvivesAKillAtEveryOperation(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"in place": nil, "kept elsewhere": {"--keep-originals-in", "kept"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newVanishing(t)
			fixtures.Must(t, os.Mkdir(v.Path("kept"), 0o700))
			original, want := fixtures.Tree(t, v.Dir), fixtures.LiveInSQL(t, v.Path(kineBefore))
			command, undo := append([]string{"repair", kineBefore, "--apply"}, flags...), []string{"undo", kineBefore, "--apply"}
			for n, cut := 1, true; cut; n++ {
				faulty := v.with(fmt.Sprintf("%s=kill %d", faultVariable, n))
				cut = strings.Contains(faulty.run(command...).stderr, faultMark)
				// Whatever is in the database's place must be a fence, or serve every key.
				if info, err := os.Stat(v.Path(kineBefore)); err != nil {
					t.Fatalf("kine would start empty after kill %d", n)
				} else if !info.IsDir() {
					sameKeys(t, fixtures.LiveInSQL(t, v.Path(kineBefore)), want)
				}
				v.ok("get", kineBefore, "/registry/configmaps/shop/c29")
				if n%2 == 0 {
					if again := v.ok(command...); strings.Contains(again.stdout, "start etcd") {
						t.Errorf("after kill %d, the advice is not for kine:\n%s", n, again.stdout)
					}
					sameKeys(t, fixtures.LiveInSQL(t, v.Path(kineBefore)), want)
					cut = strings.Contains(v.with(fmt.Sprintf("%s=kill %d", faultVariable, n/2)).run(undo...).stderr, faultMark) || cut
				}
				v.ok(undo...)
				same(t, fmt.Sprint("the files after undoing kill ", n), fixtures.Tree(t, v.Dir), original)
				cut = cut || n%2 == 1
				if !cut && n < 20 {
					t.Fatalf("only %d operations were seen", n)
				}
			}
		})
	}
}

func TestKineMovesToEtcd(t *testing.T) {
	t.Parallel()
	v := newVanishing(t)
	want := fixtures.LiveInSQL(t, v.Path(kineBefore))
	judge := func(t *testing.T, version, dir string, revision int64) {
		m := fixtures.On(t, version, []string{dir}).Start().Members[0]
		defer m.Stop()
		sameKeys(t, fixtures.AsKine(m.Served()), want)
		event := fixtures.Query[string](t, v.Path(kineBefore), "SELECT name FROM kine WHERE lease = 3660")[0]
		got, err := m.Client().Get(t.Context(), event)
		fixtures.Must(t, err)
		lease, err := m.Client().TimeToLive(t.Context(), clientv3.LeaseID(got.Kvs[0].Lease))
		fixtures.Must(t, err)
		same(t, "the revision and an event's TTL", fmt.Sprint(got.Header.Revision, lease.GrantedTTL), fmt.Sprint(revision, 3660))
		fixtures.Must(t, m.TakesWrite(20*time.Second))
	}
	for _, version := range fixtures.Current {
		t.Run(version, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "m1")
			in(t, v.Dir).ok("restore", "m1="+dir, "--from", kineBefore, "--initial-cluster", "m1="+fixtures.FreeURL(t), "--apply")
			judge(t, version, dir, v.Revision+1e9)
			in(t, v.Dir).diagnose("", dir, "--deep")
		})
	}
	v.ok("export", kineAfter, kineBefore, "--to", "out.db").says("Data lost: none")
	v.diagnose("", "out.db")
	etcdutl(t, "snapshot", "restore", v.Path("out.db"), "--data-dir", v.Path("utl"))
	judge(t, fixtures.V37, v.Path("utl"), v.Revision)
	v.ok("export", kineBefore, "--at-revision", "260", "--to", "260.db").says("at revision 260")
	v.expect(exitFailed, "export", kineBefore, "--at-revision", "100", "--to", "100.db").says("252 to 290")
}
