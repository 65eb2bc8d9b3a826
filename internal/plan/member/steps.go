package member

import (
	"cmp"
	"path"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
)

// Steps lays out a repair that is needed and allowed. in is what d was decided from, and has a Proof, and a Space if
// NOSPACE is to be cleared. logCluster is the cluster ID in the sources' logs, or 0 if none has one.
func Steps(in Input, d Decision, logCluster etcd.ID) plan.Decisions {
	out := plan.Decisions{Losses: d.Losses}
	if d.DB != step.DBSound {
		out.Steps = append(out.Steps, step.ReplaceDB{Why: d.DB})
	}
	if d.LeaveOut != nil {
		out.Steps = append(out.Steps, step.LeaveOut{Files: d.LeaveOut})
	}
	if d.ClearCorrupt {
		out.Steps = append(out.Steps, step.ClearCorrupt{})
	}
	if alarms := in.Proof.Alarms; !d.Lone && len(alarms) > 0 {
		out.Notef("the %s alarm stays, since it must be cleared on all members at once. "+
			"Do that with etcdctl once they run, or use restore instead", alarms[0].Type)
	}
	if d.ClearNoSpace {
		out.Steps = append(out.Steps, step.ClearNoSpace{Revision: in.Proof.Revision, Before: d.Space.Size, After: d.Space.Packed})
	}
	if v := in.Member.Custody.Volume; v.RecordsRemoval() && v.Removal.Member == in.Member.ID() {
		out.Notef("member_removal.log names this member. If its peers confirm that it was removed, it needs replace instead")
	}
	if d.staysFull() {
		out.Notef("live data alone seems to fill the quota, so NOSPACE will come back unless you raise --quota-backend-bytes: %s",
			prose.List(plan.LargestPrefixes(d.Space.Prefixes), 3))
	}

	out.Steps = append(out.Steps, plan.BumpPastLosses(d.Losses, in.Proof.Revision, in.Sources)...)

	w := cmp.Or(in.Member.WAL, &facts.WAL{})
	swap := step.Swap{Member: w.Member, Commit: w.State.Commit, Last: w.End.Index}
	if d.WAL.NeedsNewWAL() {
		log := newWAL(in, d, logCluster)
		swap.Member, out.Steps = log.Member, append(out.Steps, log)
		if w.Member == 0 && len(log.Membership.Removed) > 0 {
			out.Notef("only the WAL held the cluster ID, so the cluster gets a new one, %s", log.Cluster)
		}
	} else {
		swap.Segments, swap.Snaps = filesOf(in.Member, ".wal"), filesOf(in.Member, ".snap")
	}
	if d.WAL == step.WALBadTail {
		out.Steps = append(out.Steps, step.TrimWAL{File: "wal/" + w.Segments[len(w.Segments)-1].Name, Offset: w.Damage[0].Offset})
	}
	out.Steps = append(out.Steps, swap)
	return out
}

// newWAL keeps the member's identity and never lowers its term. A vote counts only in the term in which it was cast.
func newWAL(in Input, d Decision, logCluster etcd.ID) step.NewWAL {
	m, proof, w := in.Member, in.Proof, cmp.Or(in.Member.WAL, &facts.WAL{})
	s := step.NewWAL{
		Why: d.WAL, Member: w.Member, Cluster: w.Cluster,
		State:      wal.HardState{Term: max(w.State.Term, w.End.Term, proof.Term), Commit: proof.Index},
		Snapshot:   wal.Position{Index: proof.Index, Term: proof.Term},
		Membership: d.newMembers, Version: cmp.Or(proof.Version, m.Version),
		KeepV2: len(m.V2InSnap) > 0,
		Tail:   d.tail, TailEnd: w.End.Index,
	}
	if s.State.Term == w.State.Term {
		s.State.Vote = w.State.Vote
	}
	if s.Member == 0 {
		self, _ := d.View(m).Self()
		s.Member, s.Cluster = self.ID, cmp.Or(logCluster, etcd.ClusterID([]etcd.ID{self.ID}))
	}
	return s
}

// View is a copy of a member's Facts with the decision's Membership, for finding the member's own entry in that.
func (d Decision) View(m *facts.Source) *facts.Source {
	view := *m
	view.Membership = d.Membership
	return &view
}

func filesOf(m *facts.Source, extension string) (files []step.File) {
	for _, f := range m.Files {
		if f.Mode.IsRegular() && path.Ext(f.Name) == extension && m.UnreadableIn(f.Name) == nil {
			files = append(files, step.File{Name: f.Name, Size: f.Size})
		}
	}
	return files
}
