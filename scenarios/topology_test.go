package scenarios

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// topologyOneToFive grows a lone member to five, each with its WAL apart, from a cluster file.
func topologyOneToFive(t *testing.T, place func(i int, dir string) string, flags ...string) {
	r := fixtures.Incident(t, "stale-db")
	c := fixtures.NewCluster(t, r.Judging(), 5, 0)
	c.Members[0].Dir = r.Path("m1")
	file := []string{"token: grown", "members:"}
	for i, m := range c.Members {
		wal := filepath.Join(t.TempDir(), "wal")
		m.Flags = []string{"--wal-dir=" + wal}
		file = append(file, fmt.Sprintf("- name: %s\n  place: %s\n  wal-dir: %s\n  peer-urls: [%s]", m.Name, place(i, m.Dir), wal, m.PeerURL))
	}
	fixtures.WriteFile(t, r.Path("cluster.yaml"), strings.Join(file, "\n"))
	in(t, r.Dir).ok(slices.Concat([]string{"restore", "--cluster", "cluster.yaml", "--apply"}, flags)...).
		says("Data lost: none", "token grown", "--name=m5", "--listen-peer-urls="+c.Members[4].PeerURL, c.Members[4].Flags[0])
	c.Judge(r.Acknowledged)
	members, err := c.Client().MemberList(t.Context())
	fixtures.Must(t, err)
	same(t, "the number of members", len(members.Members), 5)
}

func TestTopologyOneToFive(t *testing.T) {
	t.Parallel()
	topologyOneToFive(t, func(_ int, dir string) string { return dir })
}
