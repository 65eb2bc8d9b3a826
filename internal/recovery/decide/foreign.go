package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// setAsideForeign finds the whole dbs that are not of the logs' history. A db has no cluster ID, so only its rows can
// show where it belongs.
func (d *decider) setAsideForeign() {
	d.setAsideSeeds()
	for _, r := range d.e.Replicas {
		if _, out := d.foreign[r.ID]; out || r.Damaged || r.Reported != nil {
			continue
		}
		switch c := d.whyForeign(r); {
		case d.leftOver(r):
			d.foreign[r.ID] = verdict.BeforeRestore
			d.clusterLosses = append(d.clusterLosses, verdict.Loss{Cause: verdict.Superseded, Of: r.ID, Other: mainDB(r.ID.Source)})
		case c == nil:
		case r.ID.Source == d.p.Trust:
			d.keepOnly(r.ID.Source)
			return
		case c.Dispute != verdict.RestoredUnderOldLog && d.isAncestor(r):
			d.foreign[r.ID] = verdict.BeforeRestore
			d.assume(verdict.Assumption{Premise: verdict.Ancestor, Of: r.ID})
		case d.p.Trust != "":
			d.foreign[r.ID] = ""
			d.assume(verdict.Assumption{Premise: verdict.Trusted, Of: r.ID})
		default:
			d.foreign[r.ID] = ""
			d.refuse(*c)
		}
	}
}

// leftOver reports whether a spare db lay in the data dir before the restore that began the log beside it.
func (d *decider) leftOver(r evidence.Replica) bool {
	if !d.logged(r.ID.Source) || r.ID.InMainDB() || r.Audit.Tied {
		return false
	}
	return d.e.Source(r.ID.Source).Log.Birth == evidence.Restored && (r.Index > d.lead().Log.End.Index || r.Audit.Misfit())
}

// whyForeign says why a replica is not of the history, or returns nil.
func (d *decider) whyForeign(r evidence.Replica) *verdict.Conflict {
	c, lead := &verdict.Conflict{A: r.ID, B: mainDB(d.lead().Name)}, d.lead().Log
	if d.logged(r.ID.Source) {
		if d.restoredUnderOldLog(r) {
			c.Dispute = verdict.RestoredUnderOldLog
			return c
		}
		return nil
	}
	if r.Audit.Misfit() {
		c.Dispute = verdict.Misfit
		return c
	}
	if r.Audit.Tied {
		return nil
	}
	if d.behindDamagedDB(r) {
		c.Dispute = verdict.Misfit
		return c
	}
	edges := d.edgesToHistory(r)
	unrelated := !slices.ContainsFunc(edges, func(edge evidence.Edge) bool { return edge.Shared > 0 })
	for _, edge := range edges {
		other, _ := d.e.Candidate(edge.A)
		later := r.Index > other.End.Index
		switch {
		case later && edge.OfB.Revision < edge.OfA.Revision && lead != nil:
			c.Dispute = verdict.Misfit
			return c
		case unrelated && (edge.Differ || later && edge.OfA.Revision > 1): // a higher index means nothing in another history
			c.Dispute = verdict.Strangers
			if edge.A.Base == verdict.Empty {
				c.Dispute = verdict.Misfit
			} else {
				c.B = edge.A.Replica
			}
			return c
		}
	}
	// The cluster that a restore replaced had higher indices, and shares the restored rows.
	if d.pastLogs(r) && lead.Birth == evidence.Restored {
		c.Dispute = verdict.NoLink
		return c
	}
	return nil
}

// behindDamagedDB reports whether a replica is past the logs by its index, and by its revision is behind what is left of
// a member's earlier db. Along one history the two rise together.
func (d *decider) behindDamagedDB(r evidence.Replica) bool {
	return d.pastLogs(r) && slices.ContainsFunc(d.e.Candidates, func(c evidence.Candidate) bool {
		remains := c.ID.Base == verdict.Partial || c.ID.Base == verdict.Salvaged
		return remains && d.logged(c.ID.Replica.Source) && c.Start.Index <= d.lastEntry() && c.Start.Revision > r.Revision
	})
}

// pastLogs reports whether a replica's index is past the end of logs that hold a write.
func (d *decider) pastLogs(r evidence.Replica) bool {
	lead := d.lead().Log
	return lead != nil && lead.LastWrite > 0 && r.Index > lead.End.Index
}

