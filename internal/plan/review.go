package plan

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
)

// Signature tells whether two requests are the same.
func Signature[T any](request T) string {
	data, _ := json.Marshal(request) // requests are plain data
	return fmt.Sprintf("%x", sha256.Sum256(data))[:32]
}

// Input is the fingerprint that a source or target had when a plan was made.
type Input struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
}

// Reviewed is a plan as the operator saw it. A plan holds no rows, so applying it later means rebuilding the state from
// the sources. Reviewed sees to it that what is then carried out is what was seen. A nil *Reviewed accepts any plan.
type Reviewed struct {
	inputs []Input
	result outcome
	// whole is set for a plan that this process made. A saved one may come from a release that worded things otherwise,
	// and may be applied to only some of its targets, so only its fingerprints and its result bind.
	whole   bool
	steps   []string
	losses  []string
	buckets [sha256.Size]byte
}

// outcome identifies the keys that a plan leads to. It is zero for a plan without data.
type outcome struct {
	revision etcd.Revision
	hash     uint32
}

func outcomeOf(d *Data) outcome {
	if d == nil {
		return outcome{}
	}
	return outcome{d.Revision, d.Hash}
}

// Review records a plan, and the fingerprints of its targets.
func Review(p *Plan, targets []Input) *Reviewed {
	r := &Reviewed{inputs: targets, result: outcomeOf(p.Data), whole: true, buckets: p.buckets}
	for _, s := range p.Steps {
		if _, onServices := s.(step.Services); !onServices { // a plan that is drawn once they have stopped lacks these
			r.steps = append(r.steps, s.String())
		}
	}
	for _, l := range RenderLosses(p.Losses) {
		r.losses = append(r.losses, fmt.Sprint(l.Text, l.Keys))
	}
	return r
}

// OrReview returns what a further attempt must be held to. Once a plan has been reviewed, that stays the one that binds:
// a plan that a refused attempt drew in its place is one that nobody has seen.
func (r *Reviewed) OrReview(p *Plan, targets []Input) *Reviewed {
	if r != nil {
		return r
	}
	return Review(p, targets)
}

// ReviewSaved records what a plan file promises.
func ReviewSaved(inputs []Input, result *Data) *Reviewed {
	return &Reviewed{inputs: inputs, result: outcomeOf(result)}
}

// BindsSources reports whether CheckInputs needs the sources' fingerprints too, which cost a pass over their files.
func (r *Reviewed) BindsSources() bool { return r != nil && !r.whole }

// Check is CheckInputs and then CheckPlan.
func (r *Reviewed) Check(now []Input, p *Plan) error {
	if err := r.CheckInputs(now); err != nil {
		return err
	}
	return r.CheckPlan(p)
}

// CheckInputs refuses unless each input is as it was.
func (r *Reviewed) CheckInputs(now []Input) error {
	if r == nil {
		return nil
	}
	for _, in := range now {
		at := slices.IndexFunc(r.inputs, func(old Input) bool { return old.Name == in.Name })
		changed := at >= 0 && r.inputs[at] != in
		if changed || at < 0 && r.whole {
			return errs.Refusef(errs.InputChanged, "%s has changed since the plan was made", in.Name).
				Because("The plan may no longer be right, so nothing was written. Make a new one.")
		}
	}
	return nil
}

// CheckPlan refuses unless the plan that is about to be carried out is the one that was reviewed.
func (r *Reviewed) CheckPlan(p *Plan) error {
	if r == nil {
		return nil
	}
	now := Review(p, nil)
	var refusal *errs.Error
	switch {
	case now.result != r.result:
		refusal = errs.Refusef(errs.InputChanged, "the plan promised revision %d with hash %d, and its sources now give revision %d with hash %d",
			r.result.revision, r.result.hash, now.result.revision, now.result.hash)
	case r.whole && !slices.Equal(now.steps, r.steps):
		refusal = errs.Refusef(errs.InputChanged, "the %s would now take other steps than those of the plan", p.Command)
	case r.whole && now.buckets != r.buckets:
		refusal = errs.Refusef(errs.InputChanged, "the sources now give other leases, users, members or alarms than when the plan was made")
	case r.whole && !slices.Equal(now.losses, r.losses):
		refusal = errs.Refusef(errs.InputChanged, "the %s would now have other losses than those of the plan", p.Command)
	default:
		return nil
	}
	return refusal.Because("Nothing was written. Make a new plan.")
}

// Permit is CheckPlan, and then refuses a plan that has obstacles.
func (r *Reviewed) Permit(p *Plan) error {
	if err := r.CheckPlan(p); err != nil {
		return err
	}
	return p.Refusal()
}

// Approval is what the operator adds to a plan that they have reviewed. repair.Approval has the same fields.
type Approval struct {
	AcceptDataLoss    bool
	OldMembersStopped bool
}

// Binding ties a report to the command that made it.
type Binding struct {
	apply func(context.Context, Approval) (*Report, error)
}

// Bind gives a report that is still to be carried out the means to be applied. apply must hold what it carries out to a
// Reviewed.
func Bind(r *Report, apply func(context.Context, Approval) (*Report, error)) {
	if r.Status == Planned {
		r.Binding = Binding{apply}
	}
}

// ApplyBound carries out the plan that a report describes.
func ApplyBound(ctx context.Context, r *Report, approval Approval) (*Report, error) {
	switch {
	case r.Binding.apply != nil:
		return r.Binding.apply(ctx, approval)
	case r.Status == Done || r.Status == Unchanged:
		return r, nil
	}
	return nil, errs.Usagef("this %s plan cannot be applied as a value", r.Command).
		Because("Only a plan that this process has drawn in full can be. To keep one for later, save it to a file and apply that.")
}
