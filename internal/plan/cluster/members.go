package cluster

import (
	"cmp"
	"slices"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
)

const howToSetMembers = "--initial-cluster NAME=PEER_URL,… sets the members."

// InitialCluster is the value of etcd's --initial-cluster for these members.
func InitialCluster(members []etcd.Member) string {
	var pairs []string
	for _, m := range members {
		for _, u := range m.PeerURLs {
			pairs = append(pairs, m.Label()+"="+u)
		}
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}

// New derives a cluster's IDs from etcd's flags. It uses etcd's own code, so that they equal etcdutl's.
func New(initialCluster, token string) (step.NewCluster, error) {
	urls, err := types.NewURLsMap(initialCluster)
	if err != nil {
		return step.NewCluster{}, errs.Usagef("--initial-cluster %s: %w", initialCluster, err).
			Because("The form is NAME=http://HOST:2380, with commas between members.")
	}
	if config.CheckDuplicateURL(urls) {
		return step.NewCluster{}, errs.Usagef("--initial-cluster %s gives one URL twice", initialCluster)
	}
	raftCluster, err := membership.NewClusterFromURLsMap(zap.NewNop(), token, urls)
	if err != nil {
		return step.NewCluster{}, errs.Usagef("--initial-cluster: %w", err)
	}
	members := etcd.Membership{Members: xslices.Map(raftCluster.Members(), func(m *membership.Member) etcd.Member {
		return etcd.Member{ID: etcd.ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs}
	})}
	return step.NewCluster{ID: clusterID(members), Token: token, Membership: members}, nil
}

func clusterID(members etcd.Membership) etcd.ID { return etcd.ClusterID(members.ConfState().Voters) }

// CheckFlags finds those mistakes in the members' names and URLs that show without the data. It needs no State.
func CheckFlags(in Input) error {
	initial, err := in.membersInFlags()
	if err != nil || initial == "" {
		return err
	}
	c, err := New(initial, in.Token)
	if err != nil {
		return err
	}
	for _, target := range in.Targets {
		if target.Member != "" && !slices.ContainsFunc(c.Membership.Members, named(target.Member)) {
			return errs.Usagef("%s is not among the members of the new cluster, %s", target.Member, namesOf(c.Membership.Members)).
				Because(howToSetMembers)
		}
	}
	return nil
}

// membersInFlags is the --initial-cluster that the flags amount to, or "" if they leave the members to the data.
func (in Input) membersInFlags() (string, error) {
	switch {
	case len(in.PeerURLs) > 0 && len(in.Targets) > 1:
		return "", errs.Usagef("--initial-advertise-peer-urls is for one place; with several, --initial-cluster gives each its URLs")
	case len(in.PeerURLs) > 0 && in.InitialCluster == "":
		name := cmp.Or(in.Targets[0].Member, selfOf(in.Targets[0].Old).Name, "default")
		return InitialCluster([]etcd.Member{{Name: name, PeerURLs: in.PeerURLs}}), nil
	}
	return in.InitialCluster, nil
}

// chooseMembers settles the new membership, and which member goes where.
func (p *planner) chooseMembers() error {
	initial, err := p.in.membersInFlags()
	if err == nil && initial == "" {
		initial, err = p.membersInSpec()
	}
	if err != nil {
		return err
	}
	if initial == "" {
		members, err := p.oldMembers()
		if err != nil {
			return err
		}
		initial = InitialCluster(members)
	}
	if initial == "" {
		return errs.Usagef("the data does not say who the members are").Because(howToGiveMembers)
	}
	if p.Cluster, err = New(initial, p.in.Token); err != nil {
		return err
	}
	absent, err := p.assign()
	if err != nil {
		return err
	}
	p.checkAbsent(xslices.Map(absent, etcd.Member.Label))
	return p.checkToken()
}

// assign gives each target its member, and returns the members that are left over. A name that the operator gave
// settles the matter. Each weaker clue is tried on all targets before the next, so that it cannot take a member that a
// stronger clue gives to another.
func (p *planner) assign() (free []etcd.Member, err error) {
	all, targets := p.Cluster.Membership.Members, p.in.Targets
	free, p.Members = slices.Clone(all), make([]etcd.Member, len(targets))
	take := func(i int, fits func(etcd.Member) bool) bool {
		at := slices.IndexFunc(free, fits)
		if at < 0 || p.Members[i].ID != 0 {
			return false
		}
		p.Members[i] = free[at]
		free = slices.Delete(free, at, at+1)
		return true
	}
	for i, target := range targets {
		if target.Member != "" && !take(i, named(target.Member)) {
			return nil, errs.Usagef("%s is given twice, or is not among the members of the new cluster, %s", target.Member, namesOf(all)).
				Because(howToSetMembers)
		}
	}
	for _, clue := range []func(Target, etcd.Member) bool{
		Target.isPodOf,
		func(t Target, m etcd.Member) bool { return m.Name == selfOf(t.Old).Name },
		func(t Target, m etcd.Member) bool { return m.Name == t.configuredName() },
		func(_ Target, m etcd.Member) bool { return SameURLs(m.PeerURLs, p.in.PeerURLs) },
		func(t Target, m etcd.Member) bool { return t.knownMember().Clashes(m) },
		func(t Target, m etcd.Member) bool { return t.Old != nil && t.Old.LastSelf().Clashes(m) },
		func(t Target, m etcd.Member) bool { return m.IsIn(t.Dir) },
		func(Target, etcd.Member) bool { return len(free) == 1 && len(targets) == len(all) },
	} {
		for i, target := range targets {
			take(i, func(m etcd.Member) bool { return clue(target, m) })
		}
	}
	for i, member := range p.Members {
		if member.ID == 0 {
			return nil, errs.Usagef("cannot tell which member %s is to hold; the members of the new cluster are %s", targets[i].Name, namesOf(all)).
				Because("Write it as NAME=" + targets[i].Name + ", or set the members with --initial-cluster.")
		}
		if len(p.in.PeerURLs) > 0 && !SameURLs(member.PeerURLs, p.in.PeerURLs) {
			return nil, errs.Usagef("--initial-advertise-peer-urls has %s, but --initial-cluster gives %s the URLs %s",
				strings.Join(p.in.PeerURLs, ","), member.Name, strings.Join(member.PeerURLs, ","))
		}
	}
	return free, nil
}

// checkAbsent makes sure that the members without a target can be restored to the same cluster and revision.
func (p *planner) checkAbsent(absent []string) {
	switch {
	case len(absent) == 0, p.in.OtherRuns == BySavedPlan:
	case p.in.OtherRuns == Pinned:
		p.Notef("%s must be restored separately, from the same data and with the same token and bump", prose.List(absent, 9))
	default:
		p.Obstacles = append(p.Obstacles, plan.AbsentMembers{Members: absent})
	}
}

// knownMember is what a target's files, its node's configuration and the operator say of the member that belongs there.
func (t Target) knownMember() etcd.Member {
	own := selfOf(t.Old)
	if t.Old != nil {
		own.ID = cmp.Or(t.Old.ID(), own.ID)
	}
	if t.Node != nil {
		own.PeerURLs = slices.Concat(own.PeerURLs, t.Node.PeerURLs)
	}
	own.Name = cmp.Or(t.Member, own.Name, t.configuredName())
	return own
}

func (t Target) configuredName() string {
	if t.Node == nil {
		return ""
	}
	return t.Node.Name
}

// selfOf is an old member's own entry in its membership, or the zero Member.
func selfOf(old *facts.Source) etcd.Member {
	if old == nil {
		return etcd.Member{}
	}
	self, _ := old.Self()
	return self
}

func named(name string) func(etcd.Member) bool {
	return func(m etcd.Member) bool { return m.Name == name }
}

func namesOf(members []etcd.Member) string {
	return prose.List(slices.Sorted(slices.Values(xslices.Map(members, etcd.Member.Label))), 9)
}

// SameURLs compares two lists of URLs, in any order.
func SameURLs(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
