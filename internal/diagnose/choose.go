package diagnose

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// A rule says what one member needs. This file makes one way out of all those needs, since what is safe for one member
// depends on the others.

// chooseWayOut gives the cluster's way out to each finding that it deals with.
func chooseWayOut(cases []*Case, findings []Finding) {
	r := newRoster(cases, findings)
	if r == nil {
		return
	}
	way, risk := r.wayOut()
	for i, f := range findings {
		if way == nil || r.seatOf(f) == nil || !asksOfCluster(f) {
			continue
		}
		findings[i].WayOut, findings[i].Need, findings[i].OfCluster = way, f.WayOut, true
		if f.Serious() {
			findings[i].Risk = cmp.Or(risk, f.Risk)
		}
	}
}

// MarkOptional leaves one thing to do. Whoever ran every finding's commands would otherwise follow the way out with a
// restore for a mere warning, or turn auth off.
func MarkOptional(findings []Finding) {
	chosen := slices.ContainsFunc(findings, func(f Finding) bool { return f.OfCluster })
	for i, f := range findings {
		findings[i].Optional = chosen && !f.OfCluster
	}
}

// wayOut takes the least invasive way that leads somewhere. risk is set if the way puts other things at risk than the
// findings say.
func (r *roster) wayOut() (way advice.WayOut, risk string) {
	setIsDown := r.setIsDown()
	if r.halt != nil && (!setIsDown || !yieldsToRestore(r.halt)) {
		return r.halt, ""
	}
	w := &wayBuilder{roster: r}
	w.prerequisites()
	if setIsDown || r.needsNewCluster() {
		if w.undoReplacements() {
			return w.finish(), ""
		}
		risk = w.newCluster()
		return w.finish(), risk
	}
	if !w.bringUp() && w.examineStuck() {
		return w.finish(), ""
	}
	if r.dispute != nil {
		return w.settleDispute(), ""
	}
	risk = w.replaceLost()
	if r.alarmed && len(w.parts) == 0 {
		return r.clearAlarms(), ""
	}
	return w.finish(), risk
}

// wayBuilder puts a way out together from its parts.
type wayBuilder struct {
	*roster
	parts advice.Sequence
	// byHand is set once a part is left to the operator. No later command can then act, since it would run too early.
	byHand bool
	// unchecked is set while the last part has started or stopped something without waiting for it.
	unchecked bool
}

func (w *wayBuilder) add(part advice.WayOut, byHand bool) {
	w.parts, w.byHand, w.unchecked = append(w.parts, part), w.byHand || byHand, true
}

func (w *wayBuilder) finish() advice.WayOut {
	if w.unchecked && !w.byHand {
		w.parts = append(w.parts, w.check())
	}
	switch len(w.parts) {
	case 0:
		return nil
	case 1:
		return w.parts[0]
	}
	return w.parts
}

// check is the diagnosis of every place again.
func (r *roster) check() advice.Check {
	if pod := r.anchor.wholeSet(); pod != nil {
		return advice.Check{Sources: []string{pod.Whole()}, Flags: r.anchor.flags()}
	}
	return advice.Check{Sources: xslices.Map(r.seats, func(s *seat) string { return s.Name }), Flags: r.anchor.flags()}
}

func (w *wayBuilder) prerequisites() {
	for _, s := range w.seats {
		for _, p := range s.prerequisites {
			said := func(part advice.WayOut) bool { return len(p.Commands) == 0 && part.Spell().Text == p.Spell().Text }
			if !slices.ContainsFunc(w.parts, said) { // members may share a setting
				w.add(p, len(p.Commands) == 0)
			}
		}
	}
}

// bringUp repairs and starts the members that can be had as they are, and reports whether there are any.
func (w *wayBuilder) bringUp() bool {
	broken, down := w.those(repairable), w.those(repairable, startable)
	if len(down) == 0 || w.byHand {
		return len(down) > 0
	}
	if only := down[0]; len(down) == 1 && len(broken) == 1 && advice.Manageable(only.Source) {
		only.repair.ManageServices = true
		w.add(only.repair, false)
		w.unchecked = w.alarmed && !only.SingleMember()
		return true
	}
	// A crash loop would spoil the repair of its own member, and of any that draws on it.
	looping := slices.DeleteFunc(slices.Clone(w.seats), func(s *seat) bool {
		draws := func(b *seat) bool { return b == s || slices.Contains(b.repair.With, s.Name) }
		return !s.Supervised() || !slices.ContainsFunc(broken, draws)
	})
	stop := advice.Stop{Members: sourcesOf(looping)}
	if len(looping) > 0 {
		w.add(stop, stop.ByHand())
	}
	for _, s := range broken {
		if w.byHand {
			s.repair.Review = advice.ReviewStop
		}
		w.add(s.repair, false)
	}
	start := advice.Start{Members: sourcesOf(down), Stopped: stop.Members}
	w.add(start, start.ByHand())
	return true
}

// settleDispute waits for the word of any member that is being brought up. None is replaced meanwhile, since it would
// copy the leader, and then vote for it.
func (w *wayBuilder) settleDispute() advice.WayOut {
	if len(w.parts) > 0 {
		w.unchecked = true
		return w.finish()
	}
	way := *w.dispute
	way.AllHeard = len(w.unseen()) == 0 && len(w.those(unasked, unreachable)) == 0
	return way
}

// examineStuck stops the members that run without serving, so that their files can be judged, and reports whether it has
// said what to do about them. Such a member may still vote, so the others must have the quorum without it, or have none.
func (w *wayBuilder) examineStuck() bool {
	members := sourcesOf(w.those(stuck))
	switch {
	case len(members) == 0 || len(w.parts) > 0:
		return false
	case w.voters(unasked) > 0 || w.serves() && w.voters(serving) < w.members.Quorum():
		w.add(advice.Do("Leave every member running: the quorum may depend on the one that serves no client. "+
			"Give diagnose the data dirs of all the members, and that member's log with --log."), true)
	default:
		stop := advice.Stop{Members: members, Why: "A member that serves no client can be stopped, and its files can then be judged. " +
			"If it has only just started, wait for it instead."}
		w.add(stop, stop.ByHand())
	}
	return true
}
