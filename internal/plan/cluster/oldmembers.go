package cluster

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

const howToGiveMembers = "Give the members with --initial-cluster NAME=PEER_URL,…, or add a data dir of that cluster with --from: " +
	"its raft snapshot and log name them."

// roster is the old cluster's members, and how far they can be believed.
type roster struct {
	members []etcd.Member
	// fromRaft is set when raft's own records say who the members are and who votes. If not, a db's members bucket does.
	fromRaft bool
	// namesWhole is set when the names and peer URLs are up to date, so that a member without a name has never started.
	// 3.5.1 to 3.5.19 store no joiner's name and no new URL in the db.
	namesWhole bool
}

// oldMembers picks the members of the old cluster that the new one is to have: the voters, and any other with a target.
func (p *planner) oldMembers() ([]etcd.Member, error) {
	old := p.rosterInData()
	if own, ok := p.rosterInTargets(old); ok {
		old = own
	}
	if !old.fromRaft {
		old.members = p.withoutZombies(old.members)
	}
	for _, m := range facts.LeftByHook(p.olds(), old.members) {
		p.Notef("%s is a member again: it had been removed, as Bitnami's stop hook does, and its volume is among the places", m.Name)
		old.members = append(old.members, m)
	}
	placed := p.nameByTargets(old.members)
	rolesKnown := old.fromRaft || !p.in.Image.ClusterVersion().AtLeast(5, 0)

	var kept, unclear []etcd.Member
	for _, m := range old.members {
		switch {
		case len(m.PeerURLs) == 0:
			return nil, errs.Usagef("the data does not give the peer URL of member %s", m.Label()).Because(howToGiveMembers)
		case placed[m.ID], m.Name != "" && !m.Learner:
			kept = append(kept, m)
		case m.Learner && rolesKnown:
			p.Notef("%s is left out of the new cluster: it was a learner", m.Label())
		case m.Name == "" && old.namesWhole:
			p.Notef("%s is left out of the new cluster: it never started", m.Label())
		default:
			unclear = append(unclear, m)
		}
	}
	if len(unclear) > 0 {
		return nil, errs.Usagef("the data does not settle the names or roles of the members at %s", peerURLsOf(unclear)).
			Because("etcd 3.5.1 to 3.5.19 store neither the name nor the promotion of a member that joins, so these may be voters.",
				howToGiveMembers)
	}
	if err := p.checkUndisputed(old, kept, placed); err != nil {
		return nil, err
	}
	if !old.fromRaft && len(kept) > len(p.in.Targets) {
		p.Notef("the members come from the db's own list, which can keep former ones. If it is wrong, use --initial-cluster")
	}
	return kept, nil
}

// checkUndisputed refuses members that the files themselves call into question.
func (p *planner) checkUndisputed(old roster, members []etcd.Member, placed map[etcd.ID]bool) error {
	for _, m := range members {
		if twins := twinsOf(m, members); len(twins) > 1 {
			return errs.Usagef("the data lists members that share a name or a peer URL: %s", describeAll(twins)).
				Because("Some may be left from before an earlier restore.", howToGiveMembers)
		}
	}
	if !old.fromRaft {
		suspects := p.suspectedZombies()
		unplaced := slices.DeleteFunc(slices.Clone(members), func(m etcd.Member) bool {
			return placed[m.ID] || !slices.Contains(suspects, m.ID)
		})
		if len(unplaced) > 0 {
			return errs.Usagef("the db lists members that its record of raft's configuration lacks: %s", describeAll(unplaced)).
				Because("They may be left from before --force-new-cluster or an earlier restore.", howToGiveMembers)
		}
	}
	if old.namesWhole {
		return nil
	}
	for _, present := range p.olds() {
		for _, m := range members {
			there, _ := present.Membership.Find(m.ID)
			if len(there.PeerURLs) > 0 && !SameURLs(there.PeerURLs, m.PeerURLs) {
				return errs.Usagef("the data has %s, and %s has %s", describe(m), present.Name, describe(there)).
					Because("etcd 3.5.1 to 3.5.19 store no new peer URL in the db, so either may be the later one.", howToGiveMembers)
			}
		}
	}
	return nil
}

// suspectedZombies lists the members that a source's db has besides those of its confState key.
func (p *planner) suspectedZombies() []etcd.ID {
	var suspects []etcd.ID
	for _, m := range p.in.Sources {
		if m.DB != nil {
			suspects = append(suspects, m.DB.Membership.Beyond(m.DB.ConfState)...)
		}
	}
	return suspects
}

// rosterInData is the members as the sources have them.
func (p *planner) rosterInData() roster {
	members := p.in.Proof.Members
	old := roster{members: slices.Clone(members.Members), namesWhole: p.in.Image.ClusterVersion().Minor != 5}
	for _, m := range p.in.Sources {
		if slices.ContainsFunc(m.Eras, func(era etcd.Era) bool { return era.Membership.ConfState().Equal(members.ConfState()) }) {
			old.fromRaft = true
			old.namesWhole = old.namesWhole || m.KnowsNames()
		}
	}
	return old
}

