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
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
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
	on := func(name distro.Name) func(*facts.Source) {
		return func(m *facts.Source) { m.Node = &distro.Node{Distro: name} }
	}
	const restoreAll = "etcd-rescue restore /data ssh://cp2/data ssh://cp3/data"
	asked := func(m *facts.Source) {
		door := health.Door{URL: "https://127.0.0.1:2379", ServerName: "cp1", TLS: distro.TLS{CA: "/ca", Cert: "/crt", Key: "/key"}}
		m.Name, m.Live = "ssh://cp1/data", &health.Status{Door: door, Etcdctl: "/proc/7/root/bin/etcdctl", Revision: 7}
	}
	etcdctl := func(endpoints, rest string) string {
		return "ssh cp1 '/proc/7/root/bin/etcdctl --endpoints=" + endpoints + " --cacert=/ca --cert=/crt --key=/key " + rest + "'"
	}
	usage := func(prefixes ...string) (space []facts.Usage) {
		for i, prefix := range prefixes {
			space = append(space, facts.Usage{Prefix: prefix, Live: int64(100 - i)})
		}
		return space
	}
	for _, c := range []struct {
		name string
		way  advice.WayOut
		says string
		want []string
	}{
		{name: "nothing to do"},
		{
			name: "a repair that loses nothing is applied",
			way:  advice.Repair{Source: "ssh://cp1/data", With: []string{"a.db", "b.db"}, ManageServices: true},
			want: []string{"etcd-rescue repair ssh://cp1/data --with a.db --with b.db --manage-services --apply"},
		},
		{
			name: "a repair with a loss only prints its plan",
			way:  advice.Repair{Source: "/data", Flags: []string{"--wal-dir", "/wal"}, Review: advice.ReviewLoss},
			says: "--accept-data-loss", want: []string{"etcd-rescue repair /data --wal-dir /wal"},
		},
		{
			name: "a new cluster finds the other members by their peer URLs, and is not applied to them unread",
			way:  advice.NewCluster{Sources: only(member(hosts)), Cluster: hosts, Apply: true},
			says: "every member", want: []string{restoreAll},
		},
		{
			name: "a backup is a source beside every place",
			way:  advice.NewCluster{Sources: only(member(hosts)), Cluster: hosts, From: "b.db"},
			says: "every member", want: []string{restoreAll + " --from /data --from b.db --from ssh://cp2/data --from ssh://cp3/data"},
		},
		{
			name: "peers on loopback have no host, so the cluster has one member",
			way:  advice.NewCluster{Sources: only(member(loopback)), Cluster: loopback, Apply: true},
			says: "replace PLACE --peer /data", want: []string{"etcd-rescue restore /data --initial-cluster m1=https://127.0.0.1:2380"},
		},
		{
			name: "a removed member is restored alone, and a raft snapshot remembers its name",
			way: advice.NewCluster{
				Sources: only(member(withoutM1, func(m *facts.Source) { m.Snaps = []facts.Snap{{Membership: hosts}} })), Cluster: withoutM1,
			},
			says: "To grow again", want: []string{"etcd-rescue restore m1=/data --initial-cluster m1=https://cp1:2380"},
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
			name: "NOSPACE is disarmed last", says: "keeps its quorum",
			way: advice.Disarm{Serving: only(member(hosts, asked)), Others: hosts.Members[1:], FreeSpace: true},
			want: []string{
				etcdctl("https://cp1:2379", "--command-timeout=30m compact --physical 7"), etcdctl("https://cp1:2379", "--command-timeout=30m defrag"),
				etcdctl("https://cp2:2379,https://cp3:2379", "--command-timeout=30m defrag"), etcdctl("https://cp1:2379", "alarm disarm"),
			},
		},
		{
			name: "a revision is not compacted twice", says: "keeps its quorum",
			way:  advice.Disarm{Serving: only(member(hosts, asked, func(m *facts.Source) { m.DB = &facts.DB{Compacted: 7} })), FreeSpace: true},
			want: []string{etcdctl("https://cp1:2379", "--command-timeout=30m defrag"), etcdctl("https://cp1:2379", "alarm disarm")},
		},
		{
			name: "the largest prefix may be dropped", says: "Only if you can do without",
			way:  advice.MakeRoom{Source: "m1", Space: usage("/a/b/", "/a/c/"), Restore: shell.Rescue("restore", "m1")},
			want: []string{"etcd-rescue restore m1 --drop-prefix /a/b/"},
		},
		{
			name: "but not if others lie under it", says: "raise etcd's --quota-backend-bytes",
			way:  advice.MakeRoom{Source: "m1", Space: usage("/a/", "/a/c/"), Restore: shell.Rescue("restore", "m1")},
			want: []string{"etcd-rescue inspect space m1"},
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
