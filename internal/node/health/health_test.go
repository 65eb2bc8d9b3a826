package health

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

func TestOwnDoorIsOnThisHost(t *testing.T) {
	for listen, want := range map[string]Door{
		"https://127.0.0.1:2379,https://10.0.0.1:2379": {URL: "https://127.0.0.1:2379"},
		"https://0.0.0.0:2379,https://[::1]:2379":      {URL: "https://[::1]:2379"},
		"https://[::]:4001":                            {URL: "https://127.0.0.1:4001", ServerName: "balancer"},
		"http://0.0.0.0:2379":                          {URL: "http://127.0.0.1:2379"},
		"unix:///run/etcd.sock":                        {URL: "unix:///run/etcd.sock"},
		"":                                             {URL: "http://localhost:2379"},
	} {
		flags := distro.Flags{"listen-client-urls": listen, "advertise-client-urls": "https://balancer:2379"}
		if got := ownDoor(flags, distro.TLS{}); got != want {
			t.Errorf("%q: got %+v, want %+v", listen, got, want)
		}
	}
}

func TestCheck(t *testing.T) {
	cluster := service.Cluster{{Name: "m1", ID: 0xa}, {Name: "m2", ID: 0xb}}
	serving := func(revision etcd.Revision, hash *Hash) Status {
		return Status{Quorum: true, Version: etcd.Latest(6), Revision: revision, Hash: hash}
	}
	well := serving(12, &Hash{Value: 77})
	for name, c := range map[string]struct {
		first, second Status
		want          outcome
	}{
		"one is a little behind": {
			well, serving(10, &Hash{Value: 77}),
			outcome{verdict: "the cluster has a leader, and every member has hash 77 at revision 10"},
		},
		"other hashes": {
			well, serving(12, &Hash{Value: 78}),
			outcome{problems: []string{"the members' hashes differ at revision 12"}},
		},
		"equal hashes of other ranges": {
			well, serving(12, &Hash{Value: 77, Compacted: 5}),
			outcome{problems: []string{"the members' hashes differ at revision 12"}},
		},
		"no hash": {
			well, serving(12, nil),
			outcome{problems: []string{"not every member gives its hash at revision 12"}},
		},
		"another data dir": {
			well, Status{Door: Door{URL: "http://b"}, Silence: Stranger},
			outcome{problems: []string{"m2: another member answers at http://b, so that etcd uses another data dir"}},
		},
		"one is down": {
			Status{Member: 0xa}, Status{Door: Door{URL: "http://b"}, Silence: NotListening, Detail: "refused"},
			outcome{problems: []string{"m2: http://b: refused", "m1: it has no leader"}},
		},
		"auth": {
			Status{Quorum: true, NeedsAuth: true}, Status{Quorum: true, NeedsAuth: true},
			outcome{verdict: "every member answers, but auth is on, so their hashes could not be compared"},
		},
	} {
		got, err := check(cluster, func(etcd.Revision) ([]Status, error) { return []Status{c.first, c.second}, nil })
		if err != nil || got.verdict != c.want.verdict || !slices.Equal(got.problems, c.want.problems) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
