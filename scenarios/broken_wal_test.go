package scenarios

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

const lostWrites = "wal-cut-lost-writes"

// putToys writes keys whose values are long enough to hold a whole sector.
func putToys(t *testing.T, c *fixtures.Cluster, from, to int) {
	for i := from; i < to; i++ {
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), fmt.Sprint("/toys/", i), strings.Repeat(fmt.Sprint(i, ","), 700), 0))
	}
}

// zeroSectorOf blanks a sector inside the entry that wrote a key, and returns where the sector starts.
func zeroSectorOf(t *testing.T, dir, key string) int64 {
	log, _ := fixtures.ReadData(t, fixtures.LastSegment(t, dir))
	sector := int64(bytes.Index(log, []byte(key))/512+1) * 512
	fixtures.Overwrite(t, fixtures.LastSegment(t, dir), sector, make([]byte, 512))
	return sector
}

// stopAndCopyDB returns a copy of a member's db, and starts the member again.
func stopAndCopyDB(t *testing.T, c *fixtures.Cluster, m *fixtures.Member) string {
	m.Stop()
	defer c.Start()
	return fixtures.Copy(t, fixtures.DB(m.Dir))
}

func TestWritesThatEtcdCutFromItsLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 1).Start()
	putToys(t, c, 0, 10)
	earlier := stopAndCopyDB(t, c, c.Members[0])
	putToys(t, c, 10, 30)
	c.Stop()
	// restarted has etcd start on a damaged copy, and cut its log.
	restarted := func(t *testing.T, damage func(dir string)) *fixtures.Cluster {
		dir := fixtures.Copy(t, c.Members[0].Dir)
		damage(dir)
		again := fixtures.On(t, c.Version, []string{dir})
		again.Members[0].Launch()
		again.Members[0].AwaitLog("became leader")
		return again
	}
	cutWithEarlierDB := func(dir string) {
		fixtures.CopyTo(t, earlier, fixtures.DB(dir))
		zeroSectorOf(t, dir, "/toys/15")
	}

	t.Run("are named, and their file is not debris", func(t *testing.T) {
		again := restarted(t, cutWithEarlierDB).Start()
		same(t, "keys served", len(again.Members[0].Served()), 15)
		// A client that sends the last write again does not bring back the others.
		again.Ledger = workload.New(1)
		putToys(t, again, 29, 30)
		again.Stop()
		tool := in(t, rootOf(again))
		same(t, "findings", len(tool.diagnose(lostWrites, "m1").Findings), 1)
		tool.expect(exitFound, "diagnose", "m1").says("dropped 14 writes", "/toys/16", "unreadable even there", "Do not delete", "etcd-rescue repair m1")

		fixtures.Must(t, exec.Command("tar", "-C", tool.dir, "--sparse", "-cf", filepath.Join(tool.dir, "m1.tar"), "m1").Run())
		tool.diagnose(lostWrites, "m1.tar")
		tool.ok("bundle", "m1", "--to", "bundle.tar.gz")
		evidence := fmt.Sprint(finding(t, tool.diagnose(lostWrites, "bundle.tar.gz"), lostWrites).Evidence)
		same(t, "the bundle names a key", strings.Contains(evidence, "toys"), false)
	})

	t.Run("are put back, except over later writes", func(t *testing.T) {
		again := restarted(t, cutWithEarlierDB).Start()
		_, err := again.Client().Put(t.Context(), "/toys/20", "later")
		fixtures.Must(t, err)
		_, err = again.Client().Delete(t.Context(), "/toys/21")
		fixtures.Must(t, err)
		again.Stop()
		tool := in(t, rootOf(again))
		tool.expect(exitRefused, "repair", "m1", "--apply").says("14 writes after it are put back")
		tool.ok("repair", "m1", "--apply", "--accept-data-loss")
		tool.diagnose("", "m1")

		want, served := c.Ledger.Acknowledged(), again.Start().Members[0].Served()
		delete(want, "/toys/15") // its entry was in the damaged block
		delete(want, "/toys/21")
		want["/toys/20"] = workload.Record{Sum: sha256.Sum256([]byte("later"))}
		same(t, "keys served", len(served), len(want))
		for key, record := range want {
			same(t, key, served[key].Sum, record.Sum)
		}
		same(t, "the revision is past the old one", again.Members[0].Status().Header.Revision > c.Ledger.Revision, true)
	})

	t.Run("are not lost if the db had applied them", func(t *testing.T) {
		again := restarted(t, func(dir string) { zeroSectorOf(t, dir, "/toys/22") })
		again.Kill()
		tool := in(t, rootOf(again))
		finding(t, tool.diagnose("db-ahead-of-log", "m1"), "disk-full-debris")
		// Each start adds entries, until the log has passed the db's index and etcd applies them again.
		for applied := fixtures.ConsistentIndex(t, fixtures.DB(c.Members[0].Dir)); lastEntry(t, again) < applied; again.Kill() {
			before := lastEntry(t, again)
			again.Members[0].Launch()
			fixtures.Until(t, "a new entry", func() bool { return lastEntry(t, again) > before })
		}
		again.Judge(c.Ledger.Keys)
		again.Stop()
		report := decode[inspect.Report](tool.run("diagnose", "m1", "-o", "json"))
		same(t, "it reports lost writes", slices.ContainsFunc(report.Findings, func(f inspect.Finding) bool { return f.ID == lostWrites }), false)
	})

	t.Run("do not include a torn tail", func(t *testing.T) {
		again := restarted(t, func(dir string) {
			fixtures.CopyTo(t, earlier, fixtures.DB(dir))
			fixtures.Overwrite(t, fixtures.LastSegment(t, dir), zeroSectorOf(t, dir, "/toys/29"), make([]byte, 8192))
		})
		again.Start().Stop()
		finding(t, in(t, rootOf(again)).diagnose("", "m1"), "disk-full-debris")
	})
}

func lastEntry(t *testing.T, c *fixtures.Cluster) (index uint64) {
	for _, frame := range fixtures.Frames(t, fixtures.LastSegment(t, c.Members[0].Dir)) {
		index = max(index, frame.Index)
	}
	return index
}

func TestWritesThatAFollowerCutComeBackFromTheLeader(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 1).Start()
	m := c.Members[2]
	earlier := stopAndCopyDB(t, c, m)
	putToys(t, c, 0, 20)
	stop := func() {
		m.Served() // a quorum read, so it has caught up
		m.Stop()
		c.Kill()
	}
	stop()
	fixtures.CopyTo(t, earlier, fixtures.DB(m.Dir))
	zeroSectorOf(t, m.Dir, "/toys/10")
	m.Launch()
	fixtures.Until(t, "etcd to start on the cut log", func() bool { return strings.Contains(m.Log(), "became follower") })
	m.Kill()
	tool := in(t, rootOf(c))
	same(t, "severity", finding(t, tool.diagnose(lostWrites, m.Name), lostWrites).Severity, inspect.SeverityWarning)

	c.Judge(c.Ledger.Keys)
	stop()
	finding(t, tool.diagnose("", m.Name), "disk-full-debris")
}
