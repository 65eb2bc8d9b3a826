package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// RepairPlan is what repair would do to one member, as far as Facts show it.
type RepairPlan struct {
	// With names the other sources that repair must be given, and Proof is what they and the member prove.
	With     []string
	Proof    *recovery.Proof
	Decision member.Decision
	// Plan is nil if repair would refuse.
	Plan *plan.Plan
}

// PlanRepair asks repair's own planner. It reports false unless this is a stopped member that needs a repair.
func (c *Case) PlanRepair() (RepairPlan, bool) {
	if c.Kind != source.DataDir || c.Holder != nil {
		return RepairPlan{}, false
	}
	var r RepairPlan
	r.Decision, r.Proof, r.With = c.decideRepair()
	d := r.Decision
	switch {
	case r.Proof == nil || !d.Needed() && r.Proof.Conflict == nil:
		return r, false
	case r.Proof.Conflict != nil || d.Refusal != member.Allowed:
		return r, true
	}
	if d.ClearNoSpace && d.Space == nil { // only the rebuilt db could be measured
		d.Space = &member.Space{}
	}
	in := member.Input{Member: c.Source, Proof: r.Proof, Forecast: c.Boot, Quota: c.Quota}
	for _, other := range c.Cases {
		if other == c || slices.Contains(r.With, other.Argument()) {
			in.Sources = append(in.Sources, other.Source)
		}
	}
	r.Plan = plan.New("repair")
	r.Plan.Decisions = member.Steps(in, d, c.clusterID())
	r.Plan.DescribeRebuild(r.Proof, nil)
	return r, true
}
