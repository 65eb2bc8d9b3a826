package scenarios

import (
	"fmt"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

func loseMetaPages(t *testing.T, dir string) {
	t.Helper()
	fixtures.LoseMetaPages(t, fixtures.DB(dir))
}

func loseDB(t *testing.T, dir string) {
	t.Helper()
	fixtures.Remove(t, fixtures.DB(dir))
}

// swapKeys writes n keys by compare-and-swap, as an API server does.
func swapKeys(c *fixtures.Cluster, prefix string, n int, value string) {
	for i := range n {
		c.Swap(fmt.Sprint(prefix, i), fmt.Sprint(value, i))
	}
}

// stopAndTell stops a lone member, and returns the keys and the revision that its clients have seen.
func stopAndTell(c *fixtures.Cluster) (served workload.Keys, revision int64) {
	served, revision = c.Members[0].Served(), c.Members[0].Status().Header.Revision
	c.Stop()
	return served, revision
}

// judgeValues is for a result that is rebuilt key by key. etcd must serve the same values, above the revision that was seen.
func judgeValues(t *testing.T, c *fixtures.Cluster, want workload.Keys, seen int64) {
	t.Helper()
	valuesOf := func(keys workload.Keys) workload.Keys {
		values := workload.Keys{}
		for key, record := range keys {
			values[key] = workload.Record{Sum: record.Sum}
		}
		return values
	}
	served, revision := stopAndTell(c.Start())
	if wrong := valuesOf(want).Diff(valuesOf(served)); len(wrong) > 0 {
		t.Errorf("%d of %d keys are wrong: %q", len(wrong), len(want), wrong)
	}
	if revision <= seen {
		t.Errorf("etcd is at revision %d, and clients have seen %d", revision, seen)
	}
}

// The backup and the log lead to an exact state, and only the db's loose pages show that the member went further.
func TestLoosePagesOutrankABackupAndAShortenedLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
	swapKeys(c, "/key/", 30, "first")
	backup := c.Backup()
	swapKeys(c, "/key/", 30, "second")
	want, seen := stopAndTell(c)

	dir := c.Members[0].Dir
	loseMetaPages(t, dir)
	fixtures.LoseLastEntries(t, dir, 11)

	tool := in(t, rootOf(c))
	tool.refuses("repair", "m1", "--with", backup, "--apply").says("salvaged")
	tool.ok("repair", "m1", "--with", backup, "--apply", "--accept-data-loss")
	judgeValues(t, c, want, seen)
}

// The backups have higher indices than the log, which no longer shows that it began with a restore.
func TestRestoredClusterWithAPurgedLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=20").Start()
	for round := range 5 {
		swapKeys(c, "/busy/", 20, fmt.Sprint("round ", round))
		swapKeys(c, "/quiet/", 20, fmt.Sprint("round ", round))
	}
	restoredFrom := c.Backup()
	swapKeys(c, "/quiet/", 10, "given up by the restore")
	givenUp := c.Backup()
	c.Stop()
	in(t, rootOf(c)).ok("restore", "m1", "--from", restoredFrom, "--apply", "--accept-data-loss")
	in(t, rootOf(c)).ok("cleanup", "m1", "--apply")
	c.Start().CutSegment()
	swapKeys(c, "/busy/", 20, "since the restore")
	swapKeys(c, "/busy/", 20, "and again")
	want, seen := stopAndTell(c)
	purgeLogs(t, c.Members[0])

	for name, damage := range map[string]func(*testing.T, string){"no db": loseDB, "no meta pages": loseMetaPages} {
		t.Run(name, func(t *testing.T) {
			copied := copyOfCluster(t, c)
			damage(t, copied.Members[0].Dir)
			o := in(t, rootOf(copied)).ok("repair", "m1", "--with", restoredFrom, "--apply", "--accept-data-loss")
			same(t, "the backup is called unused", o.says("is taken for the backup that it was restored from").has("is not used"), false)
			judgeValues(t, copied, want, seen)
		})
	}
	t.Run("a later backup of the old history", func(t *testing.T) {
		copied := copyOfCluster(t, c)
		loseMetaPages(t, copied.Members[0].Dir)
		in(t, rootOf(copied)).refuses("repair", "m1", "--with", givenUp, "--apply", "--accept-data-loss").says("another history")
	})
}

