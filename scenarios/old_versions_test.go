//go:build all

package scenarios

import (
	"os"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestAllHealthyOldVersions(t *testing.T) {
	t.Parallel()
	for _, version := range []string{fixtures.V32, fixtures.V33, fixtures.V34} {
		t.Run(version, func(t *testing.T) { checkHealthy(t, version) })
	}
}

func TestAllDBMissingOnItsOwnEtcd(t *testing.T) { dbMissing.check(t, "") }

func TestAllFreshStaleDBOnOldVersions(t *testing.T) {
	forEachVersion(t, []string{fixtures.V32, fixtures.V33, fixtures.V34}, checkFreshStaleDB)
}

func TestAllFreshAuthOnOldVersions(t *testing.T) {
	forEachVersion(t, []string{fixtures.V34}, checkFreshAuth)
}

func TestAllAlarmsAndExpiryOnOldVersions(t *testing.T) {
	forEachVersion(t, []string{fixtures.V32, fixtures.V33, fixtures.V34}, checkAlarmsAndExpiry)
}

// The repairs that write a new WAL and raft snapshot must satisfy the oldest readers too.
func TestAllNewLogOnOldVersions(t *testing.T) {
	forEachVersion(t, []string{fixtures.V32, fixtures.V33}, func(t *testing.T, version string, seed uint64) {
		c := fixtures.NewCluster(t, version, 1, seed, "--snapshot-count=100").Start().Write(50)
		c.CutSegment()
		c.Write(300).Stop()
		segments := fixtures.Segments(t, c.Members[0].Dir)
		frames := fixtures.Frames(t, segments[1])
		for findings, damage := range map[string]func(dir string){
			"wal-missing":    func(dir string) { fixtures.Remove(t, fixtures.Segments(t, dir)...) },
			"snap-file-lost": func(dir string) { fixtures.Remove(t, append(fixtures.Snaps(t, dir), fixtures.Segments(t, dir)[0])...) },
			"wal-crc": func(dir string) {
				fixtures.FlipBit(t, fixtures.LastSegment(t, dir), frames[len(frames)/2].Offset+20, 0)
			},
			"db-ahead-of-log": func(dir string) {
				fixtures.Must(t, os.Truncate(fixtures.LastSegment(t, dir), frames[len(frames)-150].Offset))
			},
		} {
			dir := fixtures.Copy(t, c.Members[0].Dir)
			damage(dir)
			report := in(t, dir).diagnose(findings, dir, "--etcd-version", version)
			same(t, "starts with "+findings, *report.Members[0].Starts, fixtures.Try(t, version, dir).Starts)
			in(t, dir).ok("repair", dir, "--apply", "--accept-data-loss")
			fixtures.Judge(t, version, dir, c.Ledger.Keys)
		}
	})
}

// etcd 3.2 logs an expiry under no user, which later releases would refuse.
func TestAllALeaseThatExpiredUnderAuthStaysGone(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V32, 1, 1).Start()
	c.EnableAuth()
	lease, err := c.Client().Grant(t.Context(), 2)
	fixtures.Must(t, err)
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/lock", "held", lease.ID))
	c.Members[0].AwaitGone("/lock")
	c.Swap("/after", "v")
	want := c.Members[0].Served()
	c.Stop()
	in(t, rootOf(c)).diagnose("", "m1", "--deep")
	fixtures.Remove(t, fixtures.DB(c.Members[0].Dir))
	in(t, rootOf(c)).ok("repair", "m1", "--apply")
	c.Judge(want)
}
