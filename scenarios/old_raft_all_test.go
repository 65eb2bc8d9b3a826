//go:build all

package scenarios

import (
	"fmt"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// A member whose raft snapshot has a guessed term rejects every append from its leader.
func TestAllRepairFromAheadNeedsTheTerm(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V34, 3, 147, "--snapshot-count=20").Start().Write(20)
	c.CutSegment()
	c.Write(50).Stop()
	purgeLogs(t, c.Members...)
	tool, sick, peers := in(t, rootOf(c)), c.Members[0], c.Members[1:]
	loseMetaPages(t, sick.Dir)

	// The peers' election begins a term that is nowhere in the sick member's files.
	startOnly(t, peers...)
	moveOn(t, peers[0])
	backup := c.Backup()
	c.Stop()
	tool.refuses("repair", "m1", "--with", backup, "--apply", "--accept-data-loss").says("needs the term", "peer's data dir")
	tool.ok("repair", "m1", "--with", backup, "--with", "m2", "--apply").says("Data lost: none")

	startOnly(t, peers...)
	putKeys(t, peers[0], "/after-the-repair/", 1)
	c.Judge(peers[0].Served())
}

// Entries that a snapshot from the leader has replaced stay in the WAL, below the commit index.
func TestAllUncommittedTailUnderALeadersSnapshot(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V33, 3, 148, "--snapshot-count=20").Start().Write(20)
	deposed, _ := strandLeader(t, c, 3)
	peers, root := peersOf(c, deposed), rootOf(c)
	startOnly(t, peers...)
	next := putKeys(t, peers[0], "/first/", 1)
	atNext := peers[0].Served()
	putKeys(t, peers[0], "/later/", 60)
	c.Stop()

	// After a restart the peers hold no entries from before their last snapshot, so they must send that.
	startOnly(t, peers...)
	c.Start()
	deposed.AwaitLog("finished applying incoming snapshot")
	putKeys(t, deposed, "/rejoined/", 5)
	want := deposed.Served()
	c.Stop()

	in(t, root).diagnose("", "m1", "m2", "m3", "--deep")
	exportIs(t, root, fixtures.V35, want, "m1", "m2", "m3")
	exportIs(t, root, fixtures.V35, atNext, deposed.Name, fmt.Sprint("--at-revision=", next))
}
