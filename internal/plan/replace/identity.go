package replace

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Claimed is the name and the URLs that a place's node, or failing that its files, give its member. Any may be empty.
func Claimed(place *facts.Source) etcd.Member {
	own := place.LastSelf()
	if node := place.Node; node != nil {
		own = overlay(own, etcd.Member{Name: node.Name, PeerURLs: node.PeerURLs, ClientURLs: node.ClientURLs})
	}
	return own
}

// overlay returns a member with whatever name and URLs another sets. A value that depends on a variable sets nothing.
func overlay(m, over etcd.Member) etcd.Member {
	usable := func(values ...string) bool {
		joined := strings.Join(values, "")
		return joined != "" && !strings.Contains(joined, "$")
	}
	if usable(over.Name) {
		m.Name = over.Name
	}
	if usable(over.PeerURLs...) {
		m.PeerURLs = over.PeerURLs
	}
	if usable(over.ClientURLs...) {
		m.ClientURLs = over.ClientURLs
	}
	return m
}

// Seat finds the member of a cluster that belongs in a place, by the strongest clue that fits any. asked is the name and
// the URLs that the operator has given, if any. A place that says nothing of its member is known by its own name.
func Seat(place *facts.Source, members etcd.Membership, asked etcd.Member) (etcd.Member, bool) {
	claimed := overlay(Claimed(place), asked)
	address, _ := remote.Parse(place.Name) // one that does not parse names no host
	host := address.Machine()
	anonymous := claimed.Name == "" && claimed.PeerURLs == nil
	for _, fits := range []func(etcd.Member) bool{
		func(m etcd.Member) bool { return m.ID == place.ID() },
		etcd.Member{PeerURLs: claimed.PeerURLs}.Clashes,
		func(m etcd.Member) bool { return m.Name != "" && m.Name == claimed.Name },
		func(m etcd.Member) bool { return anonymous && host != "" && (m.Name == host || m.IsOn(host)) },
		func(m etcd.Member) bool {
			return anonymous && m.IsIn(cmp.Or(place.Dir, address.Path))
		},
	} {
		if at := slices.IndexFunc(members.Members, fits); at >= 0 {
			return members.Members[at], true
		}
	}
	return etcd.Member{}, false
}

// Successor returns the member that has taken the name of the one in a place, at another address.
func Successor(place *facts.Source, members etcd.Membership) (etcd.Member, bool) {
	m, seated := Seat(place, members, etcd.Member{})
	own := Claimed(place)
	return m, seated && place.ID() != 0 && m.ID != place.ID() && own.PeerURLs != nil && !own.Clashes(m)
}
