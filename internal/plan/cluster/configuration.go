package cluster

import (
	"cmp"
	"net"
	"net/url"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// checkConfiguration says which flags or files must change for a target's etcd to run as this member, and blocks a
// restore that its configuration would defeat.
func (p *planner) checkConfiguration(t Target, member etcd.Member) {
	was := t.configuredMember()
	if flags := p.flagsToChange(t, was, member); flags != nil {
		where := "start its etcd with"
		if t.Node != nil {
			where = "in " + t.Node.Origin + ", set"
		}
		p.Notef("%s: %s %s", t.Name, where, shell.Join(flags...))
	}
	moved := len(was.PeerURLs) > 0 && !SameURLs(was.PeerURLs, member.PeerURLs)
	if moved && strings.HasPrefix(member.PeerURLs[0], "https") {
		p.Notef("%s: its certificates, and the API server's --etcd-servers, must have the new address", t.Name)
	}

	node := t.Node
	if node == nil {
		return
	}
	if node.WALDir != "" && node.WALDir != t.WALDir {
		p.Obstacles = append(p.Obstacles, plan.OldWALDir{Target: t.Name, WALDir: node.WALDir, Origin: node.Origin})
	}
	const snapshot = "rescued.db"
	if own := node.OwnRestore(snapshot); own != nil {
		instead := append([]shell.Command{shell.Rescue("export", p.in.Proof.Best, "--to", snapshot)}, own...)
		p.Obstacles = append(p.Obstacles, plan.ManagedMembership{Target: t.Name, Distro: node.Distro, Instead: instead})
	} else if node.Distro == distro.K3s || node.Distro == distro.RKE2 {
		p.Notef("%s: %s needs the file name in its data dir to say %s, with no newline, and no file named tombstone beside it",
			t.Name, node.Distro, member.Name)
	}
}

// configuredMember is the member that a target's etcd would start as today. Its configuration outranks its files.
func (t Target) configuredMember() etcd.Member {
	was := selfOf(t.Old)
	was.Name = cmp.Or(t.configuredName(), was.Name)
	if t.Node != nil && len(t.Node.PeerURLs) > 0 {
		was.PeerURLs = t.Node.PeerURLs
	}
	return was
}

func (p *planner) flagsToChange(t Target, was, member etcd.Member) (flags []string) {
	if was.Name != member.Name {
		flags = append(flags, "--name="+member.Name)
	}
	if !SameURLs(was.PeerURLs, member.PeerURLs) {
		flags = append(flags,
			"--initial-advertise-peer-urls="+strings.Join(member.PeerURLs, ","),
			"--listen-peer-urls="+strings.Join(xslices.Map(member.PeerURLs, listenURL), ","))
	}
	if flags != nil {
		flags = append(flags, "--initial-cluster="+InitialCluster(p.Cluster.Membership.Members))
	}
	if t.Node == nil && t.Old == nil {
		flags = append(flags, "--data-dir="+t.Dir)
	}
	if t.WALDir != "" && (t.Node == nil || t.Node.WALDir != t.WALDir) {
		flags = append(flags, "--wal-dir="+t.WALDir)
	}
	return flags
}

// listenURL is where etcd must listen to be reached at a URL. It cannot listen on a name.
func listenURL(peer string) string {
	u, err := url.Parse(peer)
	if err != nil || !strings.HasPrefix(u.Scheme, "http") {
		return peer
	}
	if u.Hostname() == "localhost" || net.ParseIP(u.Hostname()) != nil {
		return peer
	}
	return u.Scheme + "://0.0.0.0:" + u.Port()
}
