package scenarios

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

// wayOut is the arguments of the command that a refusal ends with.
func (o outcome) wayOut() []string {
	o.t.Helper()
	_, command, found := strings.Cut(o.stderr, "Next:")
	words, err := shell.Split(command)
	if !found || err != nil {
		o.t.Fatalf("there is no way out in %s", o)
	}
	return words[1:]
}

func TestRepairFromATrustedBackupOfOtherMembersIsRefusedWithAWayOut(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 2} {
		other := fixtures.NewCluster(t, fixtures.V36, size, 2).Start().Write(40)
		backup := other.Backup()
		other.Stop()
		c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start().Write(10)
		c.Stop()
		fixtures.Remove(t, fixtures.DB(c.Members[0].Dir))
		tool := in(t, rootOf(c))
		refusal := tool.refuses("repair", "m1", "--with", backup, "--trust", backup).says("whose members do not include it")
		tool.ok(append(refusal.wayOut(), "--apply", "--accept-data-loss")...)
		got, err := workload.Read(t.Context(), c.Start().Client())
		fixtures.Must(t, err)
		sameKeys(t, got, other.Ledger.Acknowledged())
	}
}

func TestRepairWithNoPeerURLIsRefusedWithAWayOut(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=20").Start()
	c.CutSegment()
	m := c.Members[0]
	putKeys(t, m, "/key/", 30)
	want, seen := stopAndTell(c)
	purgeLogs(t, m)
	fixtures.Remove(t, append(fixtures.Snaps(t, m.Dir), fixtures.DB(m.Dir))...)

	tool := in(t, rootOf(c))
	restore := tool.refuses("repair", "m1").says("no source shows its peer URL", "--initial-cluster NAME=PEER_URL").wayOut()
	restore[len(restore)-1] = c.InitialCluster()
	tool.ok(append(restore, "--apply", "--accept-data-loss")...)
	judgeValues(t, c, want, seen)
}
