package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

// blamed lists the sources of the findings with this ID.
func blamed(r inspect.Report, id string) string {
	var sources []string
	for _, f := range r.Findings {
		if f.ID == id {
			sources = append(sources, f.Source)
		}
	}
	slices.Sort(sources)
	return strings.Join(sources, " ")
}

// restoredUnderItsOldFlags is a stopped cluster that etcdutl has restored, so that it has its old IDs, and that has since
// taken writes. Beside its dirs lies "old", its last member from before: purged, and with the higher index, term and
// revision. Of several members, that one was not restored.
func restoredUnderItsOldFlags(t *testing.T, size int) (c *fixtures.Cluster, served workload.Keys) {
	t.Helper()
	c = fixtures.NewCluster(t, fixtures.V36, size, 142, "--snapshot-count=20").Start().Write(30)
	c.CutSegment()
	backup := c.Backup()
	c.Write(60).Stop()
	moveOn(t, c.Start().Members[0])
	c.Stop()
	last := c.Members[size-1]
	purgeLogs(t, last)
	fixtures.Must(t, os.Rename(last.Dir, filepath.Join(rootOf(c), "old")))

	restored := c.Members[:max(1, size-1)]
	for _, m := range restored {
		fixtures.Remove(t, m.Dir)
		etcdutl(t, "snapshot", "restore", backup, "--name", m.Name, "--data-dir", m.Dir,
			"--initial-cluster", c.InitialCluster(), "--initial-advertise-peer-urls", m.PeerURL)
	}
	startOnly(t, restored...)
	putKeys(t, restored[0], "/since-the-restore/", 25)
	served = restored[0].Served()
	c.Stop()
	return c, served
}

func TestDirFromBeforeARestoreAmongTheSources(t *testing.T) {
	t.Parallel()
	c, want := restoredUnderItsOldFlags(t, 3)
	root := rootOf(c)
	exportIsOrRefuses(t, root, c.Version, want, "old", "m1", "m2")
	exportIs(t, root, c.Version, want, "m1", "m2", "old", "--accept-data-loss")
	same(t, "the dirs of another history", blamed(in(t, root).diagnose("other-history", "m1", "m2", "old"), "other-history"), "old")
}

func TestLoneMemberAndItsFilesFromBeforeARestore(t *testing.T) {
	t.Parallel()
	c, want := restoredUnderItsOldFlags(t, 1)
	root := rootOf(c)
	restored, old := c.Members[0].Dir, filepath.Join(root, "old")

	t.Run("the old dir as a source", func(t *testing.T) {
		exportIsOrRefuses(t, root, c.Version, want, "m1", "old")
		exportIs(t, root, c.Version, want, "old", "m1", "--accept-data-loss")
		same(t, "the dirs of another history", blamed(in(t, root).diagnose("other-history", "m1", "old"), "other-history"), "old")

		copied := copyOfCluster(t, c)
		in(t, rootOf(copied)).ok("restore", "m1", "--from", old, "--from", "m1", "--apply", "--accept-data-loss")
		copied.Judge(want)
	})
	underOldWAL := func(t *testing.T, restored string) tool {
		dir := fixtures.Copy(t, old)
		fixtures.CopyTo(t, fixtures.DB(restored), fixtures.DB(dir))
		return in(t, filepath.Dir(dir))
	}
	t.Run("a db fresh from a restore under the old WAL", func(t *testing.T) {
		fresh := filepath.Join(t.TempDir(), "fresh")
		etcdutl(t, "snapshot", "restore", fixtures.DB(restored), "--skip-hash-check", "--data-dir", fresh)
		tool := underOldWAL(t, fresh)
		tool.expect(exitFound, "diagnose", "old")
		tool.refuses("repair", "old", "--apply", "--accept-data-loss").says("from before that restore")
		tool.refuses("export", "old", "--to", "out.db", "--accept-data-loss").says("from before that restore")
	})
	t.Run("the restored db, still short of the old WAL", func(t *testing.T) {
		tool := underOldWAL(t, restored)
		tool.expect(exitFound, "diagnose", "old")
		tool.refuses("repair", "old", "--apply")
		exportIsOrRefuses(t, tool.dir, c.Version, want, "old")
	})
	t.Run("the restored db, at an index that the old WAL holds", func(t *testing.T) {
		later := copyOfCluster(t, c).Start()
		m := later.Members[0]
		putKeys(t, m, "/much-later/", int(fixtures.ConsistentIndex(t, fixtures.DB(old))-m.Status().RaftIndex)-20)
		want := m.Served()
		later.Stop()
		tool := underOldWAL(t, m.Dir)
		tool.expect(exitFound, "diagnose", "old")
		tool.refuses("repair", "old", "--apply", "--accept-data-loss").says("from before that restore")
		exportIs(t, tool.dir, c.Version, want, "old", "--trust", "old", "--accept-data-loss")
	})
	t.Run("the old db as a .snap.db in the restored dir", func(t *testing.T) {
		dir := fixtures.Copy(t, restored)
		spare := fmt.Sprintf("%016x.snap.db", fixtures.ConsistentIndex(t, fixtures.DB(old)))
		fixtures.CopyTo(t, fixtures.DB(old), filepath.Join(dir, "member", "snap", spare))
		tool := in(t, filepath.Dir(dir))
		exportIsOrRefuses(t, tool.dir, c.Version, want, "m1")
		exportIs(t, tool.dir, c.Version, want, "m1", "--accept-data-loss")
		tool.ok("repair", "m1", "--apply", "--accept-data-loss")
		fixtures.Judge(t, c.Version, dir, want)
	})
}

