package repair

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
)

var identityRules = []member.Rule{member.OtherMembers, member.PeerURLUnknown}

// refuseIdentity words the refusals under identityRules. A restore gives the member a new identity.
func refuseIdentity(in member.Input, d member.Decision) error {
	m := in.Member
	restore := shell.Rescue("restore", m.Name)
	if d.Forbidden.Rule == member.PeerURLUnknown {
		for _, name := range facts.Arguments(in.Sources) {
			restore = restore.With("--from", name)
		}
		return errs.Refusef(errs.DamagedSource, "%s cannot be repaired in place: %s", m.Name, d.Forbidden).
			Because("Add a backup with --with, or restore it under etcd's --name and --initial-advertise-peer-urls.", "Nothing was changed.").
			Try(restore.With("--initial-cluster", initialCluster(m)))
	}
	refusal := errs.Refusef(errs.SourcesConflict, "%s cannot be repaired from %s: %s", m.Name, in.Proof.Best, d.Forbidden).
		Because("A repair keeps the member's identity. To put that data here, restore it as a new cluster.", "Nothing was changed.")
	if !m.SingleMember() {
		return refusal.Because("Name every member's data dir as a place of that restore.")
	}
	return refusal.Try(restore.With("--from", in.Proof.Best, "--initial-cluster", initialCluster(m)))
}

// initialCluster is a cluster of one, with the name and peer URLs in the member's files, or else in its host's settings,
// or else with placeholders.
func initialCluster(m *facts.Source) string {
	self, _ := m.Self()
	if (self.Name == "" || len(self.PeerURLs) == 0) && m.Node != nil {
		self.Name, self.PeerURLs = m.Node.Name, m.Node.PeerURLs
	}
	if self.Name == "" || len(self.PeerURLs) == 0 {
		return "NAME=PEER_URL"
	}
	return cluster.InitialCluster([]etcd.Member{self})
}
