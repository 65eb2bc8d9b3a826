package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// undoPlanner picks the jobs to reverse, and decides whether that is safe.
type undoPlanner struct {
	// named is every target of the command, and active those that have a job to reverse.
	named, active Targets
	jobs          map[*Target]JobState
	plan          *plan.Plan
	outage        Outage
	// holds has the members that are in the active targets now, once those have been read.
	holds []etcd.ID
}

// PlanUndo plans the reversal of each target's last job, or of the one with this ID. A job that stopped half-way always
// comes first. It also returns how much of a cluster that changes.
func (o Outage) PlanUndo(ctx context.Context, id string) (*plan.Plan, Scope, error) {
	ts := o.Targets
	if open, found := ts.unfinished(); found {
		id = open.ID
	}
	p := plan.New("undo")
	u := &undoPlanner{named: ts, jobs: map[*Target]JobState{}, plan: p, outage: o}
	for _, t := range ts {
		if j, found := ts.jobToUndo(t, id); found {
			if err := u.add(ctx, t, j, id); err != nil {
				return nil, Scope{}, err
			}
		}
	}
	if u.active == nil {
		p.Status, p.Summary = plan.Unchanged, "There is nothing to undo in "+prose.List(ts.Names(), 7)+"."
		for _, j := range ts[0].State.Jobs {
			if j.Phase == jobfile.Done {
				p.Notef("the earlier %s %s can still be undone with --job %s", j.Command, j.ID, j.ID)
			}
		}
		return p, Scope{}, ts.checkStrays(ctx, p)
	}
	p.Summary = fmt.Sprintf("Undo the %s of %s.", u.jobs[u.active[0]].Command, prose.List(u.active.Names(), 7))
	if err := u.checkUndoIsSafe(ctx, o.Session); err != nil {
		return p, Scope{}, err
	}
	u.active.checkWipes(p, o.Managed)
	scope, err := u.scope(ctx)
	return p, scope, err
}

// scope takes the API servers down with a whole cluster, whose history goes back, and leaves them up for a part of one.
func (u *undoPlanner) scope(ctx context.Context) (Scope, error) {
	t, s := u.active[0], u.outage.Session
	if u.jobs[t].Join != nil {
		return Scope{}, nil
	}
	if u.jobs[t].Command != "repair" {
		return Scope{Rewrites: true}, nil
	}
	if t.State.Kine || !t.State.HasMember || !u.outage.Managed && !t.State.Supervised() && t.State.Holder == nil {
		return Scope{}, nil
	}
	defer s.CloseSources()
	m, err := t.glance(ctx, s)
	if err != nil {
		return Scope{}, err
	}
	if u.absent(m.Membership) == nil {
		return Scope{Rewrites: true}, nil
	}
	return Scope{Members: m.Membership.Members}, nil
}

// glance reads enough of the member in place to tell who it is and how far it has come.
func (t *Target) glance(ctx context.Context, s *session.Session) (*facts.Source, error) {
	return s.Examine(ctx, t.Site, session.Check{ReadOptions: source.ReadOptions{Depth: mvcc.Heads}})
}

// absent names the members that are not undone.
func (u *undoPlanner) absent(cluster etcd.Membership) (absent []string) {
	for _, member := range cluster.Members {
		if !slices.Contains(u.holds, member.ID) && len(u.those(func(_ *Target, j JobState) bool { return j.Member == member.ID })) == 0 {
			absent = append(absent, member.Label())
		}
	}
	return absent
}

// AfterUndo lists the commands that follow a plan of PlanUndo. None starts etcd where it would found an empty cluster, or on
// a member that may have been removed.
func (ts Targets) AfterUndo(p *plan.Plan) []shell.Command {
	var replacements []shell.Command
	startable := slices.Clone(ts)
	for _, s := range p.Steps {
		undo, ok := s.(step.UndoJob)
		switch {
		case ok && undo.Command == "replace" && undo.How != step.RemoveStaged:
			replacements = append(replacements, shell.Rescue("replace", undo.Target))
		case ok && undo.How == step.TakeOutMember:
			p.Notef(holdsNoMember, undo.Target)
		default:
			continue
		}
		startable = slices.DeleteFunc(startable, func(t *Target) bool { return t.Name == undo.Target })
	}
	return append(startable.StartCommands(), replacements...)
}

const holdsNoMember = "%s is left with no member, so etcd is left stopped there: it would start an empty cluster"