// rosterInTargets is raft's view in the targets, if that is the better witness of the cluster that is being restored.
func (p *planner) rosterInTargets(data roster) (roster, bool) {
	olds := slices.DeleteFunc(p.olds(), func(m *facts.Source) bool { return len(m.Eras) == 0 })
	witness := facts.Latest(olds)
	if witness == nil || witness.Eras[len(witness.Eras)-1].Last < witness.WAL.End.Index {
		return roster{}, false
	}
	view := witness.Membership
	inView := func(m etcd.Member) bool {
		return slices.ContainsFunc(view.Members, func(other etcd.Member) bool { return other.ID == m.ID || other.Clashes(m) })
	}
	for _, old := range olds {
		if self, ok := old.Self(); ok && !inView(self) {
			return roster{}, false
		}
	}
	sharesID := slices.ContainsFunc(data.members, func(m etcd.Member) bool { _, ok := view.Find(m.ID); return ok })
	sourcesAhead := slices.ContainsFunc(p.in.Sources, func(m *facts.Source) bool {
		return m.WAL != nil && m.WAL.Cluster == witness.WAL.Cluster && m.WAL.End.Compare(witness.WAL.End) > 0
	})
	newer := sharesID && !sourcesAhead && witness.WAL.End.Index >= p.in.Proof.Index
	// A target that is behind, or was restored or wiped since, may complete the db's list but not shorten or outdate it.
	dropsSome := slices.ContainsFunc(data.members, func(m etcd.Member) bool { return !inView(m) && !slices.Contains(view.Removed, m.ID) })
	gone := slices.Concat(p.in.Proof.Members.Removed, p.suspectedZombies())
	revivesSome := slices.ContainsFunc(view.Members, func(m etcd.Member) bool { return slices.Contains(gone, m.ID) })
	addsStrangers := !sharesID && len(view.Members) > len(data.members)
	onlyDBList := !data.fromRaft && len(data.members) > 0
	completes := onlyDBList && !dropsSome && !revivesSome && !addsStrangers
	return roster{members: slices.Clone(view.Members), fromRaft: true, namesWhole: witness.KnowsNames()}, newer || completes
}

// withoutZombies drops from a db's list each member whose twin is the one that a target holds, or differs only in its ID.
func (p *planner) withoutZombies(members []etcd.Member) []etcd.Member {
	held := func(m etcd.Member) bool {
		return slices.ContainsFunc(p.olds(), func(old *facts.Source) bool { return old.ID() == m.ID })
	}
	var kept []etcd.Member
	for _, m := range members {
		if !held(m) && slices.ContainsFunc(twinsOf(m, members), held) {
			continue
		}
		at := slices.IndexFunc(kept, func(twin etcd.Member) bool {
			return SameURLs(twin.PeerURLs, m.PeerURLs) && (twin.Name == m.Name || twin.Name == "" || m.Name == "")
		})
		if at < 0 {
			kept = append(kept, m)
			continue
		}
		kept[at].Name, kept[at].Learner = cmp.Or(kept[at].Name, m.Name), kept[at].Learner && m.Learner
		if slices.Contains(p.suspectedZombies(), kept[at].ID) {
			kept[at].ID = m.ID
		}
	}
	return kept
}

// twinsOf lists the members that have m's name or one of its peer URLs, m included.
func twinsOf(m etcd.Member, members []etcd.Member) []etcd.Member {
	return slices.DeleteFunc(slices.Clone(members), func(other etcd.Member) bool { return other.Label() != m.Label() && !other.Clashes(m) })
}

// nameByTargets finds the members that have a target, and gives each that has no name the one that its target knows it by.
func (p *planner) nameByTargets(members []etcd.Member) (placed map[etcd.ID]bool) {
	placed = map[etcd.ID]bool{}
	var spareNames []string
	for _, target := range p.in.Targets {
		own := target.knownMember()
		at := slices.IndexFunc(members, func(m etcd.Member) bool { return m.Label() == target.Member })
		if at < 0 {
			at = slices.IndexFunc(members, func(m etcd.Member) bool { return m.ID == own.ID })
		}
		if at < 0 {
			at = slices.IndexFunc(members, func(m etcd.Member) bool { return m.Clashes(own) || m.Name == "" && m.IsOn(own.Name) })
		}
		if at >= 0 {
			placed[members[at].ID] = true
			members[at].Name = cmp.Or(members[at].Name, own.Name)
		} else if target.Member != "" {
			spareNames = append(spareNames, target.Member)
		}
	}
	// One name and one member that are left over belong together, if every other member has its target.
	left := slices.IndexFunc(members, func(m etcd.Member) bool { return !placed[m.ID] })
	if len(spareNames) == 1 && len(placed) == len(members)-1 && members[left].Name == "" {
		members[left].Name, placed[members[left].ID] = spareNames[0], true
	}
	return placed
}

func peerURLsOf(members []etcd.Member) string {
	return prose.List(xslices.Map(members, func(m etcd.Member) string { return strings.Join(m.PeerURLs, ",") }), 9)
}

func describe(m etcd.Member) string { return m.Label() + "=" + strings.Join(m.PeerURLs, ",") }

func describeAll(members []etcd.Member) string { return prose.List(xslices.Map(members, describe), 9) }
