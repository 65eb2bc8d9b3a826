package scenarios

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// A resemblance is not a proof. In these tests a wrong source looks, in some way, as the right one does.

func beat(c *fixtures.Cluster, n int) {
	for i := range n {
		c.Swap(fmt.Sprint("/beat/", i%4), fmt.Sprint("beat at ", c.Ledger.Revision))
	}
}

func TestAReplayFromAWrongBaseConvictsNoPeer(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 150, "--snapshot-count=20").Start()
	put := func(key, value string) { fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0)) }
	put("/old", "an old value")
	put("/heartbeat", "alive")
	c.CutSegment()
	for range 50 {
		put("/heartbeat", "alive")
	}
	// The index is asked for, and not counted back from the end, since any election adds an entry that is no write.
	tenWritesBack := c.Members[0].Status().RaftIndex
	for range 10 {
		put("/heartbeat", "alive")
	}
	c.Stop()
	purgeLogs(t, c.Members...)

	t.Run("its index is too low, and every write repeats one value", func(t *testing.T) {
		copied := copyOfCluster(t, c)
		db, root := fixtures.DB(copied.Members[0].Dir), rootOf(copied)
		index, at := fixtures.ConsistentIndex(t, db), fmt.Sprint("--at-index=", tenWritesBack)
		past := decode[repair.Plan](in(t, root).ok("export", "m1", "m2", at, "--to", "past.db", "-o", "json"))
		same(t, "the revision ten writes back", int64(past.Data.Revision), c.Ledger.Revision-10)

		fixtures.SetConsistentIndex(t, db, index-7)
		in(t, root).compare(exitFound, "", "m1", "m2")
		in(t, root).compare(exitFound, "m1", "m1", "m2", "m3")
		exportIs(t, root, c.Version, c.Ledger.Keys, "m1", "m2", "m3")
	})
	t.Run("it lacks a key that the log then puts", func(t *testing.T) {
		stale := fixtures.Copy(t, c.Members[0].Dir)
		fixtures.EditDB(t, fixtures.DB(stale), func(tx *bbolt.Tx) error {
			// The old row is given another key, so that no revision is missing.
			key, row := tx.Bucket([]byte("key")).Cursor().First()
			return tx.Bucket([]byte("key")).Put(key, bytes.Replace(row, []byte("/old"), []byte("/odd"), 1))
		})
		c.Start()
		put("/old", "a new value")
		put("/odd", "a new value")
		fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/heartbeat"))
		fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision))
		c.Stop()
		in(t, rootOf(c)).compare(exitFound, stale, stale, "m2", "m3")
		exportIs(t, rootOf(c), c.Version, c.Ledger.Keys, stale, "m2", "m3")
	})
}

func TestValuesThatArePutAgainAfterARestore(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 151).Start()
	configure := func() {
		for i := range 10 {
			fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), fmt.Sprint("/config/", i), fmt.Sprint("v", i), 0))
		}
	}
	beat(c, 40)
	configure()
	before, m, root := c.Backup(), c.Members[0], rootOf(c)
	c.Stop()
	fixtures.Remove(t, m.Dir)
	etcdutl(t, "snapshot", "restore", before, "--name", m.Name, "--data-dir", m.Dir,
		"--initial-cluster", c.InitialCluster(), "--initial-advertise-peer-urls", m.PeerURL)
	idle := c.Start().Backup()
	configure()
	beat(c, 80)
	c.Stop()
	in(t, root).diagnose("", "m1", idle)

	fixtures.Remove(t, fixtures.DB(m.Dir))
	exportIsOrRefuses(t, root, c.Version, c.Ledger.Keys, "m1", idle)
	exportIsOrRefuses(t, root, c.Version, c.Ledger.Keys, "m1", before)

	// Under that backup as its db, every compare-and-swap in the log would fail.
	fixtures.CopyTo(t, withoutChecksum(t, before), fixtures.DB(m.Dir))
	in(t, root).expect(exitFound, "diagnose", "m1", "--deep")
	exportIsOrRefuses(t, root, c.Version, c.Ledger.Keys, "m1")
}

// The cluster is rolled back to copies of its disks, and a backup of the abandoned branch has the higher index.
func TestABackupFromAnotherBranchIsNotInstalledInOneMember(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 152).Start()
	beat(c, 20)
	c.Stop()
	branch := copyOfCluster(t, c).Start()
	putKeys(t, branch.Members[0], "/abandoned/", 60)
	abandoned := branch.Backup()
	branch.Stop()
	beat(c.Start(), 20)
	c.Stop()
	in(t, rootOf(c)).expect(exitFound, "compare", "m2", abandoned)

	// With its first entries unreadable, the member has no base of its own.
	dir := c.Members[0].Dir
	fixtures.Remove(t, fixtures.DB(dir))
	frames := fixtures.Frames(t, fixtures.LastSegment(t, dir))
	fixtures.FlipBit(t, fixtures.LastSegment(t, dir), frames[4].End-12, 0)
	in(t, rootOf(c)).refuses("repair", dir, "--with", abandoned, "--apply", "--accept-data-loss")
}