// Undoing is the outage of those targets whose member a plan of PlanUndo changes.
func (o Outage) Undoing(p *plan.Plan) Outage {
	all := o.Targets
	o.Targets = nil
	for _, s := range p.Steps {
		undo, ok := s.(step.UndoJob)
		if ok && (o.Managed || all.named(undo.Target).State.inPlace(undo.Number)) {
			o.Targets = append(o.Targets, all.named(undo.Target))
		}
	}
	if o.Managed { // an undo that was killed may have finished in some of them
		o.Targets = slices.DeleteFunc(slices.Clone(all), func(t *Target) bool { return !slices.Contains(o.Targets, t) && !t.leftStopped() })
	}
	o.sparePods(all)
	return o
}

func (st State) inPlace(job int) bool {
	return slices.ContainsFunc(st.Jobs, func(j JobState) bool { return j.Number == job && j.InPlace })
}

// leftStopped reports whether an undo has put the original back, and has yet to start the services, or a job has
// scaled the target's StatefulSet down.
func (t *Target) leftStopped() bool {
	return t.pod().Recorded && t.pod().Together ||
		slices.ContainsFunc(t.State.Jobs, func(j JobState) bool { return j.Phase == jobfile.Undone && j.Stopped })
}

// finishUndo records that an undo has no services left to start, and drops the journals that only said so.
func (ts Targets) finishUndo(ctx context.Context) error {
	if err := ts.survey(ctx, surveyRequest{Quick: true}); err != nil {
		return err
	}
	for _, t := range ts {
		for _, j := range t.State.Jobs {
			if t.job = j.Number; j.Phase == jobfile.Undone && j.Stopped {
				if err := t.take(ctx, restarted); err != nil {
					return err
				}
			} else if j.Phase == jobfile.Begun && j.Stopped { // it never touched the member, so it has no phase to go back through
				if err := t.take(ctx, remove); err != nil {
					return err
				}
			}
		}
	}
	return ts.Undo(ctx, nil, false)
}

// jobToUndo also takes a job that is hidden in this target, if it is the one to undo in another. A job is undone whole.
func (ts Targets) jobToUndo(t *Target, id string) (JobState, bool) {
	if j, found := t.jobToUndo(id); found {
		return j, true
	}
	for _, other := range ts {
		if theirs, found := other.jobToUndo(id); found {
			if j, shared := t.jobToUndo(theirs.ID); shared {
				return j, true
			}
		}
	}
	return JobState{}, false
}

// wiped reports whether the member that a job installed has been deleted, and the journal has outlasted it.
func (t *Target) wiped(j JobState) bool {
	return j.Phase == jobfile.Done && j.Beside && !t.State.HasMember
}

// noMember refuses a job that can only be reversed by hand.
func (t *Target) noMember(j JobState) error {
	refusal := errs.Refusef(errs.DamagedSource, "%s has no member folder, though job %s installed one", t.Name, j.ID)
	if j.Kept == "" {
		return refusal
	}
	refusal.Because("The original is whole in " + j.Kept + ". Move it to member by hand.")
	if t.State.HasMember || t.State.Kine || j.WALDir != "" {
		return refusal
	}
	return refusal.Try(advice.On(t.Name, shell.Run("mkdir", "-p", t.State.Dir), shell.Run("cp", "-a", j.Kept, t.State.MemberPath()))...)
}

func (t *Target) jobToUndo(id string) (JobState, bool) {
	for _, j := range slices.Backward(t.State.Jobs) {
		wanted := j.ID == id || id == "" && !j.HiddenFromUndo
		if wanted && j.Phase != jobfile.Undone {
			return j, true
		}
	}
	return JobState{}, false
}

// ranSince reports whether etcd has run on the member that a job installed.
func (t *Target) ranSince(j JobState) bool {
	return j.Displaced || j.InPlace && (t.State.Fingerprint != j.After || t.State.Holder != nil)
}

func (t *Target) jobStep(j JobState) step.Job {
	return step.Job{Target: t.Name, Number: j.Number, ID: j.ID, Command: j.Command}
}

// those lists the active targets that pass a test.
func (u *undoPlanner) those(test func(*Target, JobState) bool) Targets {
	return slices.DeleteFunc(slices.Clone(u.active), func(t *Target) bool { return !test(t, u.jobs[t]) })
}

