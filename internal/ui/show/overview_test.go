package show

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

func TestADBMayBeBehindItsSnapshotWhileTheLeadersIsBesideIt(t *testing.T) {
	o := overview{
		ConsistentIndex: new(etcd.Index(5)),
		SnapshotIndex:   new(etcd.Index(0x10)),
		CommitIndex:     new(etcd.Index(20)),
		LastIndex:       new(etcd.Index(20)),
	}
	for spare, want := range map[string]string{
		"snap/0000000000000010.snap.db": "The db is behind the raft snapshot, but the leader's db is here to replace it.",
		"snap/0000000000000008.snap.db": "The db is behind the raft snapshot, which it must never be.",
	} {
		if got := lineUp(o, &facts.Source{SpareDBs: []facts.DB{{File: spare}}}); got != want {
			t.Errorf("with %s: %s", spare, got)
		}
	}
}
