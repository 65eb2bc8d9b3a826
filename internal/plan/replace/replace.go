// Package replace is the pure planner for putting a fresh member in a place, while the others keep the quorum. replace
// and diagnose both ask it, so diagnose knows when replace would refuse or need consent.
package replace

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
)

// Input is all that a replacement depends on. Decide changes none of it.
type Input struct {
	// Place is what the data dir holds, which may be nothing.
	Place *facts.Source
	// Differs is set if its member serves, with another hash than the others.
	Differs bool
	Cluster Cluster
	// Peers are the files of those of its members that were named.
	Peers []*facts.Source
	// Asked is the name and the peer URLs that the operator has given, if any.
	Asked etcd.Member
	// Local lists the members that do not serve, and whose peer address the place's host has.
	Local      []etcd.ID
	RemoveOnly bool
}

// Decision is who leaves the cluster, and who joins it.
type Decision struct {
	// Old has no ID if the cluster lists no member for the place.
	Old etcd.Member
	// New has no ID yet. Its Learner is set if it is to stay one.
	New etcd.Member
	// AsVoter is set if it cannot be added as a learner first.
	AsVoter bool
	Losses  []plan.LossCause
	// KeepsQuorum is set if enough other voters serve. Nothing may be done otherwise.
	KeepsQuorum bool
	// InTheWay lists the other voters that must be started or removed before the cluster takes a new member.
	InTheWay []etcd.Member
}

// Decide plans a replacement in a cluster of which some member serves.
func Decide(in Input) (d Decision, err error) {
	if d.Old, d.New, err = identify(in); err != nil {
		return d, err
	}
	d.Losses = Losses(in)
	return d.checkQuorum(in)
}

// Resume is Decide for a job that has begun to put one member in another's place.
func Resume(in Input, old etcd.ID, fresh etcd.Member) (Decision, error) {
	d := Decision{New: fresh}
	d.Old, _ = in.Cluster.Membership.Find(old)
	if added, listed := in.Cluster.At(fresh.PeerURLs); listed && d.Old.ID == 0 {
		d.KeepsQuorum, d.AsVoter = true, !added.Learner
		return d, nil
	}
	return d.checkQuorum(in)
}

// checkQuorum decides whether the cluster can lose one member and take another.
func (d Decision) checkQuorum(in Input) (Decision, error) {
	c, old := in.Cluster, d.Old.ID
	up, down := c.otherVoters(old)
	if d.KeepsQuorum = c.KeepsQuorumWithout(old); in.RemoveOnly || !d.KeepsQuorum {
		return d, nil
	}
	if quorumWithNew := len(up) >= etcd.Quorum(len(up)+len(down)+1); !c.addsWhileOneIsDown() || !quorumWithNew {
		d.InTheWay = down
	}
	if d.AsVoter = !c.takesLearner(d.Old.ID); d.AsVoter && (d.New.Learner || len(up) < 2) {
		return d, errs.Refusef(errs.Quorum, "the cluster has no room for a learner, and would have no quorum until a new voter had started").
			Because("etcd has learners from 3.4, and allows one by default. Promote or remove the other, or restore onto every member.",
				"Nothing was changed.")
	}
	return d, nil
}

// identify works out which member leaves, and what the new one is called.
func identify(in Input) (old, fresh etcd.Member, err error) {
	place, c := in.Place, in.Cluster
	claimed := overlay(Claimed(place), in.Asked)
	if configured := overlay(claimed, Claimed(&facts.Source{HostFacts: place.HostFacts})); configured.Name != claimed.Name ||
		!cluster.SameURLs(configured.PeerURLs, claimed.PeerURLs) {
		return old, fresh, errs.Usagef("%s starts etcd as %s, which --name and --initial-advertise-peer-urls contradict",
			place.Node.Origin, cluster.InitialCluster([]etcd.Member{configured}))
	}
	if successor, retired := Successor(place, c.Membership); retired && in.Asked.Name == "" {
		return old, fresh, errs.Usagef("%s holds an old %s, and that member is now at %s", place.Name, successor.Name, strings.Join(successor.PeerURLs, ",")).
			Because("To remove that one and put a new member here, give --name " + successor.Name + ".")
	}
	old, listed := Seat(place, c.Membership, in.Asked)
	// A folder that is not there is more likely a mistyped name than the data dir of a member that happens to be down.
	emptied := !listed && claimed.PeerURLs == nil && claimed.Name == "" && place.Owner.Mode.IsDir()
	if _, down := c.otherVoters(0); emptied && len(down) == 1 && slices.Contains(in.Local, down[0].ID) {
		old = down[0]
	}
	// A member's own files may be out of date. Its node, and then the operator, know better than the cluster.
	fresh = overlay(overlay(overlay(claimed, old), Claimed(&facts.Source{HostFacts: place.HostFacts})), in.Asked)
	fresh.ID, fresh.Learner = 0, old.Learner && old.Name != "" && !place.LastJob().Joining
	runsHere := place.Holder != nil && place.ID() == old.ID
	switch other, taken := c.At(fresh.PeerURLs); {
	case c.Serves(old.ID) && !runsHere:
		return old, fresh, errs.Refusef(errs.Quorum, "member %s is serving, and not from %s", old.Label(), place.Name).
			Because("That may be a copy, or be on another host. Name the member's own data dir.", "Nothing was changed.")
	case taken && other.ID != old.ID:
		return old, fresh, errs.Refusef(errs.Quorum, "%s holds member %s, but has the peer URL of member %s", place.Name, old.Label(), other.Label()).
			Because("Correct its settings.", "Nothing was changed.")
	case fresh.Name == "" || len(fresh.PeerURLs) == 0:
		names := xslices.Map(c.Membership.Members, func(m etcd.Member) string { return m.Label() + "=" + strings.Join(m.PeerURLs, ",") })
		return old, fresh, errs.Usagef("nothing says which member %s is to hold", place.Name).
			Because("The cluster has " + prose.List(names, 7) + ". Give --name for one of those, and for a further member " +
				"--initial-advertise-peer-urls too.")
	}
	return old, fresh, nil
}

// InitialCluster is the value of --initial-cluster with which the new member joins.
func InitialCluster(c Cluster, old etcd.ID, fresh etcd.Member) string {
	others := slices.DeleteFunc(slices.Clone(c.Membership.Members), func(m etcd.Member) bool {
		return m.ID == old || etcd.Member{PeerURLs: fresh.PeerURLs}.Clashes(m)
	})
	return cluster.InitialCluster(append(others, fresh))
}
