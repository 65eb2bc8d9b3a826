package health

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

func TestEndpoint(t *testing.T) {
	advertised := []string{"https://cp1:2379"}
	for _, c := range []struct {
		listen     string
		advertised []string
		want       string
	}{
		{"https://127.0.0.1:2379,https://10.0.0.1:2379", advertised, "https://127.0.0.1:2379"},
		{"https://0.0.0.0:2379,https://[::1]:2379", advertised, "https://[::1]:2379"},
		{"https://[::]:2379", advertised, "https://cp1:2379"},
		{"", nil, "http://localhost:2379"},
	} {
		if got := endpoint(&distro.Node{Flags: distro.Flags{"listen-client-urls": c.listen}, ClientURLs: c.advertised}); got != c.want {
			t.Errorf("%q: got %s, want %s", c.listen, got, c.want)
		}
	}
}

func TestCheck(t *testing.T) {
	cluster := service.Cluster{{Name: "m1", ID: 0xa}, {Name: "m2", ID: 0xb}}
	well := status{Member: 0xa, Leader: 0xa, Revision: 12, Hash: 77}
	for name, c := range map[string]struct {
		first, second status
		want          outcome
	}{
		"one is a little behind": {
			well, status{Member: 0xb, Leader: 0xa, Revision: 10, Hash: 77},
			outcome{verdict: "the cluster has a leader, and every member has hash 77 at revision 10"},
		},
		"other hashes": {
			well, status{Member: 0xb, Leader: 0xa, Revision: 12, Hash: 78},
			outcome{problems: []string{"the members' hashes differ at revision 12"}},
		},
		"equal hashes of other ranges": {
			well, status{Member: 0xb, Leader: 0xa, Revision: 12, Hash: 77, Compacted: 5},
			outcome{problems: []string{"the members' hashes differ at revision 12"}},
		},
		"another data dir": {
			well, status{Member: 0xc, Leader: 0xc, Revision: 12, Hash: 77},
			outcome{problems: []string{"m2 answers as member c, not b, so its etcd uses another data dir"}},
		},
		"one is down": {
			status{Member: 0xa}, status{Problem: "refused"},
			outcome{problems: []string{"m2: refused", "m1 has no leader"}},
		},
		"auth": {
			status{NeedsAuth: true}, status{NeedsAuth: true},
			outcome{verdict: "every member answers, but auth is on, so their hashes could not be compared"},
		},
	} {
		got, err := check(cluster, func(int64) ([]status, error) { return []status{c.first, c.second}, nil })
		if err != nil || got.verdict != c.want.verdict || !slices.Equal(got.problems, c.want.problems) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