func TestAPointInsideARewindAndRotInTheFirstRows(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 153, "--snapshot-count=20").Start()
	c.Swap("/before", "the log")
	c.Stop()
	early := fixtures.Copy(t, c.Members[0].Dir)
	c.Start().CutSegment()
	c.Swap("/first", "the first value "+strings.Repeat("x", 2000))
	beat(c, 30)
	lease, err := c.Client().Grant(t.Context(), 864000)
	fixtures.Must(t, err)
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/leased", "a value", lease.ID))
	beat(c, 5)
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Ledger.Revision-2))
	point := c.Ledger.Revision
	_, err = c.Client().Revoke(t.Context(), lease.ID)
	fixtures.Must(t, err)
	want, backup := c.Members[0].Served(), c.Backup()
	c.Stop()
	purgeLogs(t, c.Members...)
	broken := func(t *testing.T, old, now string) (tool, string) {
		dir := fixtures.Copy(t, c.Members[0].Dir)
		content, err := os.ReadFile(fixtures.DB(dir))
		fixtures.Must(t, err)
		fixtures.Must(t, os.WriteFile(fixtures.DB(dir), bytes.ReplaceAll(content, []byte(old), []byte(now)), 0o600))
		return in(t, filepath.Dir(dir)), dir
	}

	t.Run("a lease that was revoked later keeps its TTL", func(t *testing.T) {
		copied := copyOfCluster(t, c)
		in(t, rootOf(copied)).ok("restore", "m1", "--at-revision", fmt.Sprint(point), "--apply").says("Assumed:", "users are as of revision")
		reply, err := copied.Start().Client().TimeToLive(t.Context(), lease.ID, clientv3.WithAttachedKeys())
		fixtures.Must(t, err)
		same(t, "the TTL and the keys", fmt.Sprint(reply.GrantedTTL, len(reply.Keys)), "864000 1")
	})
	t.Run("zeros in the log's first row are mended", func(t *testing.T) {
		tool, dir := broken(t, "value "+strings.Repeat("x", 512), "value "+strings.Repeat("\x00", 512))
		tool.ok("repair", "m1", "--apply")
		fixtures.Judge(t, c.Version, dir, want)
	})
	t.Run("one changed byte there takes consent, or a second source", func(t *testing.T) {
		tool, dir := broken(t, "the first value", "the first valud")
		tool.refuses("repair", "m1", "--apply").says("may instead have failed", "/first")
		tool.ok("repair", "m1", "--with", backup, "--apply")
		fixtures.Judge(t, c.Version, dir, want)
	})
	t.Run("a log from before a gap does not hide that byte", func(t *testing.T) {
		tool, _ := broken(t, "the first value", "the first valud")
		tool.refuses("repair", "m1", "--with", early, "--apply").says("may instead have failed", "/first")
	})
	t.Run("a backup of the rotten member is not called sound", func(t *testing.T) {
		_, dir := broken(t, "beat at 37", "beat at 3&")
		fixtures.CopyTo(t, fixtures.DB(dir), filepath.Join(rootOf(c), "rotten.db"))
		same(t, "the wrong source", blamed(in(t, rootOf(c)).diagnose("member-divergence", "m1", "rotten.db"), "member-divergence"), "rotten.db")
	})
}

func TestALaggingMemberIsHeldToItsOwnLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 154, "--snapshot-count=20").Start()
	c.Swap("/old", "an old value")
	beat(c, 10)
	c.Stop()
	lagging := fixtures.Copy(t, c.Members[2].Dir)
	c.Start().CutSegment()
	beat(c, 40)
	c.Stop()
	purgeLogs(t, c.Members[0])
	rot(t, lagging, "an old value")
	tool := in(t, rootOf(c))
	tool.compare(exitFound, lagging, lagging, "m1")
	tool.ok("repair", lagging, "--with", "m1", "--apply").says("only lags behind")
	c.Members[2].Dir = lagging
	c.Judge(c.Ledger.Keys)
}

func TestTheRepairThatIsAdvisedAllowsForABackupThatDisagrees(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 161, "--snapshot-count=20").Start()
	c.Swap("/old", "an old value")
	c.CutSegment()
	beat(c, 50)
	backup := c.Backup()
	beat(c, 2)
	c.Stop()
	purgeLogs(t, c.Members...)
	rot(t, c.Members[0].Dir, "an old value")
	fixtures.LoseLastEntries(t, c.Members[0].Dir, 1)

	tool := in(t, rootOf(c))
	tool.expect(exitFound, "diagnose", "m1", backup, "--deep").says("etcd-rescue repair m1 --with " + backup + " --trust SOURCE")
	tool.ok("repair", "m1", "--with", backup, "--trust", backup, "--apply", "--accept-data-loss")
	same(t, "the old value", c.Start().Members[0].Served()["/old"], c.Ledger.Keys["/old"])
}
