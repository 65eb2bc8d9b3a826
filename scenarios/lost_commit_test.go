package scenarios

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// Two members have lost acknowledged writes, and serve. etcd leaves its commit index in a buffer until the next write, so
// their files do not yet say that the entry in the place of the stopped member's last write is committed.
func TestAQuorumHasJustWrittenOverAStoppedMembersLastWrite(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 162).Start()
	beat(c, 5)
	c.Stop()
	rolledBack := copyOfCluster(t, c)
	beat(c.Start(), 30)
	c.Members[0].Served() // a read through the quorum, so that it has applied them all
	c.Stop()
	stopped := c.Members[0].Dir
	var lastWrite uint64
	segment := fixtures.LastSegment(t, stopped)
	for _, f := range fixtures.Frames(t, segment) {
		if f.Index != 0 && bytes.Contains(fixtures.ReadAt(t, segment, f.Offset, f.End-f.Offset), []byte("/beat/")) {
			lastWrite = f.Index
		}
	}

	m2, m3 := rolledBack.Members[1], rolledBack.Members[2]
	startOnly(t, m2, m3)
	for n := 0; m2.Status().RaftIndex < lastWrite; n++ {
		_, err := m2.Client().Put(t.Context(), fmt.Sprint("/other/", n), "written since")
		fixtures.Must(t, err)
	}
	tool := in(t, rootOf(rolledBack))
	tool.diagnose("other-history", stopped, "m2", "m3")
}
