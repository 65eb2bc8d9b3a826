package decide

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// baseLosses is what a candidate lacks, or is not shown to hold, before any entry is replayed on it.
func (d *decider) baseLosses(c evidence.Candidate, way verdict.Derivation) (losses []verdict.Loss) {
	r := d.e.Replica(c.ID.Replica)
	lose := func(l verdict.Loss) {
		l.Of, l.At = r.ID, c.Start
		losses = append(losses, l)
	}
	switch {
	case c.ID.Base == verdict.Seed:
		return nil // byKeyLosses names it
	case c.ID.Base == verdict.Nothing && d.lead().Log.First() == 1:
		lose(verdict.Loss{Cause: verdict.NoBase})
	case c.ID.Base == verdict.Salvaged:
		lose(verdict.Loss{Cause: verdict.Salvage, Salvage: c.Salvage})
	case d.shownWrong(c.ID):
		keys := slices.Concat(verdict.Names(flawedKeys(r.Audit)), verdict.Names(d.defeats[c.ID].Keys))
		lose(verdict.Loss{Cause: verdict.Contradicted, Keys: distinct(keys)})
	case r.Audit.MayBeAhead && !d.borneOut(c, func(other evidence.Replica) bool { return !other.Audit.MayBeAhead }):
		lose(verdict.Loss{Cause: verdict.Misplaced})
	}
	if keys := guessedKeys(r); len(keys) > 0 && !d.borneOut(c, needsNoGuess) {
		lose(verdict.Loss{Cause: verdict.Likeness, Keys: keys})
	}
	replays := slices.ContainsFunc(way.Steps, func(s verdict.Step) bool { return s.Do == verdict.Replay })
	if replays && !d.joined(c) || d.leadsByIndexAlone(c) {
		lose(verdict.Loss{Cause: verdict.Unjoined, Other: mainDB(d.lead().Name)})
	}
	for _, damaged := range d.standing() {
		if edge := d.e.Edge(c.ID, damaged.ID); edge.Differ && d.fitness[damaged.ID] == witness {
			lose(verdict.Loss{Cause: verdict.Dissent, Other: damaged.ID.Replica, Keys: verdict.Names(edge.Keys)})
		}
	}
	return losses
}

// guessedKeys names the rows of a replica that are set right by their likeness to an entry.
func guessedKeys(r evidence.Replica) (keys []string) {
	for _, flaw := range r.Audit.Rotten {
		if flaw.Guessed {
			keys = append(keys, flaw.Key)
		}
	}
	return keys
}

// notRotten names the rows of a base that look rotten and are kept.
func notRotten(r evidence.Replica) []verdict.Assumption {
	rows := r.Audit.Vouched
	if len(rows) == 0 {
		return nil
	}
	return []verdict.Assumption{{Premise: verdict.NotRotten, Of: r.ID, Count: len(rows), Revision: rows[0].Revision}}
}

func needsNoGuess(r evidence.Replica) bool { return guessedKeys(r) == nil }

// borneOut reports whether a candidate leads to some other db that passes a test, or ends where such a db's own does.
func (d *decider) borneOut(c evidence.Candidate, test func(evidence.Replica) bool) bool {
	meets := func(m evidence.Meeting) bool { return m.Outcome == evidence.Equal && test(d.e.Replica(m.Replica)) }
	return slices.ContainsFunc(c.Meetings, meets) || slices.ContainsFunc(d.accepted(), func(other evidence.Candidate) bool {
		return other.End == c.End && test(d.e.Replica(other.ID.Replica))
	})
}

// joined reports whether a candidate's base is shown to share a history with the log (safety rule 9): it is a member's
// own, the log wrote some of its rows, or it has rows in common with a member's.
func (d *decider) joined(c evidence.Candidate) bool {
	r := d.e.Replica(c.ID.Replica)
	if c.ID.Replica == (verdict.ReplicaID{}) || d.logged(r.ID.Source) || r.Audit.Tied {
		return true
	}
	id := c.ID
	if id.Base == verdict.Salvaged {
		id.Base = verdict.Partial
	}
	meetsMember := slices.ContainsFunc(c.Meetings, func(m evidence.Meeting) bool {
		return m.Outcome == evidence.Equal && d.logged(m.Replica.Source)
	})
	return meetsMember || slices.ContainsFunc(d.e.Candidates, func(other evidence.Candidate) bool {
		// The rows that replay wrote are shared whatever the base, so only a db that it did not reach counts.
		reached := c.Meeting(other.ID.Replica).Outcome != ""
		return d.logged(other.ID.Replica.Source) && !reached && d.e.Edge(id, other.ID).Shared > 0
	})
}

// replayLosses is what replaying a candidate through an index cannot be shown to have reproduced.
func (d *decider) replayLosses(c evidence.Candidate, index etcd.Index) (losses []verdict.Loss) {
	for _, doubt := range openDoubts(c, index) {
		losses = append(losses, verdict.Loss{Cause: verdict.Doubt, At: verdict.Point{Index: doubt.Index}, Quirk: doubt.Why})
	}
	return losses
}

