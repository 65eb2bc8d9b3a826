package cluster

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/handover"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// checkConfiguration says which flags or files must change for a target's etcd to run as this member, and blocks a
// restore that its configuration would defeat.
func (p *planner) checkConfiguration(t Target, member etcd.Member) {
	was := t.configuredMember()
	switch {
	case t.Node.IsRancher():
		p.noteRancher(t, was, member)
	case t.Scripted && was.Name == "": // nothing shows what the container's settings are, and they follow from the pod's name
	case !t.Node.JoinsByItself():
		p.noteSettings(t, p.settingsToChange(t, was, member))
	case t.Node.Distro == distro.K0s && !SameURLs(was.PeerURLs, member.PeerURLs):
		p.Notef("%s: in k0s's configuration, set spec.storage.etcd.peerAddress to %s", t.Name, member.Host())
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
	// One restore through the distribution serves for all the targets.
	if node.OwnsMembership() && !slices.ContainsFunc(p.Obstacles, isManagedMembership) {
		p.refuseForDistro(t)
	}
}

func isManagedMembership(o plan.Obstacle) bool {
	_, is := o.(plan.ManagedMembership)
	return is
}

// refuseForDistro gives the export of the same state, and its restore by the distribution.
func (p *planner) refuseForDistro(t Target) {
	own := handover.Cluster{Place: t.Name, Node: t.Node}
	if len(p.in.Sources) > 0 {
		own.Version = p.in.Sources[0].Version
	}
	if t.Old != nil {
		own.Self, own.Members = selfOf(t.Old), t.Old.Membership.Members
	}
	sources := xslices.Map(p.in.Sources, func(m *facts.Source) string { return m.Name })
	steps := own.Export(append(sources, p.in.Selection.flags()...)...)
	p.Notes = append(p.Notes, steps.Text)
	instead := []shell.Command{shell.Chain(steps.Commands...)}
	p.Obstacles = append(p.Obstacles, plan.ManagedMembership{Target: t.Name, Distro: t.Node.Distro, Instead: instead})
}

// noteSettings says what to set, as flags, variables or lines of a config file, with a note for each file.
func (p *planner) noteSettings(t Target, settings []distro.Setting) {
	var files []string
	texts := map[string][]string{}
	for _, s := range settings {
		text, file := t.Node.Spell(s)
		if texts[file] == nil {
			files = append(files, file)
		}
		texts[file] = append(texts[file], text)
	}
	for _, file := range files {
		where := "start its etcd with"
		if file != "" {
			where = "in " + file + ", set"
		}
		p.Notef("%s: %s %s", t.Name, where, shell.Join(texts[file]...))
	}
}

// noteRancher speaks of the files that k3s and rke2 read. They write etcd's own config anew at every start.
func (p *planner) noteRancher(t Target, was, member etcd.Member) {
	n := t.Node
	if was.Name != member.Name {
		p.Notef("%s: %s needs the file name in its data dir to say %s, with no newline", t.Name, n.Distro, member.Name)
	}
	if !SameURLs(was.PeerURLs, member.PeerURLs) {
		p.Notef("%s: %s starts only if the peer URL is https://ADDRESS:2380 with the node's own address; in %s, set node-ip: %s",
			t.Name, n.Distro, n.Server.Config, member.Host())
	}
}

// configuredMember is the member that a target's etcd would start as today. Its configuration outranks its files.
func (t Target) configuredMember() etcd.Member {
	was := selfOf(t.Old)
	if t.Old != nil && t.Old.Custody.Volume != nil {
		was = t.Old.LastSelf()
	}
	was.Name = cmp.Or(t.configuredName(), was.Name)
	if t.Node != nil && len(t.Node.PeerURLs) > 0 {
		was.PeerURLs = t.Node.PeerURLs
	}
	return was
}

func (p *planner) settingsToChange(t Target, was, member etcd.Member) (settings []distro.Setting) {
	set := func(flag, value string) { settings = append(settings, distro.Setting{Flag: flag, Value: value}) }
	if was.Name != member.Name {
		set("name", member.Name)
	}
	if !SameURLs(was.PeerURLs, member.PeerURLs) {
		set("initial-advertise-peer-urls", strings.Join(member.PeerURLs, ","))
		set("listen-peer-urls", strings.Join(xslices.Map(member.PeerURLs, ListenURL), ","))
	}
	if settings != nil {
		set("initial-cluster", InitialCluster(p.Cluster.Membership.Members))
	}
	if t.Node == nil && t.Old == nil {
		set("data-dir", t.Dir)
	}
	if t.WALDir != "" && (t.Node == nil || t.Node.WALDir != t.WALDir) {
		set("wal-dir", t.WALDir)
	}
	return settings
}

// ListenURL is where etcd must listen to be reached at a URL. It cannot listen on a name.
func ListenURL(peer string) string {
	u, err := url.Parse(peer)
	if err != nil || !strings.HasPrefix(u.Scheme, "http") {
		return peer
	}
	if u.Hostname() == "localhost" || net.ParseIP(u.Hostname()) != nil {
		return peer
	}
	return u.Scheme + "://0.0.0.0:" + u.Port()
}
