package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Undo is the reversal of each place's last job.
type Undo struct {
	places Targets
	jobs   map[*Target]JobState
	// ran marks the replacements that etcd has run on. keep adds those whose original has changed.
	ran, keep map[*Target]bool
}

// PlanUndo picks the job to reverse in each place, or the one with this ID, and writes what that means into p.
func (ps Targets) PlanUndo(ctx context.Context, s *session.Session, id string, p *plan.Plan) (*Undo, error) {
	u := &Undo{places: ps, jobs: map[*Target]JobState{}, ran: map[*Target]bool{}, keep: map[*Target]bool{}}
	if open, found := ps.unfinished(); found {
		id = open.ID
	}
	var active Targets
	for _, place := range ps {
		for _, j := range place.State.Jobs {
			if j.Phase != journal.Undone && (j.ID == id || id == "" && !j.HiddenFromUndo) {
				u.jobs[place] = j
			}
		}
		j, ok := u.jobs[place]
		if !ok {
			continue
		}
		if later := slices.IndexFunc(place.State.Jobs, func(other JobState) bool { return other.Number > j.Number && other.Phase != journal.Undone }); later >= 0 {
			return nil, errs.Refusef(errs.OtherJob, "%s has had a %s since job %s; undo that first", place.Name, place.State.Jobs[later].Command, id)
		}
		if j.WALDir != place.State.WALDir { // the journal knows best where the WAL is
			place.WALDir = j.WALDir
			if err := (Targets{place}).Refresh(ctx, "", false); err != nil {
				return nil, err
			}
		}
		if j.Phase == journal.Done && !j.InPlace {
			return nil, errs.Refusef(errs.DamagedSource, "%s has no member folder, though job %s installed one", place.Name, j.ID).Because("The original is whole in " + j.Kept + ". Move it to member by hand.")
		}
		place.job, active = j.Number, append(active, place)
		u.ran[place] = j.Displaced || j.InPlace && place.State.Fingerprint != j.After
		changed, err := originalOp.Call(ctx, place.Host, ref{place.State.Dir, j.Number})
		if err != nil {
			return nil, err
		}
		if u.keep[place] = u.ran[place] || changed; changed {
			p.Losses = append(p.Losses, recovery.Lossf(verdict.UnprovenLoss, "the original in %s is not as the %s left it, and may lack data. The files that it replaces are kept until cleanup", j.Kept, j.Command))
		}
		p.Places = append(p.Places, plan.Place{Place: place.Name, MemberID: j.Member, Free: place.State.Disk.Free})
		p.Stepf("%s: %s.", place.Name, describeUndo(j, u.keep[place]))
	}
	if active == nil {
		p.Status, p.Summary = plan.Unchanged, "There is nothing to undo in "+prose.List(ps.Names(), 7)+"."
		for _, j := range ps[0].State.Jobs {
			if j.Phase == journal.Done {
				p.Notef("the earlier %s %s can still be undone with --job %s", j.Command, j.ID, j.ID)
			}
		}
		return u, nil
	}
	p.Summary = fmt.Sprintf("Undo the %s of %s.", u.jobs[active[0]].Command, prose.List(active.Names(), 7))
	p.Blockers = append(p.Blockers, slices.DeleteFunc(slices.Clone(active), func(place *Target) bool { return !u.jobs[place].InPlace }).Blockers(s.Remote())...)
	return u, u.weigh(ctx, s, active, p)
}

func describeUndo(j JobState, keep bool) string {
	step := fmt.Sprintf("put back what %s %s replaced", j.Command, j.ID)
	switch {
	case j.Phase == journal.Begun:
		return fmt.Sprintf("remove what %s %s had staged", j.Command, j.ID)
	case !j.HadMember:
		step = fmt.Sprintf("take out the member that %s %s installed; there was none before", j.Command, j.ID)
	}
	if keep {
		step += ", and keep the present files"
	}
	return step
}

