package scenarios

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// Every db here is sound. Clients have written what the log has no trace of, and it looks like something that the log has.

// padded is long enough for one changed byte to look like rot.
func padded(value string) string { return strings.Repeat("x", 80) + value }

// attempt sends a compare-and-swap, which may fail.
func attempt(t *testing.T, c *fixtures.Cluster, key string, mod int64, value string) *clientv3.TxnResponse {
	reply, err := c.Client().Txn(t.Context()).If(clientv3.Compare(clientv3.ModRevision(key), "=", mod)).Then(clientv3.OpPut(key, value)).Commit()
	fixtures.Must(t, err)
	return reply
}

// settle compacts all history, and writes until raft has a snapshot past it.
func settle(t *testing.T, c *fixtures.Cluster) {
	beat(c, 8)
	_, err := c.Client().Compact(t.Context(), c.Members[0].Status().Header.Revision, clientv3.WithCompactPhysical())
	fixtures.Must(t, err)
	beat(c, 30)
}

// idle sends entries that make no revision, though the log does not show that. They leave room for a later revision to
// be taken for an earlier entry's.
func idle(t *testing.T, c *fixtures.Cluster, entries int) {
	for range entries {
		_, err := c.Client().Delete(t.Context(), fmt.Sprint("/absent/", c.Members[0].Status().RaftIndex))
		fixtures.Must(t, err)
	}
}

func destroyEntries(t *testing.T, dir string, first, last uint64) {
	segment := fixtures.LastSegment(t, dir)
	for _, f := range fixtures.Frames(t, segment) {
		if first <= f.Index && f.Index <= last {
			fixtures.Overwrite(t, segment, f.Offset, bytes.Repeat([]byte{0xa5}, int(f.End-f.Offset)))
		}
	}
}

func TestAWriteInAGapRepeatsOneBeforeIt(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 156, "--snapshot-count=20").Start()
	txn := func(pairs ...string) {
		var puts []clientv3.Op
		for i := 0; i < len(pairs); i += 2 {
			puts = append(puts, clientv3.OpPut(pairs[i], pairs[i+1]))
		}
		_, err := c.Client().Txn(t.Context()).Then(puts...).Commit()
		fixtures.Must(t, err)
	}
	// Each gap is its first and last entry.
	gaps := map[string][2]uint64{}
	episode := func(name string, logged, lost func()) {
		txn("/before/"+name, "a tie")
		logged()
		first := c.Members[0].Status().RaftIndex + 1
		lost()
		gaps[name] = [2]uint64{first, c.Members[0].Status().RaftIndex}
		idle(t, c, 12)
		txn("/after/"+name, "a tie")
	}
	c.Swap("/slots/1", padded("taken long ago"))
	c.CutSegment()
	for i := range 70 {
		txn(fmt.Sprint("/filler/", i), "a tie")
	}
	episode("a transaction", func() { idle(t, c, 1); txn("/a/state", "open", "/a/balance", "100") },
		func() { txn("/a/state", "open", "/a/balance", "250") })
	episode("a transaction with another key", func() { idle(t, c, 1); txn("/b/state", "open", "/b/alice", "pending") },
		func() { txn("/b/state", "open", "/b/bobby", "pending") })
	episode("two puts", func() { idle(t, c, 3); txn("/c/state", "open"); txn("/c/note", padded("the first")) },
		func() { txn("/c/state", "open"); txn("/c/note", padded("a second.")) })
	batch := func(value string) {
		txn("/d/changes", value)
		for i := range 20 {
			txn(fmt.Sprint("/d/", i), "stays")
		}
	}
	episode("a batch", func() { idle(t, c, 25); batch("old") }, func() { batch("new") })
	episode("a create that is tried on the next key", func() { attempt(t, c, "/slots/1", 0, padded("mine")) },
		func() { attempt(t, c, "/slots/2", 0, padded("mine")) })
	episode("a swap that a later tie shows to be older", func() { idle(t, c, 6); c.Swap("/f/count", padded("1")); c.Swap("/f/next", "a tie") },
		func() { c.Swap("/f/count", padded("2")); idle(t, c, 10) })
	// These two cannot be told from rot.
	doubted := map[string]string{"a batch": "/d/changes", "two puts, one byte apart": "/e/count"}
	episode("two puts, one byte apart", func() { idle(t, c, 3); txn("/e/state", "open"); txn("/e/count", padded("1")) },
		func() { txn("/e/state", "open"); txn("/e/count", padded("2")) })
	settle(t, c)
	want := c.Members[0].Served()
	c.Stop()
	purgeLogs(t, c.Members...)

	for name, gap := range gaps {
		t.Run(name, func(t *testing.T) {
			dir := fixtures.Copy(t, c.Members[0].Dir)
			destroyEntries(t, dir, gap[0], gap[1])
			tool, args := in(t, filepath.Dir(dir)), []string{"repair", "m1", "--apply"}
			if key := doubted[name]; key != "" {
				tool.refuses(args...).says(key, "--trust m1 keeps the db's own")
				tool.ok(append(args, "--trust", "m1")...).says("Data lost: none", "is right in 1 row")
			} else {
				tool.ok(args...).says("Data lost: none")
			}
			fixtures.Judge(t, c.Version, dir, want)
		})
	}
}

