package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// standing is what one member can do for its cluster.
type standing int

const (
	serving standing = iota
	// unasked is running, and may well serve.
	unasked
	// stuck is running, and is shown not to serve.
	stuck
	startable
	repairable
	// lost has files that cannot be used, or none. It may be running.
	lost
	unreachable
)

// able are the standings of a member that votes, or will once it has been mended and started.
var able = []standing{serving, unasked, stuck, startable, repairable}

// seat is one place of a cluster, with what the findings on it ask for.
type seat struct {
	*Case
	standing standing
	// member is its entry in the cluster, and has no ID if there is none.
	member        etcd.Member
	repair        advice.Repair
	prerequisites []advice.Prerequisite
	// unsound is set if etcd cannot run on its files as they are, or it has none.
	unsound bool
}

// roster is the one cluster that a diagnosis finds a way out for.
type roster struct {
	// anchor is a member of it.
	anchor  *Case
	members etcd.Membership
	live    replace.Cluster
	seats   []*seat
	// halt is the first thing that only the operator can do or decide, or nil.
	halt advice.WayOut
	// dispute is set if the members that serve differ, and no quorum of them agrees.
	dispute *advice.Dispute
	// alarmed is set if an alarm must be cleared.
	alarmed bool
}

// isPlace reports whether the source is, or may be, a data dir that etcd runs on. An archive is not, and nor is the
// dir of a member that has moved to another host.
func (c *Case) isPlace() bool {
	if c.Kind != source.Unread {
		_, retired := replace.Successor(c.Source, c.membership())
		return c.Kind == source.DataDir && c.Dir != "" && !retired
	}
	_, seated := c.seatIn(c.membership())
	return seated || slices.ContainsFunc(c.Jobs, func(j facts.Job) bool { return j.Joining })
}

// seatIn finds this place's member. One that says nothing of itself may also be known by elimination, unless it is a
// path that was never a data dir, which is more likely a mistyped name.
func (c *Case) seatIn(members etcd.Membership) (etcd.Member, bool) {
	if member, ok := replace.Seat(c.Source, members, etcd.Member{}); ok || c.ID() != 0 || !c.DB.Blank() {
		return member, ok
	}
	free := slices.DeleteFunc(slices.Clone(members.Members), func(m etcd.Member) bool {
		return slices.ContainsFunc(c.Cases, func(other *Case) bool {
			taken, _ := replace.Seat(other.Source, members, etcd.Member{})
			return other.Kind != source.Backup && taken.ID == m.ID
		})
	})
	if wasDataDir := c.Node != nil || c.Owner.Mode.IsDir(); len(free) == 1 && wasDataDir {
		return free[0], true
	}
	return etcd.Member{}, false
}

// newRoster returns nil if no source is a place.
func newRoster(cases []*Case, findings []Finding) *roster {
	places := slices.DeleteFunc(slices.Clone(cases), func(c *Case) bool { return !c.isPlace() })
	if len(places) == 0 {
		return nil
	}
	r := &roster{anchor: places[0]}
	if at := slices.IndexFunc(places, func(c *Case) bool { return c.clusterID() != 0 && c.yieldsTo() == nil }); at >= 0 {
		r.anchor = places[at]
	}
	r.members, r.live = r.anchor.membership(), r.anchor.runningCluster()
	for _, c := range places {
		s := &seat{Case: c, standing: standingOf(c)}
		s.member, _ = c.seatIn(r.members)
		s.unsound = s.standing == lost
		r.seats = append(r.seats, s)
	}
	for _, f := range findings {
		if way, disputed := f.WayOut.(advice.Comparison); disputed {
			r.takeDispute(way)
		} else if s := r.seatOf(f); s != nil && asksOfCluster(f) {
			r.take(s, f)
		}
	}
	return r
}

// standingOf is a member's standing before the findings are taken in.
func standingOf(c *Case) standing {
	switch {
	case c.Unread != nil && c.Unread.Vacant:
		return lost
	case c.Unread != nil:
		return unreachable
	case c.Holder == nil:
		return startable
	case c.Live.Serves():
		return serving
	case c.Live.Stuck():
		return stuck
	}
	return unasked
}

func (r *roster) seatOf(f Finding) *seat {
	if at := slices.IndexFunc(r.seats, func(s *seat) bool { return s.Name == f.Source }); at >= 0 {
		return r.seats[at]
	}
	return nil
}

// asksOfCluster reports whether a finding on a place is dealt with by the cluster's way out. A warning whose advice is
// its own, such as one on a Kubernetes object, keeps that.
func asksOfCluster(f Finding) bool {
	switch f.WayOut.(type) {
	case advice.Start:
		return true
	case advice.Repair, advice.Replacement, advice.NewCluster, advice.Disarm, advice.Prerequisite:
		return f.Serious()
	}
	return f.Severity == Error
}

// take records what a finding asks for.
func (r *roster) take(s *seat, f Finding) {
	switch f.WayOut.(type) {
	case advice.Repair, advice.Replacement, advice.NewCluster:
		s.unsound = s.unsound || f.Severity == Error
	}
	switch way := f.WayOut.(type) {
	case nil, advice.Start:
	case advice.Dispute:
		r.dispute = &way
	case advice.Disarm:
		r.alarmed = true
	case advice.Prerequisite:
		s.prerequisites = append(s.prerequisites, way)
	case advice.Replacement:
		s.standing = lost
	case advice.Repair:
		if s.SingleMember() { // else the others serve its clients
			way.Clients = s.Node.Clients()
		}
		if way.Review != advice.NoReview {
			way.ManageServices = advice.Manageable(s.Source)
			r.haltAt(way)
		} else if s.standing == startable {
			s.standing, s.repair = repairable, way
		}
	default:
		if s.standing != unreachable { // the others may well do without it
			r.haltAt(way)
		}
	}
}

// takeDispute records that the files disagree, whichever party the finding is filed under. The engine has not heard
// the members that run. Their hashes decide, once the others have joined them.
func (r *roster) takeDispute(way advice.Comparison) {
	if !slices.ContainsFunc(r.seats, func(s *seat) bool { return s.Holder != nil }) {
		r.haltAt(way)
	} else if !r.serves() {
		r.dispute = &advice.Dispute{Restore: r.anchor.restoreWith()}
	}
}

func (r *roster) haltAt(way advice.WayOut) {
	if r.halt == nil {
		r.halt = way
	}
}

// those lists the seats that have one of some standings.
func (r *roster) those(standings ...standing) []*seat {
	return slices.DeleteFunc(slices.Clone(r.seats), func(s *seat) bool { return !slices.Contains(standings, s.standing) })
}

func sourcesOf(seats []*seat) []*facts.Source {
	return xslices.Map(seats, func(s *seat) *facts.Source { return s.Source })
}

// voters counts those whose place has one of some standings. Two copies of one member are one voter.
func (r *roster) voters(standings ...standing) int {
	ids := map[etcd.ID]bool{}
	for _, s := range r.those(standings...) {
		if s.member.ID != 0 && !s.member.Learner {
			ids[s.member.ID] = true
		}
	}
	return len(ids)
}

// unseen lists the voters of which nothing is known, since no source is theirs. One that never started is known to be down.
func (r *roster) unseen() []etcd.Member {
	return slices.DeleteFunc(slices.Clone(r.members.Members), func(m etcd.Member) bool {
		return m.Learner || r.anchor.neverStarted(m) || slices.ContainsFunc(r.seats, func(s *seat) bool { return s.member.ID == m.ID })
	})
}

// serves reports whether the cluster is shown to have its quorum.
func (r *roster) serves() bool { return len(r.live.Serving) > 0 }
