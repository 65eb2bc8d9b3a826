package step

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// StopMember stops etcd in one place.
type StopMember struct {
	Place string
	// APIServer is set if the one beside it is stopped too.
	APIServer bool
}

func (s StopMember) String() string {
	if s.APIServer {
		return "Stop etcd on " + s.Place + ", and its API server, which has cached another history. The other members keep the quorum."
	}
	return "Stop etcd on " + s.Place + ". The other members keep the quorum."
}

// SetAside moves a member's files under the journal, and keeps etcd from starting in their place.
type SetAside struct{ HasFiles bool }

func (s SetAside) String() string {
	if !s.HasFiles {
		return "Keep etcd from starting there until it is set to join."
	}
	return "Keep its files under the journal, and keep etcd from starting there until it is set to join."
}

// RemoveMember takes a member out of the running cluster.
type RemoveMember struct {
	Member  etcd.Member
	Cluster etcd.ID
}

func (s RemoveMember) String() string {
	return fmt.Sprintf("Remove member %s, at %s, from cluster %s.",
		strings.TrimSpace(s.Member.Name+" "+s.Member.ID.String()), strings.Join(s.Member.PeerURLs, ","), s.Cluster)
}

// AddMember announces a new member to the running cluster.
type AddMember struct {
	Member  etcd.Member
	AsVoter bool
}

func (s AddMember) String() string {
	role := "a learner, which does not count towards the quorum"
	if s.AsVoter {
		role = "a voter, since the cluster has no room for a learner"
	}
	return fmt.Sprintf("Add %s at %s as %s.", s.Member.Name, strings.Join(s.Member.PeerURLs, ","), role)
}

// SetToJoin changes etcd's start settings, so that an empty data dir joins the cluster and does not found one.
type SetToJoin struct {
	Files          []string
	InitialCluster string
}

func (s SetToJoin) String() string {
	return fmt.Sprintf("In %s, set initial-cluster-state to existing and initial-cluster to %s.", prose.List(s.Files, 5), s.InitialCluster)
}

// Seed is SetToJoin for a member whose settings are those of all the others.
type Seed struct{}

func (Seed) String() string {
	return "Give it an empty log with its new ID, so that it joins whatever its --initial-cluster-state says."
}

// Join starts the new member, and sees it into the cluster.
type Join struct {
	// ByHand is set if the operator starts it.
	ByHand  bool
	Promote bool
}

func (s Join) String() string {
	text := "Start etcd, wait until it has copied the data, "
	if s.ByHand {
		text = "Print the command that starts etcd. Run again after that, wait until it has copied the data, "
	}
	if s.Promote {
		text += "promote it, "
	}
	return text + "and compare its hash with the others'."
}
