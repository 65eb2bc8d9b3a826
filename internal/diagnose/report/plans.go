package report

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
)

// RepairPlan is a diagnose.RepairPlan in words. Its fields are named as those of repair's own JSON are.
type RepairPlan struct {
	Source string   `json:"source"`
	With   []string `json:"with,omitempty"`
	// Refusal is why repair would not go ahead. With one, there is nothing more.
	Refusal     string            `json:"refusal,omitempty"`
	Claim       string            `json:"claim,omitempty"`
	Losses      []plan.Loss       `json:"losses,omitzero"`
	Assumptions []plan.Assumption `json:"assumptions,omitzero"`
	Steps       []string          `json:"steps,omitzero"`
	Notes       []string          `json:"notes,omitzero"`
}

// RepairPlans has one for each stopped member that needs a repair. The result is never nil.
func RepairPlans(cases []*diagnose.Case) []RepairPlan {
	plans := []RepairPlan{}
	for _, c := range cases {
		r, needed := c.PlanRepair()
		if !needed {
			continue
		}
		words := RepairPlan{Source: c.Name, With: r.With}
		if p := r.Plan.Render(shell.Remote{}); p != nil {
			words.Claim = r.Proof.Claim(len(p.Losses) > 0)
			words.Losses, words.Assumptions, words.Steps, words.Notes = p.Losses, p.Assumptions, p.Steps, p.Notes
		} else {
			words.Refusal = refusal(r)
		}
		plans = append(plans, words)
	}
	return plans
}

// refusal has the reasons that can hold for a member that needs a repair.
func refusal(r diagnose.RepairPlan) string {
	switch {
	case r.Proof.Conflict != nil:
		return r.Proof.Conflict.String()
	case r.Decision.Refusal == member.AlarmUnexplained:
		return "the CORRUPT alarm is raised, and these sources do not show why"
	case r.Decision.Refusal == member.OverQuota:
		return "live data alone fills the quota, so compaction cannot clear NOSPACE"
	}
	return "the member cannot be repaired alone: " + r.Decision.Forbidden.String()
}