// weigh applies safety rule 7: a cluster that has run is rewound whole or not at all.
func (u *Undo) weigh(ctx context.Context, s *session.Session, active Targets, p *plan.Plan) error {
	first := u.jobs[active[0]]
	oneJob := !slices.ContainsFunc(active, func(place *Target) bool { return u.jobs[place].ID != first.ID })
	if !oneJob && slices.ContainsFunc(active, func(place *Target) bool { return len(u.jobs[place].Places) > 1 }) {
		return errs.Refusef(errs.OtherJob, "the last jobs in these places are not the same one").Because("Name the one to undo with --job, or undo the places of each in turn.")
	}
	// A job that stopped half-way may be absent from a place that was named: it never began there, or is undone.
	if len(u.places) < len(first.Places) || len(active) < len(first.Places) && !first.Unfinished() {
		p.Notef("that %s also covered other places, which stay as they are: it was on %s", first.Command, prose.List(first.Places, 7))
	}
	ran := slices.DeleteFunc(slices.Clone(active), func(place *Target) bool { return !u.ran[place] || !u.jobs[place].InPlace })
	if len(ran) == 0 {
		return nil
	}
	p.Losses = append(p.Losses, recovery.Lossf(verdict.NewerLoss, "%s has run on %s since, and whatever it has acknowledged goes out of service. Those files are kept until cleanup", ran[0].State.Program(), prose.List(ran.Names(), 7)))
	if slices.ContainsFunc(active, func(place *Target) bool { return u.jobs[place].Reversing() }) {
		return nil // this was weighed when the undo began
	}
	defer s.CloseSources()
	for _, place := range ran {
		m, err := s.Examine(ctx, place.Site, session.Check{ReadOptions: source.ReadOptions{Depth: mvcc.Heads}})
		if err != nil {
			return err
		}
		var absent []string
		for _, member := range m.Membership.Members {
			if !slices.ContainsFunc(active, func(other *Target) bool { return u.jobs[other].Member == member.ID }) {
				absent = append(absent, member.Label())
			}
		}
		if absent != nil {
			return errs.Refusef(errs.RaftPromise, "etcd has run on %s since the %s, and undo would rewind it without %s", place.Name, first.Command, prose.List(absent, 7)).
				Because("A member must never forget what it has acknowledged to its peers. Undo every member together, replace this one, or restore.", "Nothing was changed.")
		}
	}
	if oneJob {
		return nil
	}
	// Originals from different moments are one cluster only if a majority of them holds all that any knew to be committed.
	commit := slices.Max(xslices.Map(active, func(place *Target) etcd.Index { return u.jobs[place].Commit }))
	if holders := slices.DeleteFunc(slices.Clone(active), func(place *Target) bool { return u.jobs[place].Last < commit }); len(holders) < etcd.Quorum(len(active)) {
		return errs.Refusef(errs.RaftPromise, "the members were repaired at different times, and the cluster ran in between").
			Because("Their originals could elect a leader that lacks committed entries. Restore from one of them instead.", "Nothing was changed.")
	}
	return nil
}

// Run carries out the undo.
func (u *Undo) Run(ctx context.Context) error {
	for _, place := range u.places {
		chosen := place.job
		for _, j := range place.State.Jobs {
			var err error
			switch place.job = j.Number; {
			case j.Phase == journal.Undone && !j.Displaced:
				err = place.take(ctx, remove)
			case j.Number != chosen && !j.HiddenFromUndo && len(u.jobs) > 0:
				err = place.take(ctx, hideFromUndo)
			}
			if err != nil {
				return err
			}
		}
		place.job = chosen
	}
	if err := u.places.reverse(ctx, u.keep); err != nil {
		return errs.From(err).Because("The undo is not finished. Nothing is lost; run it again.")
	}
	return u.places.sweep(ctx)
}

func (ps Targets) sweep(ctx context.Context) error {
	return ps.each(func(p *Target) error { _, err := sweepOp.Call(ctx, p.Host, p.State.Dir); return err })
}

// Cleanup removes what finished jobs have kept, or only lists it.
func (ps Targets) Cleanup(ctx context.Context, p *plan.Plan, apply bool) error {
	if open, found := ps.unfinished(); found {
		return errs.Refusef(errs.OtherJob, "a %s stopped half-way, and the files that it keeps may be the only whole copy", open.Command).
			Because("Run it again to finish it, or reverse it:").Try(shell.Rescue(slices.Concat([]string{"undo"}, open.Places, []string{"--apply"})...))
	}
	for _, place := range ps {
		for _, j := range place.State.Jobs {
			p.Stepf("%s: remove %s, of %s %s.", place.Name, cmp.Or(j.Kept, "the journal"), j.Command, j.ID)
			if j.Phase == journal.Done && j.After == place.State.Fingerprint {
				p.Notef("%s has not yet run on %s since that %s", place.State.Program(), place.Name, j.Command)
			}
			if place.job = j.Number; apply {
				if err := place.take(ctx, remove); err != nil {
					return err
				}
			}
		}
	}
	switch {
	case len(p.Steps) == 0:
		p.Status, p.Summary = plan.Unchanged, "Nothing is kept in "+prose.List(ps.Names(), 7)+"."
	case !apply:
		p.Summary = "Remove the kept originals. After that, undo is no longer possible."
	default:
		p.Status, p.Summary = plan.Done, "Removed the kept originals."
	}
	if !apply {
		return nil
	}
	return ps.sweep(ctx)
}

// Forget removes the journal of the job that has just run.
func (ps Targets) Forget(ctx context.Context) error { return ps.inTurn(ctx, remove) }
