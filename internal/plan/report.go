package plan

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// Report is a Plan in words. repair.Plan has the same fields, and documents them.
type Report struct {
	SchemaVersion int          `json:"schema_version"`
	Command       string       `json:"command"`
	Status        Status       `json:"status"`
	Summary       string       `json:"summary"`
	Data          *Data        `json:"data"`
	AtTime        *clock.Point `json:"at_time,omitempty"`
	Backups       []Taken      `json:"backups,omitempty"`
	Losses        []Loss       `json:"losses"`
	GivenUp       GivenUp      `json:"given_up"`
	Assumptions   []Assumption `json:"assumptions"`
	Outlook       string       `json:"outlook,omitempty"`
	AtRisk        []Risk       `json:"at_risk"`
	Unchecked     []Unchecked  `json:"unchecked"`
	HoldBack      []Precaution `json:"hold_back"`
	Steps         []string     `json:"steps"`
	Places        []Place      `json:"places"`
	Notes         []string     `json:"notes"`
	Blockers      []Blocker    `json:"blockers"`
	Next          []string     `json:"next"`
	Back          []string     `json:"back,omitempty"`
	Started       bool         `json:"started,omitempty"`
	Token         string       `json:"token,omitempty"`
	ClusterID     etcd.ID      `json:"cluster_id,omitempty"`
	Binding       Binding      `json:"-"`
}

// Assumption is something that a result rests on, and that nothing proves.
type Assumption struct {
	Kind verdict.Premise `json:"kind"`
	Text string          `json:"text"`
}

// Blocker is an Obstacle in words.
type Blocker struct {
	Reason string `json:"reason"`
	// Flag lifts it, or else Commands do.
	Flag     string   `json:"flag,omitempty"`
	Commands []string `json:"commands,omitempty"`
	// Failure is set when the cause is no safety rule, such as a full disk.
	Failure bool      `json:"-"`
	Code    errs.Code `json:"code,omitempty"`
	// Instead is set when Commands do not lift it, but take the place of the plan.
	Instead bool `json:"instead,omitempty"`
}

// Render puts a plan into words, with commands that reach other hosts as the operator does. No list in the report is
// nil, since null in JSON stands for what could not be read. A nil plan gives a nil report.
func (p *Plan) Render(via shell.Remote) *Report {
	if p == nil {
		return nil
	}
	blockers := xslices.Map(p.Obstacles, func(o Obstacle) Blocker {
		blocker, commands := o.explain()
		blocker.Commands = via.FormatAll(commands)
		return blocker
	})
	report := &Report{
		SchemaVersion: jsonout.SchemaVersion, Command: p.Command, Status: p.Status, Summary: p.headline(),
		Data:        p.Data,
		AtTime:      p.AtTime,
		Backups:     p.Backups,
		Losses:      RenderLosses(p.Losses),
		GivenUp:     p.GivenUp,
		Assumptions: append([]Assumption{}, p.Assumptions...),
		Steps:       xslices.Map(p.Steps, step.Step.String),
		Places:      append([]Place{}, p.Places...),
		Notes:       append([]string{}, p.Notes...),
		Blockers:    blockers,
		Next:        via.FormatAll(p.Next),
		Back:        via.FormatAll(p.Back),
		Started:     p.Started, Token: p.Token, ClusterID: p.ClusterID,
	}
	report.GivenUp.Keys = append([]string{}, p.GivenUp.Keys...)
	p.Risks.render(report, via)
	return report
}
