package advice_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// cluster has the members m1 to m3, whose hosts the pattern names.
func cluster(pattern string) (c etcd.Membership) {
	for id := etcd.ID(1); id <= 3; id++ {
		address := "https://" + fmt.Sprintf(pattern, id)
		c.Members = append(c.Members, etcd.Member{
			ID: id, Name: fmt.Sprint("m", id), PeerURLs: []string{address + ":2380"}, ClientURLs: []string{address + ":2379"},
		})
	}
	return c
}

// member is m1's data dir, which is /data on its host.
func member(c etcd.Membership, changes ...func(*facts.Source)) *facts.Source {
	m := &facts.Source{Header: source.Header{Name: "/data", Kind: source.DataDir, Dir: "/data"}, WAL: &facts.WAL{}, Membership: c}
	m.WAL.Member = 1
	for _, change := range changes {
		change(m)
	}
	return m
}

func TestWaysOutAsCommands(t *testing.T) {
	hosts, loopback := cluster("cp%s"), cluster("127.0.0.%s")
	withoutM1 := etcd.Membership{Members: hosts.Members[1:], Removed: []etcd.ID{1}}
	only := func(m *facts.Source) []*facts.Source { return []*facts.Source{m} }
	walDir := func(m *facts.Source) { m.WALDir = "/wal" }
	on := func(name distro.Name) func(*facts.Source) {
		return func(m *facts.Source) { m.Node = &distro.Node{Distro: name} }
	}
	const (
		etcdctl    = "etcdctl --endpoints=https://cp2:2379,https://cp3:2379 "
		restoreAll = "etcd-rescue restore /data ssh://cp2/data ssh://cp3/data"
	)
	stop := []shell.Command{shell.Run("systemctl", "stop", "etcd")}
	for _, c := range []struct {
		name string
		way  advice.WayOut
		says string
		want []string
	}{
		{name: "nothing to do"},
		{
			name: "a repair that loses nothing stops etcd on its own host",
			way:  advice.Repair{Source: "ssh://cp1/data", With: []string{"a.db", "b.db"}, Stop: stop},
			want: []string{"ssh cp1 'systemctl stop etcd'", "etcd-rescue repair ssh://cp1/data --with a.db --with b.db --apply"},
		},
		{
			name: "a repair with a loss only prints its plan",
			way:  advice.Repair{Source: "/data", Flags: []string{"--wal-dir", "/wal"}, Stop: stop, Review: advice.ReviewLoss},
			says: "--accept-data-loss", want: []string{"etcd-rescue repair /data --wal-dir /wal"},
		},
		{
			name: "a replacement moves the WAL folder too",
			way:  advice.Replacement{Member: member(hosts, walDir), Cluster: hosts},
			says: "--initial-cluster=m1=https://cp1:2380,m2=https://cp2:2380,m3=https://cp3:2380",
			want: []string{
				etcdctl + "member remove 1", "mv /data/member /data/member.replaced", "mv /wal /wal.replaced",
				etcdctl + "member add m1 --peer-urls=https://cp1:2380",
			},
		},
		{
			name: "a removed member is not removed again, and a raft snapshot remembers its name",
			way: advice.Replacement{
				Member:  member(withoutM1, func(m *facts.Source) { m.Snaps = []facts.Snap{{Membership: hosts}} }),
				Cluster: withoutM1, MustNotStart: true,
			},
			says: "Do not start it.",
			want: []string{"mv /data/member /data/member.replaced", etcdctl + "member add m1 --peer-urls=https://cp1:2380"},
		},
		{
			name: "a new cluster finds the other members by their peer URLs",
			way:  advice.NewCluster{Sources: only(member(hosts)), Cluster: hosts, ManageServices: true},
			says: "every member", want: []string{restoreAll + " --apply --manage-services"},
		},
		{
			name: "a lossy restore only prints its plan",
			way:  advice.NewCluster{Sources: only(member(hosts, walDir)), Cluster: hosts, Lossy: true},
			says: "every member", want: []string{restoreAll + " --wal-dir /wal"},
		},
		{
			name: "peers on loopback have no host, so the cluster has one member and is never applied unread",
			way:  advice.NewCluster{Sources: only(member(loopback)), Cluster: loopback},
			says: "cluster of one", want: []string{"etcd-rescue restore /data --from /data --initial-cluster m1=https://127.0.0.1:2380"},
		},
		{
			name: "Talos restores by itself, once every member is wiped",
			way:  advice.NewCluster{Sources: only(member(hosts, on(distro.Talos))), Cluster: etcd.Membership{Members: hosts.Members[:2]}},
			says: "its own tool",
			want: []string{
				"etcd-rescue export /data --to rescued.db", "test -s rescued.db", "talosctl version --nodes cp2,cp1",
				"talosctl reset --graceful=false --reboot --system-labels-to-wipe=EPHEMERAL --nodes cp2",
				"talosctl reset --graceful=false --reboot --system-labels-to-wipe=EPHEMERAL --nodes cp1",
				"talosctl bootstrap --recover-from=rescued.db --nodes cp1",
			},
		},
		{
			name: "NOSPACE is disarmed last", way: advice.OnlineCompaction{Revision: "7"}, says: "running cluster",
			want: []string{"etcdctl compact --physical 7", "etcdctl defrag --cluster", "etcdctl alarm disarm"},
		},
		{
			name: "a choice of source", way: advice.ChoiceOfSource{Sources: []string{"a", "b c"}}, says: "--trust",
			want: []string{"etcd-rescue export a 'b c' --to rescued.db --trust SOURCE"},
		},
	} {
		steps := advice.Spell(c.way)
		if got := (shell.Remote{}).FormatAll(steps.Commands); !slices.Equal(got, c.want) {
			t.Errorf("%s:\n got %q\nwant %q", c.name, got, c.want)
		}
		if !strings.Contains(steps.Text, c.says) || c.says == "" && steps.Text != "" {
			t.Errorf("%s: want %q in %q", c.name, c.says, steps.Text)
		}
	}
}