// add plans the reversal of one job in one target.
func (u *undoPlanner) add(ctx context.Context, t *Target, j JobState, id string) error {
	for _, other := range t.State.Jobs {
		if other.Number > j.Number && other.Phase != jobfile.Undone {
			return errs.Refusef(errs.OtherJob, "%s has had a %s since job %s; undo that first", t.Name, other.Command, id)
		}
	}
	if j.WALDir != t.State.WALDir { // the journal knows best where the WAL is
		t.WALDir = j.WALDir
		if err := (Targets{t}).Refresh(ctx, "", false); err != nil {
			return err
		}
	}
	peersUnknown := j.Command == "repair" && j.Members == nil
	if j.Phase == jobfile.Done && !j.InPlace && (!t.wiped(j) || peersUnknown) {
		return t.noMember(j)
	}
	originalChanged, err := originalOp.Call(ctx, t.Host, ref{t.State.Dir, j.Number})
	if err != nil {
		return err
	}
	if originalChanged {
		u.plan.Losses = append(u.plan.Losses, plan.ChangedOriginal{Kept: j.Kept, Command: j.Command})
	}
	undo := step.UndoJob{Job: t.jobStep(j), How: step.PutOriginalBack, KeepPresent: t.ranSince(j) || originalChanged}
	switch {
	case j.Phase == jobfile.Begun:
		undo.How = step.RemoveStaged
	case !j.HadMember:
		undo.How = step.TakeOutMember
	}
	lack, err := roomOp.Call(ctx, t.Host, roomRequest{ref{t.State.Dir, j.Number}, undo.KeepPresent})
	if err != nil {
		return err
	} else if lack.Need > 0 {
		u.plan.Obstacles = append(u.plan.Obstacles, plan.NoRoom{Folder: lack.Folder, Use: plan.ForReturn, Space: lack.Space, Need: lack.Need})
	}
	if j.Join != nil {
		u.plan.Notef("undo puts back the files of %s, and neither the cluster's membership nor etcd's settings. "+
			"A member that has been removed can never rejoin, so etcd is left stopped; replace puts a new one there", t.Name)
	}
	u.jobs[t], u.active = j, append(u.active, t)
	u.plan.Steps = append(u.plan.Steps, undo)
	u.plan.Places = append(u.plan.Places, plan.Place{Place: t.Name, MemberID: j.Member, Free: t.State.Disk.Free})
	return nil
}

// checkUndoIsSafe applies safety rule 7: a cluster that has run is rewound whole or not at all.
func (u *undoPlanner) checkUndoIsSafe(ctx context.Context, s *session.Session) error {
	first := u.jobs[u.active[0]]
	oneJob := len(u.those(func(_ *Target, j JobState) bool { return j.ID != first.ID })) == 0
	someSpanTargets := len(u.those(func(_ *Target, j JobState) bool { return len(j.Places) > 1 })) > 0
	if !oneJob && someSpanTargets {
		return errs.Refusef(errs.OtherJob, "the last jobs in these places are not the same one").
			Because("Name the one to undo with --job, or undo the places of each in turn.")
	}
	// A job that stopped half-way may be absent from a target that was named: it never began there, or is undone.
	if len(u.named) < len(first.Places) || len(u.active) < len(first.Places) && !first.Unfinished() {
		u.plan.Notef("that %s also covered other places, which stay as they are: it was on %s", first.Command, prose.List(first.Places, 7))
	}
	ran := u.those(func(t *Target, j JobState) bool { return j.InPlace && t.ranSince(j) })
	// Only a repair leaves the member in the cluster of its original.
	deleted := u.those(func(t *Target, j JobState) bool { return t.wiped(j) && j.Command == "repair" })
	if len(ran)+len(deleted) == 0 {
		return nil
	}
	if len(ran) > 0 {
		u.plan.Losses = append(u.plan.Losses, plan.RanSince{Program: ran[0].State.Program(), Targets: ran.Names()})
	}
	if len(deleted) > 0 {
		u.plan.Losses = append(u.plan.Losses, plan.DeletedSince{Targets: deleted.Names()})
	}
	if len(u.those(func(_ *Target, j JobState) bool { return j.Reversing() })) > 0 {
		return nil // this was checked when the undo began
	}
	for _, t := range deleted {
		if err := u.requireRecordedMembers(t); err != nil {
			return err
		}
	}
	if err := u.requireWholeClusters(ctx, s, ran); err != nil {
		return err
	}
	if oneJob {
		return nil
	}
	return u.requireCommittedQuorum()
}

