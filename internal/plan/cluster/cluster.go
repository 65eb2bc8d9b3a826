// Package cluster is the pure planner for a new cluster: who its members are and which target gets which, what is left
// out of the data, how far the revision is raised, and what the targets hold that would be lost.
package cluster

import (
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// State is the best state of some sources, before any step has edited it.
type State struct {
	Sources []*facts.Source
	Proof   *recovery.Proof
	Image   *mvcc.Image
	// Cluster is the ID in the sources' logs, or 0 if they have none.
	Cluster etcd.ID
}

// Target is a data dir that is to hold a member of the new cluster.
type Target struct {
	// Name is the target as the operator typed it. Dir and WALDir are absolute, on its own host.
	Name, Dir, WALDir string
	// Member is the name that the operator gave its member, or empty.
	Member string
	// Node is its host's configuration for it, and Old what it holds now. Either may be nil.
	Node *distro.Node
	Old  *facts.Source
	// Accounted is set if its data needs no comparing with the result: it is a source, or a saved plan has compared it
	// and it has not changed since.
	Accounted bool
	// HoldsBefore is the time that the state was chosen by, if the target may hold writes from before it that the state lacks.
	HoldsBefore time.Time
	// Scripted is set if Bitnami's start script runs its etcd.
	Scripted bool
}

// Input is all that the plan for a new cluster depends on. Decide changes none of it.
type Input struct {
	State
	Targets []Target
	// InitialCluster and PeerURLs are etcd's flags. Without them, the members come from the data.
	InitialCluster string
	PeerURLs       []string
	Token          string
	// Bump is added to the revision. Nil picks an amount that clears every revision in any source or target.
	Bump *uint64
	// PointChosen is set if the operator has asked for an earlier state.
	PointChosen       bool
	OldMembersStopped bool
	// Selection is how State was chosen, for commands that must choose the same.
	Selection Selection
	// OtherRuns says whether the members without a target here are sure to get the same token and bump.
	OtherRuns Agreement
	// Carried is set if the only source is the snapshot beside a saved plan.
	Carried *Carried
}

// Agreement is how the runs that restore one cluster come to agree.
type Agreement int

// The ways of agreeing.
const (
	// NotAgreed: each run would pick a token or a bump of its own.
	NotAgreed Agreement = iota
	// Pinned: flags fix both, or the plan is being saved.
	Pinned
	// BySavedPlan: this run applies a saved plan, which has said who else must be restored.
	BySavedPlan
)

// Carried is what a saved plan says of the snapshot beside it, which has already been bumped and given a new index.
type Carried struct {
	Bump        uint64
	Index       etcd.Index
	PointChosen bool
}

// Decision is the plan for a new cluster.
type Decision struct {
	plan.Decisions
	Cluster step.NewCluster
	// Members has the member of each target, in the targets' order.
	Members []etcd.Member
	// Bump is the amount that is added to the revision.
	Bump uint64
}

// planner is a Decision in the making.
type planner struct {
	Decision
	in Input
}

// Decide plans a new cluster. Its steps follow those of Edits, which leave the revision as it is.
func Decide(in Input) (Decision, error) {
	p := &planner{in: in}
	if err := p.chooseMembers(); err != nil {
		return Decision{}, err
	}
	p.recordNewerData()
	p.checkOldQuorum()
	if err := p.bumpRevision(); err != nil {
		return Decision{}, err
	}
	ids := xslices.Map(p.Members, func(m etcd.Member) etcd.ID { return m.ID })
	p.Steps = append(p.Steps, p.Cluster, step.InstallAll{Cluster: p.Cluster, Members: ids})
	for i, target := range in.Targets {
		p.checkConfiguration(target, p.Members[i])
	}
	return p.Decision, nil
}

// olds lists the members that the targets hold now.
func (p *planner) olds() []*facts.Source {
	olds := xslices.Map(p.in.Targets, func(t Target) *facts.Source { return t.Old })
	return slices.DeleteFunc(olds, func(m *facts.Source) bool { return m == nil })
}
