package replace

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
)

// Cluster is a running cluster, as its members report it. The zero value is one of which no member answers.
type Cluster struct {
	ID         etcd.ID
	Membership etcd.Membership
	// Serving lists the members that are shown to serve.
	Serving []etcd.ID
	// Version is the oldest that any of those runs. The rest is the furthest that any has come.
	Version  etcd.Version
	Term     uint64
	Commit   etcd.Index
	Revision etcd.Revision
	DBSize   int64
	Alarms   []etcd.Alarm
}

// ClusterOf sums up the answers of the members of one cluster. The first that lists the members says which cluster that is.
func ClusterOf(answers []health.Status) (c Cluster) {
	for _, s := range answers {
		if c.ID == 0 && s.Serves() && len(s.Members) > 0 {
			c.ID, c.Membership.Members, c.Version, c.Alarms = s.Cluster, slices.Clone(s.Members), s.Version, s.Alarms
			c.Membership.Sort()
		}
	}
	for _, s := range answers {
		if _, listed := c.Membership.Find(s.Member); !listed || s.Cluster != c.ID || !s.Serves() || c.Serves(s.Member) {
			continue
		}
		if s.Members != nil && !c.sharesAnother(s) {
			continue // it has the IDs of a member, and has founded a cluster of its own
		}
		c.Serving = append(c.Serving, s.Member)
		c.Term, c.Commit, c.Revision = max(c.Term, s.Term), max(c.Commit, s.Commit), max(c.Revision, s.Revision)
		c.DBSize = max(c.DBSize, s.DBSize)
		if !s.Version.AtLeast(c.Version.Minor, c.Version.Patch) {
			c.Version = s.Version
		}
	}
	return c
}

// sharesAnother reports whether a member lists any of the cluster's other members, if there are any.
func (c Cluster) sharesAnother(s health.Status) bool {
	return len(c.Membership.Members) == 1 || slices.ContainsFunc(s.Members, func(m etcd.Member) bool {
		_, listed := c.Membership.Find(m.ID)
		return listed && m.ID != s.Member
	})
}

// Serves reports whether a member is shown to serve.
func (c Cluster) Serves(id etcd.ID) bool { return slices.Contains(c.Serving, id) }

// IsBehind reports whether a log, which may be nil, has a committed entry or a term that the cluster has not reached.
func (c Cluster) IsBehind(w *facts.WAL) bool {
	return w.HasRecords() && (min(w.State.Commit, w.End.Index) > c.Commit || w.End.Term > c.Term)
}

// At returns the member that has one of these peer URLs. etcd allows only one.
func (c Cluster) At(peerURLs []string) (etcd.Member, bool) {
	return c.find(etcd.Member{PeerURLs: peerURLs}.Clashes)
}

func (c Cluster) find(fits func(etcd.Member) bool) (etcd.Member, bool) {
	if at := slices.IndexFunc(c.Membership.Members, fits); at >= 0 {
		return c.Membership.Members[at], true
	}
	return etcd.Member{}, false
}

// otherVoters splits the voters besides one into those that serve and those that are not shown to.
func (c Cluster) otherVoters(id etcd.ID) (up, down []etcd.Member) {
	for _, m := range c.Membership.OtherVoters(id) {
		if c.Serves(m.ID) {
			up = append(up, m)
		} else {
			down = append(down, m)
		}
	}
	return up, down
}

// KeepsQuorumWithout reports whether the voters that serve are a majority without one member.
func (c Cluster) KeepsQuorumWithout(id etcd.ID) bool {
	up, _ := c.otherVoters(id)
	return len(up) >= c.Membership.Quorum()
}

// addsWhileOneIsDown reports whether etcd takes a new member without being connected to every voter (mayAddMember in
// server/etcdserver/server.go).
func (c Cluster) addsWhileOneIsDown() bool {
	return c.Version.AtLeast(6, 11) || c.Version.Minor == 5 && c.Version.Patch >= 30
}

// takesLearner reports whether there is room for a learner in place of one member. etcd allows one by default, from 3.4.
func (c Cluster) takesLearner(replaced etcd.ID) bool {
	_, another := c.find(func(m etcd.Member) bool { return m.Learner && m.ID != replaced })
	return c.Version.AtLeast(4, 0) && !another
}