func TestSwapsThatAuthRefusedAreSentAgainInAGap(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 160, "--snapshot-count=20").Start()
	a, b := attempt(t, c, "/a", 0, "old").Header.Revision, attempt(t, c, "/b", 0, "old").Header.Revision
	c.CutSegment()
	c.EnableAuth()
	beat(c, 10)
	app, err := c.Members[0].Dial("app", "app")
	fixtures.Must(t, err)
	defer app.Close()
	refused := func(key string, mod int64, value string) {
		_, err := app.Txn(t.Context()).If(clientv3.Compare(clientv3.ModRevision(key), "=", mod)).Then(clientv3.OpPut(key, value)).Commit()
		same(t, "the swap's error", fmt.Sprint(err), "etcdserver: permission denied")
	}
	refused("/a", a, "never")
	refused("/b", b, "again")
	first := c.Members[0].Status().RaftIndex + 1
	attempt(t, c, "/a", a, "acked")
	attempt(t, c, "/b", b, "again")
	last := c.Members[0].Status().RaftIndex
	beat(c, 30)
	want := c.Members[0].Served()
	c.Stop()
	purgeLogs(t, c.Members...)
	destroyEntries(t, c.Members[0].Dir, first, last)

	tool := in(t, rootOf(c))
	tool.refuses("repair", "m1", "--apply").says("may instead have failed", "/a")
	tool.ok("repair", "m1", "--apply", "--trust", "m1")
	c.Judge(want)
}

func TestTheLoserOfARaceBeginsTheLog(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 157, "--snapshot-count=20").Start()
	phase, job := attempt(t, c, "/phase", 0, "idle").Header.Revision, attempt(t, c, "/job", 0, "new").Header.Revision
	claim := func(worker string, wins bool) {
		same(t, "the swap of the phase", attempt(t, c, "/phase", phase, "busy").Succeeded, wins)
		same(t, "the swap of the job", attempt(t, c, "/job", job, padded(worker)).Succeeded, wins)
	}
	claim("worker 1", true)
	c.CutSegment()
	claim("worker 2", false)
	c.Swap("/next", "a tie")
	settle(t, c)
	want := c.Members[0].Served()
	c.Stop()
	purgeLogs(t, c.Members...)

	tool := in(t, rootOf(c))
	tool.expect(exitFound, "diagnose", "m1", "--deep").says("a value may have rotted", "/job", "which is no proof")
	tool.refuses("repair", "m1", "--apply")
	tool.diagnose("", "m1", "m2", "m3", "--deep")
	exportIs(t, rootOf(c), c.Version, want, "m1", "m2", "m3")
}

func TestACloneThatRanLongerYieldsToTheTrustedMember(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 158, "--snapshot-count=20").Start()
	c.CutSegment()
	beat(c, 30)
	c.Stop()
	purgeLogs(t, c.Members...)
	clone := copyOfCluster(t, c).Start()
	attempt(t, clone, "/owner", 0, "test")
	putKeys(t, clone.Members[0], "/cloned/", 5)
	backup := clone.Backup()
	clone.Stop()
	attempt(t, c.Start(), "/owner", 0, "prod")
	want := c.Members[0].Served()
	c.Stop()

	tool := in(t, rootOf(c))
	tool.refuses("export", "m1", backup, "--to", "clone.db").says("does not match the log", "/owner")
	tool.ok("export", "m1", backup, "--to", "clone.db", "--accept-data-loss").says(backup + ", since it has come furthest, though it holds wrong data")
	exportIs(t, rootOf(c), c.Version, want, "m1", backup, "--trust", "m1", "--accept-data-loss")
}
