package restore

import (
	"cmp"
	"net/url"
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

// oldMembers picks the members of the old cluster that the new one is to have: the voters, and any other with a place.
func (r *run) oldMembers() ([]etcd.Member, error) {
	old := r.rosterInData()
	if own, ok := r.rosterInPlaces(old); ok {
		old = own
	}
	if !old.fromRaft {
		old.members = r.withoutZombies(old.members)
	}
	placed := r.nameByPlaces(old.members)
	rolesKnown := old.fromRaft || !r.state.Image.ClusterVersion().AtLeast(5, 0)

	var kept, unclear []etcd.Member
	for _, m := range old.members {
		switch {
		case len(m.PeerURLs) == 0:
			return nil, errs.Usagef("the data does not give the peer URL of member %s", m.Label()).Because(howToGiveMembers)
		case placed[m.ID], m.Name != "" && !m.Learner:
			kept = append(kept, m)
		case m.Learner && rolesKnown:
			r.plan.Notef("%s is left out of the new cluster: it was a learner", m.Label())
		case m.Name == "" && old.namesWhole:
			r.plan.Notef("%s is left out of the new cluster: it never started", m.Label())
		default:
			unclear = append(unclear, m)
		}
	}
	if len(unclear) > 0 {
		return nil, errs.Usagef("the data does not settle the names or roles of the members at %s", peerURLsOf(unclear)).
			Because("etcd 3.5.1 to 3.5.19 store neither the name nor the promotion of a member that joins, so these may be voters.",
				howToGiveMembers)
	}
	if err := r.checkUndisputed(old, kept, placed); err != nil {
		return nil, err
	}
	if !old.fromRaft && len(kept) > len(r.places) {
		r.plan.Notef("the members come from the db's own list, which can keep former ones. If it is wrong, use --initial-cluster")
	}
	return kept, nil
}

// checkUndisputed refuses members that the files themselves call into question.
func (r *run) checkUndisputed(old roster, members []etcd.Member, placed map[etcd.ID]bool) error {
	for _, m := range members {
		if twins := twinsOf(m, members); len(twins) > 1 {
			return errs.Usagef("the data lists members that share a name or a peer URL: %s", describeAll(twins)).
				Because("Some may be left from before an earlier restore.", howToGiveMembers)
		}
	}
	if !old.fromRaft {
		suspects := r.suspectedZombies()
		unplaced := slices.DeleteFunc(slices.Clone(members), func(m etcd.Member) bool { return placed[m.ID] || !slices.Contains(suspects, m.ID) })
		if len(unplaced) > 0 {
			return errs.Usagef("the db lists members that its record of raft's configuration lacks: %s", describeAll(unplaced)).
				Because("They may be left from before --force-new-cluster or an earlier restore.", howToGiveMembers)
		}
	}
	if old.namesWhole {
		return nil
	}
	for _, place := range r.olds {
		if place == nil {
			continue
		}
		for _, m := range members {
			if there, _ := place.Membership.Find(m.ID); len(there.PeerURLs) > 0 && !sameURLs(there.PeerURLs, m.PeerURLs) {
				return errs.Usagef("the data has %s, and %s has %s", describeAll([]etcd.Member{m}), place.Name, describeAll([]etcd.Member{there})).
					Because("etcd 3.5.1 to 3.5.19 store no new peer URL in the db, so either may be the later one.", howToGiveMembers)
			}
		}
	}
	return nil
}

// suspectedZombies lists the members that a source's db has besides those of its confState key.
func (r *run) suspectedZombies() []etcd.ID {
	var suspects []etcd.ID
	for _, m := range r.state.Members {
		if m.DB != nil {
			suspects = append(suspects, m.DB.Membership.Beyond(m.DB.ConfState)...)
		}
	}
	return suspects
}

// rosterInData is the members as the sources have them.
func (r *run) rosterInData() roster {
	members := r.state.Proof.Members
	old := roster{members: slices.Clone(members.Members), namesWhole: r.state.Image.ClusterVersion().Minor != 5}
	for _, m := range r.state.Members {
		if slices.ContainsFunc(m.Eras, func(era etcd.Era) bool { return era.Membership.ConfState().Equal(members.ConfState()) }) {
			old.fromRaft = true
			old.namesWhole = old.namesWhole || m.KnowsNames()
		}
	}
	return old
}

// rosterInPlaces is raft's view in the places, if that is the better witness of the cluster that is being restored.
func (r *run) rosterInPlaces(data roster) (roster, bool) {
	olds := slices.DeleteFunc(slices.Clone(r.olds), func(m *facts.Source) bool { return m == nil || len(m.Eras) == 0 })
	place := facts.Latest(olds)
	if place == nil || place.Eras[len(place.Eras)-1].Last < place.WAL.End.Index {
		return roster{}, false
	}
	view := place.Membership
	inView := func(m etcd.Member) bool {
		return slices.ContainsFunc(view.Members, func(other etcd.Member) bool { return other.ID == m.ID || other.Clashes(m) })
	}
	for _, old := range olds {
		if self, ok := old.Self(); ok && !inView(self) {
			return roster{}, false
		}
	}
	sharesID := slices.ContainsFunc(data.members, func(m etcd.Member) bool { _, ok := view.Find(m.ID); return ok })
	sourcesAhead := slices.ContainsFunc(r.state.Members, func(m *facts.Source) bool {
		return m.WAL != nil && m.WAL.Cluster == place.WAL.Cluster && m.WAL.End.Compare(place.WAL.End) > 0
	})
	newer := sharesID && !sourcesAhead && place.WAL.End.Index >= r.state.Proof.Index
	// A place that is behind, or was restored or wiped since, may complete the db's list but not shorten or outdate it.
	dropsSome := slices.ContainsFunc(data.members, func(m etcd.Member) bool { return !inView(m) && !slices.Contains(view.Removed, m.ID) })
	gone := slices.Concat(r.state.Proof.Members.Removed, r.suspectedZombies())
	revivesSome := slices.ContainsFunc(view.Members, func(m etcd.Member) bool { return slices.Contains(gone, m.ID) })
	addsStrangers := !sharesID && len(view.Members) > len(data.members)
	completes := !data.fromRaft && len(data.members) > 0 && !dropsSome && !revivesSome && !addsStrangers
	return roster{members: slices.Clone(view.Members), fromRaft: true, namesWhole: place.KnowsNames()}, newer || completes
}

// withoutZombies drops from a db's list each member whose twin is the one that a place holds, or differs only in its ID.
func (r *run) withoutZombies(members []etcd.Member) []etcd.Member {
	held := func(m etcd.Member) bool {
		return slices.ContainsFunc(r.olds, func(old *facts.Source) bool { return old != nil && old.ID() == m.ID })
	}
	var kept []etcd.Member
	for _, m := range members {
		if !held(m) && slices.ContainsFunc(twinsOf(m, members), held) {
			continue
		}
		at := slices.IndexFunc(kept, func(twin etcd.Member) bool {
			return sameURLs(twin.PeerURLs, m.PeerURLs) && (twin.Name == m.Name || twin.Name == "" || m.Name == "")
		})
		if at < 0 {
			kept = append(kept, m)
			continue
		}
		kept[at].Name, kept[at].Learner = cmp.Or(kept[at].Name, m.Name), kept[at].Learner && m.Learner
		if slices.Contains(r.suspectedZombies(), kept[at].ID) {
			kept[at].ID = m.ID
		}
	}
	return kept
}

// twinsOf lists the members that have m's name or one of its peer URLs, m included.
func twinsOf(m etcd.Member, members []etcd.Member) []etcd.Member {
	return slices.DeleteFunc(slices.Clone(members), func(other etcd.Member) bool { return other.Label() != m.Label() && !other.Clashes(m) })
}

// nameByPlaces finds the members that have a place, and gives each that has no name the one that its place knows it by.
func (r *run) nameByPlaces(members []etcd.Member) (placed map[etcd.ID]bool) {
	placed = map[etcd.ID]bool{}
	var spareNames []string
	for i := range r.places {
		own := r.memberIn(i)
		at := slices.IndexFunc(members, func(m etcd.Member) bool { return m.Label() == r.Places[i].Name })
		if at < 0 {
			at = slices.IndexFunc(members, func(m etcd.Member) bool { return m.ID == own.ID })
		}
		if at < 0 {
			at = slices.IndexFunc(members, func(m etcd.Member) bool { return m.Clashes(own) || m.Name == "" && hostIs(m, own.Name) })
		}
		if at >= 0 {
			placed[members[at].ID] = true
			members[at].Name = cmp.Or(members[at].Name, own.Name)
		} else if r.Places[i].Name != "" {
			spareNames = append(spareNames, r.Places[i].Name)
		}
	}
	// One name and one member that are left over belong together, if every other member has its place.
	left := slices.IndexFunc(members, func(m etcd.Member) bool { return !placed[m.ID] })
	if len(spareNames) == 1 && len(placed) == len(members)-1 && members[left].Name == "" {
		members[left].Name, placed[members[left].ID] = spareNames[0], true
	}
	return placed
}

// memberIn is what a place's files, its node's configuration and the operator say of the member that belongs there.
func (r *run) memberIn(place int) etcd.Member {
	var own etcd.Member
	if old := r.olds[place]; old != nil {
		own, _ = old.Self()
		own.ID = cmp.Or(old.ID(), own.ID)
	}
	if node := r.places[place].State.Node; node != nil {
		own.Name, own.PeerURLs = cmp.Or(own.Name, node.Name), slices.Concat(own.PeerURLs, node.PeerURLs)
	}
	own.Name = cmp.Or(r.Places[place].Name, own.Name)
	return own
}

// hostIs reports whether a member's peer URL is on the host of that name, in whatever domain.
func hostIs(m etcd.Member, name string) bool {
	return name != "" && slices.ContainsFunc(m.PeerURLs, func(peer string) bool {
		u, err := url.Parse(peer)
		return err == nil && (u.Hostname() == name || strings.HasPrefix(u.Hostname(), name+"."))
	})
}

func peerURLsOf(members []etcd.Member) string {
	return prose.List(xslices.Map(members, func(m etcd.Member) string { return strings.Join(m.PeerURLs, ",") }), 9)
}

func describeAll(members []etcd.Member) string {
	return prose.List(xslices.Map(members, func(m etcd.Member) string { return m.Label() + "=" + strings.Join(m.PeerURLs, ",") }), 9)
}
