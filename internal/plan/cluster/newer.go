package cluster

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// recordNewerData adds a loss for each target whose data is not shown to be part of the result.
func (p *planner) recordNewerData() {
	for _, target := range p.in.Targets {
		if target.Old == nil {
			continue
		}
		if loss, found := p.newerData(target); found {
			p.Losses = append(p.Losses, loss)
		}
	}
}

// holding is what a target holds, as set against the result.
type holding struct {
	// Summary is of its keys, after a replay of its log where that succeeded.
	mvcc.Summary
	// whole is set if that replay lost nothing, and wrote if the log has any write.
	whole, wrote bool
	// alike and different count the points at which it has the same bytes as the result, and other bytes.
	alike, different int
}

func (p *planner) holdingOf(old *facts.Source) holding {
	keys := &facts.Keys{}
	if old.DB != nil && old.DB.Keys != nil {
		keys = old.DB.Keys
	}
	h := holding{Summary: keys.Summary, whole: old.Proof != nil && len(old.Proof.Losses) == 0, wrote: old.WAL != nil && old.WAL.LastWrite > 0}
	if old.Proof != nil && old.Proof.Refusal() == nil {
		h.Summary = old.Proof.Summary
	}
	h.alike, h.different = keys.CompareSamples(p.in.Image.Rows)
	for _, c := range p.in.Proof.Trail {
		if c.Revision == h.Revision {
			if c.Digest == h.Digest {
				h.alike++
			}
			break
		}
	}
	return h
}

// newerData errs towards loss: a target is cleared only by evidence that the result holds its data, or that the operator
// chose to give that data up. A result that is merely further ahead proves nothing, since it may be of another history.
func (p *planner) newerData(target Target) (loss plan.NewerData, found bool) {
	old, result := target.Old, p.in.Proof
	loss = plan.NewerData{Target: old.Name, ResultRevision: result.Revision, ResultIndex: result.Index, Time: target.HoldsBefore}
	if target.Accounted {
		loss.Sign = plan.InGap
		return loss, !target.HoldsBefore.IsZero()
	}
	holds := p.holdingOf(old)
	loss.Revision = holds.Revision
	carried := p.in.Carried != nil && !p.in.Carried.PointChosen
	if carried {
		loss.ResultRevision, loss.ResultIndex = result.Revision-etcd.Revision(p.in.Carried.Bump), p.in.Carried.Index
	}

	sameKeys := holds.whole && holds.Digest == result.Digest
	laterAuth := sameKeys && old.Proof.Index > loss.ResultIndex && old.Proof.Parts[mvcc.PartAuth] != result.Parts[mvcc.PartAuth]
	hidden := !holds.whole && hidesEntriesAfter(old, loss.ResultIndex)
	empty := holds.Keys == 0 && !holds.wrote && !hidden && (old.DB.Blank() || old.DB.Sound())
	sameCluster := old.WAL != nil && old.WAL.Cluster == p.in.Cluster
	// A db that its own log proves wrong differs from the result, and yet its log is no further ahead.
	provenWrong := holds.whole && slices.ContainsFunc(old.Proof.Verdicts, func(v verdict.Verdict) bool { return v.State.Wrong() })
	onlyWrong := provenWrong && sameCluster && old.Proof.Index <= result.Index
	givenUp := p.in.PointChosen && holds.different == 0 && (holds.alike > 0 || sameCluster)
	logIsAhead := holds.wrote && old.WAL.LastWrite > loss.ResultIndex

	switch {
	case laterAuth && !p.in.PointChosen:
		loss.Sign, loss.Index = plan.OtherAuth, old.Proof.Index
	case empty, sameKeys, onlyWrong, givenUp && target.HoldsBefore.IsZero():
		return loss, false
	case givenUp:
		loss.Sign = plan.BeforeTime
	case holds.Revision > loss.ResultRevision:
		loss.Sign = plan.HigherRevision
	case skipsOver(p.in.Image.Rows, holds.Revision):
		loss.Sign = plan.SkippedRevision
	case holds.different > 0:
		loss.Sign = plan.OtherHistory
	case logIsAhead && (!holds.whole || carried):
		loss.Sign, loss.Index = plan.LaterWrites, old.WAL.LastWrite
	case holds.alike == 0, hidden:
		loss.Sign = plan.NotShownPart
	default:
		return loss, false
	}
	return loss, true
}

// hidesEntriesAfter reports whether the unreadable parts of a target's log may hold entries past an index.
func hidesEntriesAfter(old *facts.Source, index etcd.Index) bool {
	if !old.WALUnreadable() {
		return false
	}
	w := old.WAL
	ending, _ := w.Ending(w.End)
	return ending == wal.Unreadable || wal.Missing(w.Runs, etcd.Span{First: index + 1, Last: w.End.Index}) != nil
}

// skipsOver reports whether a revision falls where a bump left none, so that a higher one says nothing of being newer.
func skipsOver(rows []mvcc.Row, revision etcd.Revision) bool {
	next := rows[mvcc.Search(rows, mvcc.RevKey{Main: revision}):]
	if len(next) == 0 || next[0].Main <= revision {
		return false
	}
	return next[0].Bump() || next[0].Main-revision > plan.BumpMargin/2
}
