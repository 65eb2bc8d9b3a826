package advice

import (
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Places names a data dir for each member: the source that holds it, or else the same path on the host of its peer URL.
// whole is false if some member's cannot be told.
func Places(given []*facts.Source, cluster etcd.Membership) (places []string, whole bool) {
	whole = len(cluster.Members) > 0
	dirs := slices.DeleteFunc(slices.Clone(given), func(m *facts.Source) bool { return m.Dir == "" })
	var placed []etcd.ID
	for _, m := range dirs {
		if seat, ok := replace.Seat(m, cluster, etcd.Member{}); ok && !slices.Contains(placed, seat.ID) {
			places, placed = append(places, m.Name), append(placed, seat.ID)
		}
	}
	for _, member := range cluster.Members {
		switch {
		case slices.Contains(placed, member.ID):
		case len(dirs) == 0 || !hasLikelyPlace(member, dirs[0]):
			whole = false
		default:
			places = append(places, LikelyPlace(member, dirs[0]))
		}
	}
	return places, whole
}

// LikelyPlace is where a member's data dir is if its host is laid out as another's. The member must have a PeerHost, or a
// container beside the other's.
func LikelyPlace(member etcd.Member, like *facts.Source) string {
	if pod := like.Node.InPod(); pod != nil {
		name, _, _ := strings.Cut(PeerHost(member), ".")
		if ordinal, err := strconv.Atoi(strings.TrimPrefix(name, pod.Set+"-")); err == nil {
			return pod.Address().Member(ordinal).On("")
		}
	}
	if dir := fellowDir(member.Name, like); dir != "" {
		host, _ := remote.Parse(like.Name) // it has been opened, so it parses
		return host.On(dir)
	}
	return remote.Address{Login: PeerHost(member)}.On(remote.Absolute(like.Dir))
}

func hasLikelyPlace(member etcd.Member, like *facts.Source) bool {
	return PeerHost(member) != "" || fellowDir(member.Name, like) != ""
}

// PeerHost is the host of a member's peer URL, or "" if that is this machine's loopback.
func PeerHost(m etcd.Member) string {
	if len(m.PeerURLs) == 0 {
		return ""
	}
	u, err := url.Parse(m.PeerURLs[0])
	if err != nil || u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback() {
		return ""
	}
	return u.Hostname()
}