// requireWholeClusters refuses to rewind a target unless every member that it now knows of is rewound with it.
func (u *undoPlanner) requireWholeClusters(ctx context.Context, s *session.Session, ran Targets) (err error) {
	defer s.CloseSources()
	now := make([]*facts.Source, len(ran))
	for i, t := range ran {
		if now[i], err = t.glance(ctx, s); err != nil {
			return err
		}
		if u.jobs[t].Join == nil { // the original of a replacement has been removed, and cannot stand for the new member
			u.holds = append(u.holds, now[i].ID())
		}
	}
	for i, t := range ran {
		j, supplanted := u.jobs[t], now[i].Supplanted() != nil
		if j.Command == "repair" && (supplanted || now[i].ID() != j.Member) {
			if err := u.requireRecordedMembers(t); err != nil {
				return err
			}
		}
		// What has supplanted a job's result may list members that never came to be.
		wholeJob := j.Command == "repair" && j.Members != nil || len(j.Places) > 1 && len(u.active) >= len(j.Places)
		if absent := u.absent(now[i].Membership); absent != nil && (!supplanted || !wholeJob) {
			return partialRewind("etcd has run", t, j, absent)
		}
	}
	return nil
}

// requireRecordedMembers is for a repaired member that is gone, so that only the journal knows whom it made promises to.
func (u *undoPlanner) requireRecordedMembers(t *Target) error {
	var cluster etcd.Membership
	for _, id := range u.jobs[t].Members {
		cluster.Members = append(cluster.Members, etcd.Member{ID: id})
	}
	if absent := u.absent(cluster); absent != nil {
		return partialRewind("etcd may have run", t, u.jobs[t], absent).
			Because("The original is whole in " + u.jobs[t].Kept + ", and can be the source of a restore. If the others serve:").
			Try(shell.Rescue("replace", t.Name))
	}
	return nil
}

func partialRewind(ran string, t *Target, j JobState, absent []string) *errs.Error {
	return errs.Refusef(errs.RaftPromise, "%s on %s since the %s, and undo would rewind it without %s", ran, t.Name, j.Command, prose.List(absent, 7)).
		Because("A member must never forget what it has acknowledged to its peers. Undo every member together, replace this one, or restore.",
			"Nothing was changed.")
}

// requireCommittedQuorum is for originals from different moments. They are one cluster only if a majority of them
// holds all that any knew to be committed.
func (u *undoPlanner) requireCommittedQuorum() error {
	var commit etcd.Index
	for _, j := range u.jobs {
		commit = max(commit, j.Commit)
	}
	holders := u.those(func(_ *Target, j JobState) bool { return j.Last >= commit })
	if len(holders) >= etcd.Quorum(len(u.active)) {
		return nil
	}
	return errs.Refusef(errs.RaftPromise, "the members were repaired at different times, and the cluster ran in between").
		Because("Their originals could elect a leader that lacks committed entries. Restore from one of them instead.", "Nothing was changed.")
}

// Undo carries out the steps of PlanUndo. Even with none, it clears away what an earlier undo has left. With managed, the
// journals stay until the services are up, so that the same command can start them after a kill.
func (ts Targets) Undo(ctx context.Context, steps []step.Step, managed bool) error {
	chosen, keep := map[*Target]int{}, map[*Target]bool{}
	for _, s := range steps {
		undo, ok := s.(step.UndoJob)
		if !ok {
			return fmt.Errorf("an undo has no step %T", s)
		}
		t := ts.named(undo.Target)
		chosen[t], keep[t] = undo.Number, undo.KeepPresent
	}
	for _, t := range ts {
		for _, j := range t.State.Jobs {
			var err error
			t.job = j.Number
			switch {
			case j.Phase == jobfile.Undone && j.Stopped && managed:
			case j.Phase == jobfile.Undone && !j.Displaced:
				err = t.take(ctx, remove)
			case j.Number == chosen[t] && managed:
				err = t.take(ctx, stopped)
			case j.Number != chosen[t] && !j.HiddenFromUndo && len(steps) > 0: // so that repeating the undo goes no further back
				err = t.take(ctx, hideFromUndo)
			}
			if err != nil {
				return err
			}
		}
		t.job = chosen[t]
	}
	reverse := ts.reverse
	if managed {
		reverse = ts.putBack
	}
	if err := reverse(ctx, keep); err != nil {
		return errs.From(err).Because("The undo is not finished. Nothing is lost; run it again.")
	}
	return ts.sweep(ctx)
}

// named returns the target that a step names. A session gives no two targets the same name.
func (ts Targets) named(name string) *Target { return ts[slices.Index(ts.Names(), name)] }
