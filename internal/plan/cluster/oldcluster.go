package cluster

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// checkToken refuses a token that brings back an old cluster's ID, since its members could then join with their old logs.
func (p *planner) checkToken() error {
	olds := p.olds()
	if p.in.Carried == nil { // a carried snapshot is already of the new cluster
		olds = slices.Concat(p.in.Sources, olds)
	}
	id := p.Cluster.ID
	for _, m := range olds {
		inLog := m.WAL != nil && m.WAL.Cluster == id
		fromMembers := len(m.Membership.Members) > 0 && clusterID(m.Membership) == id
		if inLog || fromMembers {
			return errs.Refusef(errs.OldCluster, "the token %s gives the new cluster the ID %s, which is that of the old one in %s",
				p.Cluster.Token, id, m.Name).
				Because("An old member could then join it and corrupt it. Use another token, or leave the flag out for a random one.",
					"Nothing was changed.")
		}
	}
	return nil
}

// checkOldQuorum makes sure that the members which the restore leaves alone cannot carry on as a second cluster.
func (p *planner) checkOldQuorum() {
	for _, old := range p.olds() {
		outsiders, voters := p.votersWithoutTarget(old)
		if voters == 0 || len(outsiders) < etcd.Quorum(voters) {
			continue
		}
		quorum := plan.OldQuorum{Members: outsiders}
		if p.in.OldMembersStopped {
			p.Notef("%s. Keep them stopped", quorum)
		} else {
			p.Obstacles = append(p.Obstacles, quorum)
		}
		return
	}
}

// votersWithoutTarget names the voters of an old member's cluster that no target holds, and counts all its voters.
func (p *planner) votersWithoutTarget(old *facts.Source) (outsiders []string, voters int) {
	olds := p.olds()
	sameCluster := slices.DeleteFunc(slices.Concat(olds, p.in.Sources), func(m *facts.Source) bool {
		return m.WAL != nil && old.WAL != nil && m.WAL.Cluster != old.WAL.Cluster
	})
	membership := cmp.Or(facts.Latest(sameCluster), old).Membership
	ids := membership.ConfState().Voters
	for _, id := range ids {
		member, _ := membership.Find(id)
		if !slices.ContainsFunc(olds, func(m *facts.Source) bool { return selfOf(m).ID == id }) && !p.hasPod(member) {
			outsiders = append(outsiders, member.Label())
		}
	}
	return outsiders, len(ids)
}