func TestTwoEmptiedMembersDoNotOutvoteTheOneWithTheData(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 143).Start().Write(100)
	c.Stop()
	emptied := c.Members[1:]
	fixtures.Remove(t, emptied[0].Dir, emptied[1].Dir)
	startOnly(t, emptied...)
	putKeys(t, emptied[0], "/since-the-wipe/", 1)
	c.Stop()

	tool := in(t, rootOf(c))
	report := tool.diagnose("other-history", "m1", "m2", "m3")
	same(t, "the dirs of another history", blamed(report, "other-history"), "m2 m3")
	tool.refuses("export", "m2", "m3", "m1", "--to", "out.db")
	tool.refuses("repair", "m1", "--with", "m2", "--with", "m3", "--apply", "--accept-data-loss")

	advised := strings.Fields(finding(t, report, "other-history").Next[0])[1:]
	tool.refuses(append(advised, "--apply")...).says("--accept-data-loss")
	tool.ok(append(advised, "--apply", "--accept-data-loss")...)
	c.Judge(c.Ledger.Keys)
}

func TestTrustIsCheckedByTheCommandsThatReadThePast(t *testing.T) {
	t.Parallel()
	// Each history writes a key that both have, and deletes one of its own.
	history := func(name string) *fixtures.Cluster {
		c := fixtures.NewCluster(t, fixtures.V36, 1, 144).Start()
		c.Swap("/both", name)
		c.Swap("/deleted/"+name, "a value")
		fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/deleted/"))
		return c
	}
	ours, theirs := history("ours"), history("theirs")
	root := rootOf(ours)
	fixtures.CopyTo(t, theirs.Backup(), filepath.Join(root, "backup.db"))
	ours.Stop()
	theirs.Stop()

	tool := in(t, root)
	for _, command := range []string{
		"history m1 backup.db /both", "deletions m1 backup.db", "undelete m1 backup.db --prefix /deleted/ --to never",
	} {
		tool.refuses(strings.Fields(command)...).says("--trust")
		tool.expect(exitUsage, strings.Fields(command+" --trust bakcup.db")...).says("bakcup.db")
	}
	for trust, want := range map[string]struct{ believed, other string }{
		"backup.db":   {"theirs", "ours"},
		"./backup.db": {"theirs", "ours"},
		"./m1/":       {"ours", "theirs"},
	} {
		same(t, "the value when trusting "+trust,
			tool.ok("history", "m1", "backup.db", "/both", "--rev", "2", "--raw", "--trust", trust).stdout, want.believed)
		for _, command := range [][]string{{"deletions"}, {"undelete", "--prefix", "/deleted/", "--to", t.TempDir()}} {
			o := tool.ok(append(command, "m1", "backup.db", "--trust", trust, "-o", "json")...).says("/deleted/" + want.believed)
			if strings.Contains(o.stdout, "/deleted/"+want.other) {
				t.Errorf("a key of the other history is in %s", o)
			}
		}
	}
}
