package apply

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// Earlier is what the targets show of an earlier run of the same command.
type Earlier struct {
	// Settled means that the plan needs nothing more.
	Settled bool
	// Token is the one that the earlier run chose, to be used again.
	Token string
	// AtTime is the time that its --at-time stood for, likewise.
	AtTime time.Time
	// AtRisk means that the cluster would delete objects if it were started on the result.
	AtRisk bool
}

func (t *Target) last() JobState { return t.State.lastJob() }

func (st State) lastJob() JobState {
	if n := len(st.Jobs); n > 0 {
		return st.Jobs[n-1]
	}
	return JobState{Record: jobfile.Record{Phase: jobfile.Undone}}
}

// choose selects the job with this ID in each target that has it, and returns those.
func (ts Targets) choose(id string) (jobs []JobState) {
	for _, t := range ts {
		t.job = 0
		for _, j := range t.State.Jobs {
			if j.ID == id {
				t.job, jobs = j.Number, append(jobs, j)
			}
		}
	}
	return jobs
}

func (ts Targets) unfinished() (JobState, bool) {
	for _, t := range ts {
		if j := t.last(); j.Unfinished() {
			return j, true
		}
	}
	return JobState{}, false
}

// Resume deals with an earlier job in the targets. It finishes one that was the same command and had begun to swap,
// takes back one that had not, and recognises one that is done. sources is called only if that needs it.
func (ts Targets) Resume(ctx context.Context, p *plan.Plan, job Job, apply bool, sources func() (string, error)) (Earlier, error) {
	open, found := ts.unfinished()
	if !found {
		return ts.recogniseDone(p, job, sources)
	}
	jobs := ts.choose(open.ID)
	has := func(test func(JobState) bool) bool { return slices.ContainsFunc(jobs, test) }
	touched := has(func(j JobState) bool { return j.Phase != jobfile.Begun })
	same := open.Request == job.Request && len(open.Places) == len(ts)
	undoBegun := has(JobState.Reversing) && has(func(j JobState) bool { return j.Installed })
	if touched && (!same || undoBegun) {
		return Earlier{}, errs.Refusef(errs.OtherJob, "a %s of %s, or its undo, stopped half-way", open.Command, prose.List(open.Places, 7)).
			Because("Run that command again, exactly as before, to finish it. Or reverse it first, with undo.").
			Try(open.settle())
	}
	var earlier Earlier
	if same {
		earlier = Earlier{Token: open.Token, AtTime: open.AtTime, AtRisk: open.AtRisk}
	}
	// A job can only be finished if every target has its new member staged and checked.
	allSealed := len(jobs) == len(ts) && !has(func(j JobState) bool { return j.After == "" })
	forward := touched && allSealed && !has(JobState.Reversing)
	switch {
	case !apply && touched:
		earlier.Settled, p.Token = true, open.Token
		p.Summary = fmt.Sprintf("This %s stopped half-way. With --apply it is finished.", open.Command)
		return earlier, nil
	case !apply:
		return earlier, nil
	case !forward:
		if err := ts.reverse(ctx, nil); err != nil {
			return earlier, ts.halfDone(err, "The earlier run could not be taken back.")
		}
		return earlier, ts.Refresh(ctx, job.KeepIn, true)
	}
	if err := ts.inTurn(ctx, fence); errs.IsRefusal(err) {
		return earlier, ts.abandon(ctx, err)
	} else if err != nil {
		return earlier, ts.halfDone(err, "Every new member is staged.")
	}
	earlier.Settled, p.Status, p.Token = true, plan.Done, open.Token
	p.Places = xslices.Map(ts, func(t *Target) plan.Place { return plan.Place{Place: t.Name, MemberID: t.last().Member} })
	p.Summary = fmt.Sprintf("Finished the %s of %s that had stopped half-way.", open.Command, prose.List(ts.Names(), 7))
	return earlier, ts.commit(ctx)
}

func (ts Targets) recogniseDone(p *plan.Plan, job Job, sources func() (string, error)) (Earlier, error) {
	first := ts[0].last()
	untouched, stopped := true, false
	for _, t := range ts {
		j := t.last()
		if j.ID != first.ID || j.Phase != jobfile.Done || j.Request != job.Request || len(j.Places) != len(ts) {
			return Earlier{}, nil
		}
		untouched, stopped = untouched && j.After == t.State.Fingerprint, stopped || j.Stopped && !j.AtRisk
	}
	if !stopped && !untouched {
		return Earlier{}, nil
	}
	if now, err := sources(); err != nil || now != first.Sources {
		return Earlier{}, err
	}
	ts.choose(first.ID)
	p.Status, p.Token = plan.Unchanged, first.Token
	p.Summary = fmt.Sprintf("This %s of %s has already been done. Nothing was changed.", first.Command, prose.List(ts.Names(), 7))
	if stopped {
		p.Status = plan.Planned
		p.Summary = fmt.Sprintf("This %s is installed, but its services have not been seen to come up. With --apply they are started.",
			first.Command)
	}
	return Earlier{Settled: true, Token: first.Token, AtTime: first.AtTime, AtRisk: first.AtRisk}, nil
}

// HalfDone reports whether some target has a job that is not finished.
func (ts Targets) HalfDone() bool {
	_, found := ts.unfinished()
	return found
}
