package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// Earlier is what the places show of an earlier run of the same command.
type Earlier struct {
	// Settled means that the plan needs nothing more.
	Settled bool
	// Token is the one that the earlier run chose, to be used again.
	Token string
	// Stopped means that its services have yet to be started.
	Stopped bool
}

func (p *Target) last() JobState {
	if n := len(p.State.Jobs); n > 0 {
		return p.State.Jobs[n-1]
	}
	return JobState{Record: jobfile.Record{Phase: jobfile.Undone}}
}

// choose selects the job with this ID in each place that has it, and returns those.
func (ps Targets) choose(id string) (jobs []JobState) {
	for _, p := range ps {
		p.job = 0
		for _, j := range p.State.Jobs {
			if j.ID == id {
				p.job, jobs = j.Number, append(jobs, j)
			}
		}
	}
	return jobs
}

func (ps Targets) unfinished() (JobState, bool) {
	for _, p := range ps {
		if j := p.last(); j.Unfinished() {
			return j, true
		}
	}
	return JobState{}, false
}

// Resume deals with an earlier job in the places. It finishes one that was the same command and had begun to swap,
// takes back one that had not, and recognises one that is done. sources is called only if that needs it.
func (ps Targets) Resume(ctx context.Context, p *plan.Plan, job Job, apply bool, sources func() (string, error)) (Earlier, error) {
	open, found := ps.unfinished()
	if !found {
		return ps.recogniseDone(p, job, sources)
	}
	jobs := ps.choose(open.ID)
	has := func(test func(JobState) bool) bool { return slices.ContainsFunc(jobs, test) }
	touched := has(func(j JobState) bool { return j.Phase != jobfile.Begun })
	same := open.Request == job.Request && len(open.Places) == len(ps)
	undoBegun := has(JobState.Reversing) && has(func(j JobState) bool { return j.Installed })
	if touched && (!same || undoBegun) {
		return Earlier{}, errs.Refusef(errs.OtherJob, "a %s of %s, or its undo, stopped half-way", open.Command, prose.List(open.Places, 7)).
			Because("Run that command again, exactly as before, to finish it. Or reverse it first:").
			Try(UndoCommand(open.Places))
	}
	var earlier Earlier
	if same {
		earlier = Earlier{Token: open.Token, Stopped: open.Stopped}
	}
	// A job can only be finished if every target has its new member staged and checked.
	allSealed := len(jobs) == len(ps) && !has(func(j JobState) bool { return j.After == "" })
	forward := touched && allSealed && !has(JobState.Reversing)
	switch {
	case !apply && touched:
		earlier.Settled, p.Token = true, open.Token
		p.Summary = fmt.Sprintf("This %s stopped half-way. With --apply it is finished.", open.Command)
		return earlier, nil
	case !apply:
		return earlier, nil
	case !forward:
		if err := ps.reverse(ctx, nil); err != nil {
			return earlier, ps.halfDone(err, "The earlier run could not be taken back.")
		}
		return earlier, ps.Refresh(ctx, job.KeepIn, true)
	}
	if err := ps.inTurn(ctx, fence); errs.IsRefusal(err) {
		return earlier, ps.abandon(ctx, err)
	} else if err != nil {
		return earlier, ps.halfDone(err, "Every new member is staged.")
	}
	earlier.Settled, p.Status, p.Token = true, plan.Done, open.Token
	p.Places = xslices.Map(ps, func(place *Target) plan.Place { return plan.Place{Place: place.Name, MemberID: place.last().Member} })
	p.Summary = fmt.Sprintf("Finished the %s of %s that had stopped half-way.", open.Command, prose.List(ps.Names(), 7))
	return earlier, ps.commit(ctx)
}

func (ps Targets) recogniseDone(p *plan.Plan, job Job, sources func() (string, error)) (Earlier, error) {
	first := ps[0].last()
	untouched, stopped := true, false
	for _, place := range ps {
		j := place.last()
		if j.ID != first.ID || j.Phase != jobfile.Done || j.Request != job.Request || len(j.Places) != len(ps) {
			return Earlier{}, nil
		}
		untouched, stopped = untouched && j.After == place.State.Fingerprint, stopped || j.Stopped
	}
	if !stopped && !untouched {
		return Earlier{}, nil
	}
	if now, err := sources(); err != nil || now != first.Sources {
		return Earlier{}, err
	}
	ps.choose(first.ID)
	p.Status, p.Token = plan.Unchanged, first.Token
	p.Summary = fmt.Sprintf("This %s of %s has already been done. Nothing was changed.", first.Command, prose.List(ps.Names(), 7))
	if stopped {
		p.Status = plan.Planned
		p.Summary = fmt.Sprintf("This %s is installed, but its services have not been seen to come up. With --apply they are started.",
			first.Command)
	}
	return Earlier{Settled: true, Token: first.Token, Stopped: stopped}, nil
}

// HalfDone reports whether some place has a job that is not finished.
func (ps Targets) HalfDone() bool {
	_, found := ps.unfinished()
	return found
}