// restoredUnderOldLog reports whether a member's db comes from a restore that the log beside it knows nothing of. Only a
// restore gives a db more revisions than entries.
func (d *decider) restoredUnderOldLog(r evidence.Replica) bool {
	own := d.e.Source(r.ID.Source).Log
	if own.Birth == evidence.Restored || own.LastWrite == 0 {
		return false
	}
	// Beside a db that fits the log, one that does not is simply wrong, and the vote deals with it.
	alone := !slices.ContainsFunc(d.e.Replicas, func(other evidence.Replica) bool { return other.Audit.Tied && !other.Damaged })
	// An entry makes one revision at most, so only a restore leaves a db with more revisions than entries.
	onceRestored := r.Revision > etcd.Revision(r.Index)
	unrelatedToLog := !r.Audit.Tied && r.Audit.Misfit()
	return r.JustRestored || alone && unrelatedToLog && onceRestored
}

// edgesToHistory returns the edges from the history's own candidates to a replica from outside. Where the logs have no
// candidate, the replicas with lower indices stand in for it.
func (d *decider) edgesToHistory(r evidence.Replica) (edges []evidence.Edge) {
	whole := d.candidates(func(c evidence.Candidate) bool { return votable(c) && c.ID.Base != verdict.Partial && !d.isForeign(c) })
	ours := slices.DeleteFunc(slices.Clone(whole), func(c evidence.Candidate) bool {
		return c.ID.Base != verdict.Empty && !d.logged(c.ID.Replica.Source)
	})
	if len(ours) == 0 {
		ours = slices.DeleteFunc(slices.Clone(whole), func(c evidence.Candidate) bool {
			return c.ID.Replica.Source == r.ID.Source || c.Start.Index > r.Index
		})
	}
	for _, own := range ours {
		if holds(own, r.ID) {
			return nil
		}
		for _, c := range whole {
			if holds(c, r.ID) {
				edges = append(edges, d.e.Edge(own.ID, c.ID))
			}
		}
	}
	return edges
}

// isAncestor reports whether a replica holds an earlier state of the history's keys, under an index of its own. The
// backup that the cluster was restored from does.
func (d *decider) isAncestor(r evidence.Replica) bool {
	return slices.ContainsFunc(d.edgesToHistory(r), func(edge evidence.Edge) bool {
		rowsAgree := edge.FirstRevision == 0 && edge.Shared > 0
		return rowsAgree && edge.OfB.Revision <= edge.OfA.Revision && d.logged(edge.A.Replica.Source)
	})
}

// keepOnly drops the logs, and every db but those of one source, since the operator trusts a db that does not fit them.
func (d *decider) keepOnly(source string) {
	for _, s := range d.e.Sources {
		if s.Name != source {
			d.leaveOut(s.Name, "")
			d.assume(verdict.Assumption{Premise: verdict.Trusted, Of: verdict.ReplicaID{Source: s.Name}})
		}
	}
	for _, r := range d.e.Replicas {
		if r.ID.Source != source || !r.ID.InMainDB() {
			d.foreign[r.ID] = ""
		}
	}
	d.Logs, d.Committed, d.losses = nil, 0, nil
	var kept []evidence.Candidate
	for _, r := range d.e.Replicas {
		if r.ID == mainDB(source) {
			at := verdict.Point{Index: r.Index, Revision: r.Revision}
			c := evidence.Candidate{ID: evidence.CandidateID{Replica: r.ID, Base: verdict.AsIs}, Start: at, End: at}
			if d.p.At.Index == at.Index || d.p.At.Revision == at.Revision {
				c.Stop = &at
			}
			r.Audit, r.PastCommit = evidence.Audit{}, false
			d.e.Replicas, kept = []evidence.Replica{r}, []evidence.Candidate{c}
		}
	}
	d.e.Candidates, d.e.Edges = kept, nil
}

func (d *decider) isForeign(c evidence.Candidate) bool {
	_, out := d.foreign[c.ID.Replica]
	return out
}

// votable reports whether a candidate was measured before any was wanted, and so has edges.
func votable(c evidence.Candidate) bool {
	return !slices.Contains([]verdict.Base{verdict.Salvaged, verdict.Seed, verdict.Nothing}, c.ID.Base)
}
