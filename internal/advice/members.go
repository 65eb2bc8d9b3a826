package advice

import (
	"net"
	"net/url"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// unknownMember has placeholders for the operator to fill in.
func unknownMember() etcd.Member { return etcd.Member{Name: "NAME", PeerURLs: []string{"PEER_URL"}} }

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