// A log of plain puts names no revision, so it has nothing to contradict a stranger with.
func TestAnotherClustersBackupPastTheEndOfTheLogIsRefused(t *testing.T) {
	t.Parallel()
	theirs := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
	putKeys(t, theirs.Members[0], "/theirs/", 200)
	foreign := theirs.Backup()
	theirs.Stop()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 2, "--snapshot-count=20").Start()
	c.CutSegment()
	putKeys(t, c.Members[0], "/ours/", 30)
	c.Stop()
	purgeLogs(t, c.Members[0])

	for _, damage := range []func(*testing.T, string){loseMetaPages, loseDB} {
		damage(t, c.Members[0].Dir)
		tool := in(t, rootOf(c))
		tool.refuses("export", "m1", foreign, "--to", "out.db", "--accept-data-loss").says("histor")
		tool.refuses("restore", "m1", "--from", "m1", "--from", foreign, "--apply", "--accept-data-loss").says("histor")
	}
}

func TestTheRevisionStaysAboveEarlierBumps(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
	dir, tool := c.Members[0].Dir, in(t, rootOf(c))
	c.Stop()
	tool.ok("restore", "m1", "--bump-revision", "9000000000", "--apply")
	putKeys(t, c.Start().Members[0], "/plain/", 5)
	want, seen := stopAndTell(c)
	loseDB(t, dir)
	tool.ok("repair", "m1", "--apply", "--accept-data-loss")
	judgeValues(t, c, want, seen)
}

func TestABackupTurnsUpAfterARemnant(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=20").Start()
	swapKeys(c, "/key/", 60, "first")
	backup := c.Backup()
	c.CutSegment()
	swapKeys(c, "/key/", 25, "second")
	want, seen := stopAndTell(c)
	purgeLogs(t, c.Members[0])
	loseDB(t, c.Members[0].Dir)

	tool := in(t, rootOf(c))
	tool.ok("repair", "m1", "--apply", "--accept-data-loss").says("Next to nothing", "if a backup turns up, undo this repair")
	undo := "etcd-rescue undo " + c.Members[0].Dir
	tool.refuses("repair", "m1", "--with", backup).says("may hold keys that an earlier repair", undo)
	tool.refuses("restore", "m1", "--from", "m1", "--from", backup, "--apply").says(undo)
	tool.ok("undo", "m1", "--apply")
	tool.ok("repair", "m1", "--with", backup, "--apply", "--accept-data-loss")
	judgeValues(t, c, want, seen)
	tool.ok("repair", "m1", "--with", backup).says("needs no repair")
}

// With no .snap file and no entry that adds it, nothing shows the member's peer URL.
func TestExportOfPurgedSegmentsAlone(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=20").Start()
	c.CutSegment()
	putKeys(t, c.Members[0], "/key/", 30)
	want, seen := stopAndTell(c)
	purgeLogs(t, c.Members[0])
	dir, root := c.Members[0].Dir, rootOf(c)
	fixtures.CopyTo(t, filepath.Dir(fixtures.LastSegment(t, dir)), filepath.Join(root, "segments"))
	fixtures.Remove(t, dir)

	in(t, root).ok("export", "segments", "--to", "out.db", "--accept-data-loss")
	etcdutl(t, "snapshot", "restore", filepath.Join(root, "out.db"), "--data-dir", dir)
	judgeValues(t, c, want, seen)
}

func TestLostUsersAndLeasesAreNamed(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=20").Start()
	c.EnableAuth()
	swapKeys(c, "/key/", 25, "first")
	backup := c.Backup()
	_, err := c.Client().UserDelete(t.Context(), "app")
	fixtures.Must(t, err)
	lease, err := c.Client().Grant(t.Context(), 9000)
	fixtures.Must(t, err)
	c.CutSegment()
	swapKeys(c, "/key/", 25, "second")
	_, err = c.Client().Put(t.Context(), "/leased", "", clientv3.WithLease(lease.ID))
	fixtures.Must(t, err)
	c.Stop()
	purgeLogs(t, c.Members[0])
	loseDB(t, c.Members[0].Dir)

	tool := in(t, rootOf(c))
	tool.ok("repair", "m1").says("The result has auth off", "1 lease that no source holds")
	tool.ok("repair", "m1", "--with", backup).says("users or roles were changed")
}
