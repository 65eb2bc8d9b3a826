package scenarios

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// m2 and a learner stop when m3 has been added and has no name yet. m1 and m3 are then a quorum without them.
func TestVoterThatStartedAfterTheSourcesStopped(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 2, 145, "--strict-reconfig-check=false").Start().Write(20)
	m1, m2, root := c.Members[0], c.Members[1], rootOf(c)
	learner := c.Join("learner", true)
	m3 := c.Add("m3", filepath.Join(root, "m3"), fixtures.FreeURL(t))
	c.Announce(m3, false)
	c.Write(5).MoveLeader(m1)
	c.CatchUp(m2)
	c.CatchUp(learner)
	learner.Stop()
	m2.Stop()
	m3.Flags = []string{"--initial-cluster-state=existing"}
	startOnly(t, m3)
	putKeys(t, m1, "/without-m2/", 10)
	want := m1.Served()
	c.Kill()

	tool := in(t, root)
	tool.refuses("export", "m2", "--to", "out.db").says("only 1 of 3 voters")
	tool.refuses("export", "m2", "learner", "--to", "out.db").says("only 1 of 3 voters")
	tool.refuses("export", "learner", "--to", "out.db").says("of 3 voters")
	tool.refuses("restore", "m2", "--initial-cluster", "m2="+m2.PeerURL, "--old-members-stopped", "--apply").says("only 1 of 3 voters")
	exportIs(t, root, c.Version, want, "m2", "m3")
}

// The deposed leader's log is longer than the first backup's index, and shorter than the second's.
func TestDeposedLeaderAndALaterBackup(t *testing.T) {
	t.Parallel()
	const uncommitted = 12
	c := fixtures.NewCluster(t, fixtures.V36, 3, 146).Start().Write(20)
	deposed, committed := strandLeader(t, c, uncommitted)
	peers, root := peersOf(c, deposed), rootOf(c)
	startOnly(t, peers...)
	next := putKeys(t, peers[0], "/first/", 1)
	atNext := peers[0].Served()
	revision := putKeys(t, peers[0], "/soon/", 3)
	soon, inSoon := c.Backup(), peers[0].Served()
	putKeys(t, peers[0], "/late/", 2*uncommitted)
	late, inLate := c.Backup(), peers[0].Served()
	c.Kill()

	tool := in(t, root)
	tool.refuses("export", deposed.Name, soon, "--to", "out.db").says("--accept-data-loss")
	exportIs(t, root, c.Version, inSoon, deposed.Name, soon, "--accept-data-loss")
	exportIs(t, root, c.Version, inLate, late, deposed.Name, "--accept-data-loss")

	at := func(revision int64) string { return fmt.Sprint("--at-revision=", revision) }
	tool.expect(exitFailed, "export", deposed.Name, at(committed+1), "--to", "out.db", "--accept-data-loss").
		says("cannot be reached", "past the commit index")
	tool.expect(exitFailed, "export", deposed.Name, soon, at(revision+1), "--to", "out.db", "--accept-data-loss").says("cannot be reached")
	exportIs(t, root, c.Version, atNext, deposed.Name, soon, at(next), "--accept-data-loss")
}
