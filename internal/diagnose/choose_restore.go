package diagnose

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// needsNewCluster reports whether mending the members one by one would leave no quorum.
func (r *roster) needsNewCluster() bool {
	if r.serves() || len(r.members.Members) == 0 {
		return false
	}
	canVote, unseen := r.voters(able...), len(r.unseen())
	// The start script adds a member again only if most of its peers serve, and those that are left may be too few.
	if r.leftByHook() != nil && unseen == 0 && r.voters(unasked) == 0 {
		return true
	}
	// A probe that does not ignore NOSPACE kills each member before the alarm can be cleared.
	full := r.alarmed && etcd.HasAlarm(r.anchor.Alarms, etcd.NoSpace) && unseen == 0 && len(r.members.Members) > 1
	if canVote+unseen < r.members.Quorum() || full && canVote-r.voters(repairable) < r.members.Quorum() {
		return true
	}
	// The members that were not given are taken to be well, until those that were have tried in vain to reach them.
	untried := func(s *seat) bool {
		return s.prerequisites != nil || s.standing != stuck && !s.Log.Shows(EndlessElections)
	}
	return canVote > 0 && canVote < r.members.Quorum() && !slices.ContainsFunc(r.those(able...), untried)
}

// undoReplacements puts back the files that a replace has set aside and cannot go on from, for want of a quorum. They may
// bring that quorum back, and restore would refuse their places as they are.
func (w *wayBuilder) undoReplacements() (found bool) {
	for _, s := range w.seats {
		if job := s.LastJob(); job.Joining && job.Unfinished {
			undo := shell.Rescue("undo", s.Name)
			if advice.Manageable(s.Source) {
				undo = undo.With("--manage-services")
			}
			w.add(advice.Do("A replace cannot be finished without a quorum, so put the old files back first.", undo.With("--apply")), false)
			found = true
		}
	}
	return found
}

// newCluster adds the restore of the whole cluster, and returns what that puts at risk.
func (w *wayBuilder) newCluster() (risk string) {
	r := w.roster
	c, places := r.anchor, r.those(append(able, lost)...)
	started := etcd.Membership{Members: slices.DeleteFunc(slices.Clone(r.members.Members), func(m etcd.Member) bool {
		return c.neverStarted(m) && !slices.ContainsFunc(places, func(s *seat) bool { return s.member.ID == m.ID })
	})}
	started.Members = append(started.Members, r.leftByHook()...)
	restore := advice.NewCluster{Sources: sourcesOf(places), Cluster: started, Flags: c.flags()}
	restore.OthersGone = len(r.those(unreachable)) > 0 || r.voters(able...)+len(r.unseen()) >= r.members.Quorum() || len(r.unseen()) == 0
	for _, other := range c.Cases {
		if other.Usable() && other.Store() == c.Store() && !other.isPlace() {
			restore.Sources = append(restore.Sources, other.Source)
		}
	}
	if pod := c.wholeSet(); pod != nil {
		restore.Set = pod.Whole()
	}
	running := slices.DeleteFunc(slices.Clone(places), func(s *seat) bool { return s.Holder == nil && !s.Supervised() })
	proof := c.Survey.ProofFor(c.Source)
	if at := slices.IndexFunc(places, func(s *seat) bool { return s.Proof != nil }); proof == nil && at >= 0 {
		proof = places[at].Proof
	}
	switch anyHeld := slices.ContainsFunc(places, func(s *seat) bool { return s.Holder != nil }); {
	case anyHeld && restore.Set != "":
		risk, restore.Apply = "No key is at stake: the restore reads every volume, and is refused if its result would lack any.", true
	case anyHeld, proof == nil && r.voters(able...) > 0:
		risk = "Writes that only the other members hold are lost with them. The plan says what the result lacks."
	case proof == nil:
		restore.From, risk = c.backup(), "The data cannot be rebuilt from these files."
	default:
		losses := slices.Concat(proof.Losses, proof.ClusterLosses)
		if !restore.OthersGone { // the command reads the other members' logs too
			losses = slices.DeleteFunc(losses, func(l verdict.Loss) bool { return l.Kind() == verdict.QuorumLoss })
		}
		risk = riskOf(proof, plan.LossesOf(losses))
		restore.Apply = len(losses) == 0 && proof.Conflict == nil && !plan.AlarmUnexplained(proof, false)
	}
	managed := !slices.ContainsFunc(places, func(s *seat) bool { return !advice.Manageable(s.Source) })
	leftOut := func(s *seat) bool { // its pod would start beside the new cluster
		_, seated := replace.Seat(s.Source, started, etcd.Member{})
		return s.Custody.Volume.KeepsID() && !seated
	}
	restore.Apply = restore.Apply && !w.byHand && !slices.ContainsFunc(places, leftOut)
	if stop := (advice.Stop{Members: sourcesOf(running)}); restore.Apply && !managed && len(running) > 0 {
		if restore.Apply = !stop.ByHand(); restore.Apply { // otherwise its plan says what to stop
			w.add(stop, false)
		}
	}
	w.add(restore, false)
	w.unchecked = false // it checks the cluster that it starts, or says how to start it
	return risk
}