// atItsWord names the rows of a base that no log reaches back to, unless another member's db bears them out.
func (d *decider) atItsWord(c evidence.Candidate) []verdict.Assumption {
	r := d.e.Replica(c.ID.Replica)
	fromEmpty := slices.ContainsFunc(d.accepted(), func(other evidence.Candidate) bool {
		return other.ID.Base == verdict.Empty && other.End.Index >= c.Start.Index
	})
	nothingToConfirm := fromEmpty || r.LastRow == 0
	if nothingToConfirm || len(d.Logs) == 0 || c.ID.Base == verdict.Reported || !d.isAccepted(c.ID) {
		return nil
	}
	members := map[etcd.ID]bool{}
	for _, other := range d.accepted() {
		for _, voter := range d.voters() {
			if other.End.Index == c.End.Index && d.speaksFor(other, voter) {
				members[voter] = true
			}
		}
	}
	if len(members) > 1 {
		return nil
	}
	return []verdict.Assumption{{Premise: verdict.DBAtItsWord, Of: r.ID, Revision: r.Audit.CheckedFrom}}
}

// endOfLog looks for a sign that entries once existed beyond the result, and names the first.
func (d *decider) endOfLog(c evidence.Candidate, end verdict.Point) ([]verdict.Loss, []verdict.Assumption) {
	lose := func(cause verdict.Cause, source string, span etcd.Span) ([]verdict.Loss, []verdict.Assumption) {
		return []verdict.Loss{{Cause: cause, Of: mainDB(source), At: end, Span: span}}, nil
	}
	dataDirs := slices.DeleteFunc(slices.Clone(d.e.Sources), func(s evidence.Source) bool { return !s.DataDir })
	lead := d.lead()
	for _, s := range dataDirs {
		switch {
		case d.logged(s.Name) && s.Log.State.Commit > end.Index:
			return lose(verdict.CommitAhead, s.Name, etcd.Span{Last: s.Log.State.Commit})
		case s.Snapshot > end.Index && !slices.Contains(d.LeftOut, s.Name) && (s.Log == nil || d.logged(s.Name)):
			return lose(verdict.SnapshotAhead, s.Name, etcd.Span{Last: s.Snapshot})
		}
	}
	switch {
	case lead.Log == nil && len(dataDirs) > 0:
		return lose(verdict.NoLog, "", etcd.Span{})
	case lead.Log == nil:
		return nil, nil
	case end.Index > lead.Log.End.Index:
		return lose(verdict.DBAhead, lead.Name, etcd.Span{Last: lead.Log.End.Index})
	case d.pastCommit(c):
		return lose(verdict.TailReplaced, c.ID.Replica.Source, etcd.Span{First: d.Committed + 1, Last: lead.Log.End.Index})
	}
	return d.damagedEnding(lead, end)
}

// damagedEnding weighs bytes at the end of the leading log that do not decode.
func (d *decider) damagedEnding(lead evidence.Source, end verdict.Point) ([]verdict.Loss, []verdict.Assumption) {
	log := lead.Log
	// Only a consistent index that is not past them shows that nothing under an unfinished write was applied.
	mayHide := log.Ending.MayHideEntries() || log.Ending.Unfinished() && lead.IndexLost
	switch {
	case mayHide && !d.othersMeetEveryMajority(lead):
		return []verdict.Loss{{Cause: verdict.BadEnding, Of: mainDB(lead.Name), At: end, Ending: log.Ending, Segment: log.LastSegment}}, nil
	case log.Ending.Unfinished() && !mayHide:
		return nil, []verdict.Assumption{{Premise: verdict.UnfinishedWrite, Of: mainDB(lead.Name), Count: int(log.Undecoded)}}
	}
	return nil, nil
}

// dbsAhead is the last net: no db of the history may hold more than the result, unless it is shown to be wrong there.
func (d *decider) dbsAhead(end verdict.Point) (losses []verdict.Loss) {
	for _, r := range d.e.Replicas {
		state := d.verdictOn(r).State
		switch {
		case state == verdict.Foreign, state == verdict.Diverged && r.Index <= end.Index:
		case r.LastRow > end.Revision:
			losses = append(losses, verdict.Loss{Cause: verdict.RevisionAhead, Of: r.ID, Revision: r.LastRow, At: end})
		case r.Index > end.Index && state != verdict.Misindexed:
			losses = append(losses, verdict.Loss{Cause: verdict.AppliedAhead, Of: r.ID, Span: etcd.Span{Last: r.Index}, At: end})
		}
	}
	return losses
}

// v2Loss names the v2 keys that the data dirs hold, which no db has room for.
func (d *decider) v2Loss() []verdict.Loss {
	var keys []string
	for _, s := range d.e.Sources {
		if !slices.Contains(d.LeftOut, s.Name) {
			keys = slices.Concat(keys, s.V2.InSnap, s.V2.InLog)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return []verdict.Loss{{Cause: verdict.V2Store, Keys: distinct(keys)}}
}

func distinct(keys []string) []string { return slices.Compact(slices.Sorted(slices.Values(keys))) }
