package advice

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"

	"github.com/etcdrescue/etcd-rescue/internal/node/service"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// Replacement makes a member rejoin its cluster empty. It needs the other members to have a quorum.
type Replacement struct {
	Member *facts.Source
	// Cluster is the best-known membership.
	Cluster etcd.Membership
	// MustNotStart is set when starting the member as it is could harm the others.
	MustNotStart bool
}

// Spell implements WayOut.
func (r Replacement) Spell() Steps {
	m, self := r.Member, r.self()
	others := slices.DeleteFunc(slices.Clone(r.Cluster.Members), func(other etcd.Member) bool { return other.ID == self.ID })
	etcdctl := func(args ...string) shell.Command { return shell.Run(append(etcdctlFor(m, others), args...)...) }

	commands := service.StopCommands(m.Node)
	if self.ID == 0 {
		commands = append(commands, etcdctl("member", "remove", "MEMBER_ID"))
	} else if _, listed := r.Cluster.Find(self.ID); listed {
		commands = append(commands, etcdctl("member", "remove", self.ID.String()))
	}
	dir := cmp.Or(m.Dir, "DATA_DIR")
	commands = append(commands, shell.Run("mv", path.Join(dir, "member"), path.Join(dir, "member.replaced")))
	if m.WALDir != "" {
		commands = append(commands, shell.Run("mv", m.WALDir, m.WALDir+".replaced"))
	}
	commands = append(commands, etcdctl("member", "add", self.Label(), "--peer-urls="+strings.Join(self.PeerURLs, ",")))

	text := "While the other members have a quorum, replace this one; it copies its data from them. " +
		"Then start its etcd with --initial-cluster-state=existing --initial-cluster=" + cluster.InitialCluster(append(others, self)) + "."
	if r.MustNotStart {
		text = "Do not start it. " + text
	}
	return Do(text, On(m.Name, commands...)...)
}

// self is the member's own entry. Its files may lack the membership, and one that has been removed may still be
// listed in an older raft snapshot.
func (r Replacement) self() etcd.Member {
	if self, known := r.Member.Self(); known {
		return self
	}
	if self, known := r.Cluster.Find(r.Member.ID()); known {
		return self
	}
	for _, snap := range slices.Backward(r.Member.Snaps) {
		if old, ok := snap.Membership.Find(r.Member.ID()); ok {
			return old
		}
	}
	return unknownMember()
}

// etcdctlFor is the start of an etcdctl command that reaches the peers from m's host.
func etcdctlFor(m *facts.Source, peers []etcd.Member) []string {
	var endpoints []string
	for _, peer := range peers {
		endpoints = append(endpoints, peer.ClientURLs...)
	}
	words := []string{"etcdctl"}
	if len(endpoints) > 0 {
		words = append(words, "--endpoints="+strings.Join(endpoints, ","))
	}
	if m.Node != nil && m.Node.TLS.CA != "" {
		words = append(words, "--cacert="+m.Node.TLS.CA, "--cert="+m.Node.TLS.Cert, "--key="+m.Node.TLS.Key)
	}
	return words
}
