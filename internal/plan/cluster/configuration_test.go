package cluster

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

func TestANewAddressIsGivenInTheNodesOwnTerms(t *testing.T) {
	old := []string{"http://10.9.9.9:2380"}
	for _, c := range []struct {
		node distro.Node
		want []string
	}{
		{
			distro.Node{Origin: "unit", Flags: distro.Flags{"listen-peer-urls": old[0]}, Variables: []distro.Variable{{Flag: "name", File: "env"}}},
			[]string{
				"/d/m1: in env, set ETCD_INITIAL_ADVERTISE_PEER_URLS=http://10.0.0.1:2380 ETCD_INITIAL_CLUSTER=m1=http://10.0.0.1:2380",
				"/d/m1: in unit, set --listen-peer-urls=http://10.0.0.1:2380",
			},
		},
		{
			distro.Node{Distro: distro.K3s, Origin: "db/etcd/config", Server: distro.Server{Config: "config.yaml"}},
			[]string{"/d/m1: k3s starts only if the peer URL is https://ADDRESS:2380 with the node's own address; in config.yaml, set node-ip: 10.0.0.1"},
		},
	} {
		d, err := decide(t, func(in *Input) {
			c.node.Name, c.node.PeerURLs = "m1", old
			in.Targets, in.InitialCluster = in.Targets[:1], "m1=http://10.0.0.1:2380"
			in.Targets[0].Node = &c.node
		})
		if err != nil || !slices.Equal(d.Notes, c.want) {
			t.Errorf("got %q and %v, want %q", d.Notes, err, c.want)
		}
	}
}

func TestADistributionRestoresOnceAndTheChosenState(t *testing.T) {
	d, err := decide(t, func(in *Input) {
		in.Selection = Selection{AtRevision: 4, DropPrefixes: []string{"/app/"}}
		for i := range in.Targets {
			in.Targets[i].Node = &distro.Node{Distro: distro.Talos}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	next := shell.Remote{}.FormatAll(errs.From((&plan.Plan{Decisions: d.Decisions}).Refusal()).Next)
	if len(next) != 1 || !strings.HasPrefix(next[0], "etcd-rescue export b.db --at-revision 4 --drop-prefix /app/ --to rescued.db &&") {
		t.Fatalf("got %q", next)
	}
}
