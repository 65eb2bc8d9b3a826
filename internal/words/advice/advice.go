// Package advice spells out the ways out of an incident as commands.
package advice

import (
	"cmp"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// On makes commands run on a source's host.
func On(name string, commands ...shell.Command) []shell.Command {
	a, _ := remote.Parse(name) // a source that was opened has an address that parses
	return xslices.Map(commands, func(c shell.Command) shell.Command {
		c.Login, c.Port = a.Login, a.Port
		return c
	})
}

// InitialCluster is the value of etcd's --initial-cluster for these members.
func InitialCluster(members []etcd.Member) string {
	var pairs []string
	for _, m := range members {
		for _, u := range m.PeerURLs {
			pairs = append(pairs, m.Label()+"="+u)
		}
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}

// Replace lists the commands that make a member rejoin its cluster empty. cluster is the best-known membership.
func Replace(m *facts.Source, cluster etcd.Membership) (advice string, commands []shell.Command) {
	self, known := m.Self()
	if !known {
		self = etcd.Member{Name: "NAME", PeerURLs: []string{"PEER_URL"}}
		for _, snap := range m.Snaps {
			if old, ok := snap.Membership.Find(m.ID()); ok {
				self = old
			}
		}
	}
	others := slices.DeleteFunc(slices.Clone(cluster.Members), func(other etcd.Member) bool { return other.ID == self.ID })
	var endpoints []string
	for _, other := range others {
		endpoints = append(endpoints, other.ClientURLs...)
	}
	etcdctl := []string{"etcdctl"}
	if len(endpoints) > 0 {
		etcdctl = append(etcdctl, "--endpoints="+strings.Join(endpoints, ","))
	}
	if m.Node != nil && m.Node.TLS.CA != "" {
		etcdctl = append(etcdctl, "--cacert="+m.Node.TLS.CA, "--cert="+m.Node.TLS.Cert, "--key="+m.Node.TLS.Key)
	}
	commands = m.Node.Commands(true)
	if _, still := cluster.Find(self.ID); still || self.ID == 0 {
		id := "MEMBER_ID"
		if self.ID != 0 {
			id = self.ID.String()
		}
		commands = append(commands, shell.Run(append(slices.Clone(etcdctl), "member", "remove", id)...))
	}
	dir := cmp.Or(m.Dir, "DATA_DIR")
	commands = append(commands, shell.Run("mv", path.Join(dir, "member"), path.Join(dir, "member.replaced")))
	if m.WALDir != "" {
		commands = append(commands, shell.Run("mv", m.WALDir, m.WALDir+".replaced"))
	}
	commands = append(commands, shell.Run(append(etcdctl, "member", "add", self.Label(), "--peer-urls="+strings.Join(self.PeerURLs, ","))...))
	advice = "While the other members have a quorum, replace this one; it copies its data from them. Then start its etcd with --initial-cluster-state=existing --initial-cluster=" +
		InitialCluster(append(others, self)) + "."
	return advice, On(m.Name, commands...)
}

// Places names a data dir for each member: the source that holds it, or else the same path on the host of its peer URL.
// whole is false if some member's cannot be told.
func Places(given []*facts.Source, cluster etcd.Membership) (places []string, whole bool) {
	whole = len(cluster.Members) > 0
	dirs := slices.DeleteFunc(slices.Clone(given), func(m *facts.Source) bool { return m.Dir == "" })
	for _, m := range dirs {
		if self, ok := m.Self(); ok {
			if _, still := cluster.Find(self.ID); still {
				places = append(places, m.Name)
			}
		}
	}
	for _, member := range cluster.Members {
		if slices.ContainsFunc(dirs, func(m *facts.Source) bool { self, _ := m.Self(); return self.ID == member.ID }) {
			continue
		}
		machine := peerHost(member)
		if machine == "" || len(dirs) == 0 {
			whole = false
			continue
		}
		places = append(places, remote.Address{Login: machine}.On(remote.Absolute(dirs[0].Dir)))
	}
	return places, whole
}

// peerHost is the host of a member's peer URL, or "" if that is this machine's loopback.
func peerHost(m etcd.Member) string {
	if len(m.PeerURLs) == 0 {
		return ""
	}
	u, err := url.Parse(m.PeerURLs[0])
	if err != nil || u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback() {
		return ""
	}
	return u.Hostname()
}

// Restore lists the commands that build a new cluster from the given members. lossy leaves out --apply, so that the
// operator reads the plan first.
func Restore(given []*facts.Source, cluster etcd.Membership, lossy bool) (advice string, commands []shell.Command) {
	names := xslices.Map(given, func(m *facts.Source) string { return m.Name })
	const snapshot = "/home/core/assets/backup/snapshot_rescued.db"
	if node := given[0].Node; node.OwnRestore(snapshot) != nil {
		file := "rescued.db"
		if node.Distro == distro.OpenShift {
			file = snapshot
		}
		return string(node.Distro) + " manages etcd's membership itself. Export the best state, and restore it with its own tool.",
			append([]shell.Command{shell.Rescue(slices.Concat([]string{"export"}, names, []string{"--to", file})...)}, node.OwnRestore(file)...)
	}
	places, whole := Places(given, cluster)
	args := append([]string{"restore"}, places...)
	advice = "Restore builds a new cluster on every member from the best of their data."
	if !whole {
		args = []string{"restore", cmp.Or(append(places, "NEW_DATA_DIR")...)}
		for _, name := range names {
			args = append(args, "--from", name)
		}
		self, ok := given[0].Self()
		if !ok {
			self = etcd.Member{Name: "NAME", PeerURLs: []string{"PEER_URL"}}
		}
		args = append(args, "--initial-cluster", InitialCluster([]etcd.Member{self}))
		advice, lossy = "Restore makes a cluster of one from what is here, to which you add members afterwards. Use it only when the other members' data dirs are lost or out of reach.", true
	}
	if given[0].WALDir != "" && given[0].Node == nil {
		args = append(args, "--wal-dir", given[0].WALDir)
	}
	if !lossy {
		args = append(args, "--apply")
	}
	return advice, []shell.Command{shell.Rescue(args...)}
}

// ClearNoSpace lists the commands that clear NOSPACE on a running cluster.
func ClearNoSpace(revision string) []shell.Command {
	return []shell.Command{
		shell.Run("etcdctl", "compact", "--physical", revision),
		shell.Run("etcdctl", "defrag", "--cluster"),
		shell.Run("etcdctl", "alarm", "disarm"),
	}
}
