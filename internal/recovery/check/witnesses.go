package check

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/raftview"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// nothingOverruled holds that wherever a db contradicts the result, the log settles it, or the decision names it.
func (t trial) nothingOverruled() error {
	if t.inexact() {
		return nil
	}
	for _, d := range t.ourDBs() {
		if ours, theirs := t.contradictions(d); len(ours)+len(theirs) > 0 && !t.excused(d, ours) {
			return NothingOverruled.fails("%s differs in %s", d, t.describe(slices.Concat(ours, theirs)[0]))
		}
		// Before 3.5 a db's small buckets can be ahead of its index.
		level := d.Whole() && t.hasApplied(d) && d.Revision() == t.Image.Revision() && d.ClusterVersion().AtLeast(5, 0)
		if parts := mvcc.DifferingParts(t.Image.BucketDigests(), d.BucketDigests()); level && len(parts) > 0 && !t.excused(d, nil) {
			return NothingOverruled.fails("%s differs in its %s", d, parts[0])
		}
	}
	return nil
}

// hasApplied reports whether a db is at the result's index, or lacks only entries that change nothing, such as a new leader's.
func (t trial) hasApplied(d db) bool {
	if d.Index() >= t.Result.End.Index {
		return d.Index() == t.Result.End.Index
	}
	rest := t.log.Between(d.Index(), t.Result.End.Index)
	return etcd.Index(len(rest)) == t.Result.End.Index-d.Index() && !slices.ContainsFunc(rest, func(e wal.Entry) bool { return !e.Op.Inert() })
}

// contradictions returns the rows of the result, and of a db, that cannot both be of one history.
func (t trial) contradictions(d db) (ours, theirs []mvcc.Row) {
	through, compacted := min(d.Revision(), t.Image.Revision()), max(d.Compacted(), t.Image.Compacted())
	a, b := mvcc.Through(t.Image.Rows, through), mvcc.Through(d.Rows, through)
	// Damage, or a compaction past the earlier of the two, can have taken any row away.
	complete := d.Whole() && compacted <= through
	if complete && !slices.EqualFunc(a, b, mvcc.Row.Same) {
		compactedA, compactedB := mvcc.Compact(t.pool, a, compacted), mvcc.Compact(t.pool, b, compacted)
		defer mvcc.Discard(compactedA, a)
		defer mvcc.Discard(compactedB, b)
		a, b = compactedA, compactedB
	}
	for diff := range mvcc.Differences(a, b) {
		if diff.A != nil && (complete || diff.B != nil) {
			ours = memory.Append(ours, *diff.A)
		}
		if diff.B != nil && (complete || diff.A != nil) {
			theirs = memory.Append(theirs, *diff.B)
		}
	}
	return ours, theirs
}

// excused reports whether a db may differ from the result, which has these rows that it has not.
func (t trial) excused(d db, ours []mvcc.Row) bool {
	v := t.verdictOn(d.id)
	dissents := slices.ContainsFunc(t.Result.Losses, func(l verdict.Loss) bool { return l.Cause == verdict.Dissent && l.Other == d.id })
	switch {
	case dissents, t.Trust != "" && t.Trust != d.id.Source && t.names(verdict.Trusted, d.id):
		return true
	case t.names(verdict.Outvoted, d.id) && t.quorumAgrees(d):
		return true
	case v.State == verdict.Damaged && d.id.SameFile(t.Result.Replica) && d.id != t.Result.Replica:
		return true // the result is from the commit before the damage
	case t.assumes(verdict.DBStands) && v.State.Agrees() && len(ours) == 0:
		return true
	}
	blamed := v.State.Wrong() || v.State == verdict.Damaged
	return blamed && t.logSettles(d, ours)
}

// logSettles reports whether the log wrote each of some rows that a db lacks, or asks for a change by which the db can
// have lost it.
func (t trial) logSettles(d db, ours []mvcc.Row) bool {
	reach := t.requests.newReach()
	defer reach.done()
	for i := range t.requests.changes {
		reach.add(&t.requests.changes[i])
	}
	return !slices.ContainsFunc(ours, func(row mvcc.Row) bool {
		theirs, placed := rowAt(d.Rows, row.RevKey())
		otherBytes := placed && !theirs.Same(row) && (theirs.Key == row.Key || !t.requests.wrote(theirs))
		return !t.requests.wrote(row) && (otherBytes || !reach.covers(row.Key, row.Lease))
	})
}

// quorumAgrees counts again the voters that side with the result against a db.
func (t trial) quorumAgrees(against db) bool {
	voters, err := t.voters(true)
	if err != nil {
		return false
	}
	ours, theirs := t.contradictions(against)
	inDispute := func(row mvcc.Row) bool {
		_, a := rowAt(ours, row.RevKey())
		_, b := rowAt(theirs, row.RevKey())
		return a || b
	}
	agreeing := map[etcd.ID]bool{}
	for _, s := range t.ours() {
		isVoter := s.Log != nil && slices.Contains(voters, s.Log.Member)
		hasDB := s.DB != nil && !s.DB.Blank()
		if !isVoter || !hasDB || s.Name == against.id.Source {
			continue
		}
		own := db{DB: s.DB.DB}
		a, b := t.contradictions(own)
		sidesWithResult := !slices.ContainsFunc(slices.Concat(a, b), inDispute)
		grounds := t.verdictOn(dbsOf(s)[0].id).Grounds
		if sidesWithResult || grounds == verdict.ByReplay || grounds == verdict.ByLikeness {
			agreeing[s.Log.Member] = true
		}
	}
	return len(agreeing) >= max(2, etcd.Quorum(len(voters)))
}

// furthest returns the source of ours whose log would win an election, or nil.
func (t trial) furthest() (lead *source.Contents) {
	for _, s := range t.ours() {
		if s.Log != nil && s.Log.End().Index > 0 && (lead == nil || s.Log.End().Compare(lead.Log.End()) > 0) {
			lead = s
		}
	}
	return lead
}

// voters returns those at the end of the furthest log, or at its commit index.
func (t trial) voters(committed bool) ([]etcd.ID, error) {
	lead := t.furthest()
	if lead == nil {
		return nil, nil
	}
	eras, members, err := raftview.Latest(lead)
	if then, known := eras.At(lead.Log.State.Commit); committed && known {
		members = then
	}
	return members.ConfState().Voters, err
}

// nothingLeftOut holds that each source or db that is set aside is named, on grounds that can be so.
func (t trial) nothingLeftOut() error {
	named := func(id verdict.ReplicaID) bool {
		superseded := slices.ContainsFunc(t.Decision.ClusterLosses, func(l verdict.Loss) bool {
			return l.Cause == verdict.Superseded && l.Of.Source == id.Source
		})
		trustedWithoutItsLog := t.Trust == id.Source && len(t.Decision.Logs) == 0
		return superseded || t.Trust != "" && (t.names(verdict.Trusted, id) || trustedWithoutItsLog)
	}
	for _, s := range t.sources {
		if slices.Contains(t.Decision.LeftOut, s.Name) && !named(verdict.ReplicaID{Source: s.Name}) {
			return NothingLeftBehind.fails("%s is left out", s.Name)
		}
		for _, d := range dbsOf(s) {
			earlier := t.names(verdict.Ancestor, d.id) && (d.Revision() <= t.Image.Revision() || t.partial())
			if t.verdictOn(d.id).State == verdict.Foreign && !named(d.id) && !earlier && !t.isSeed(d.id) {
				return NothingLeftBehind.fails("%s is left out", d)
			}
		}
	}
	return nil
}

// partial reports whether the result is meant to stop short of the end of the log.
func (t trial) partial() bool { return t.Member != "" || t.At != verdict.Point{} }

// nothingBeyond holds that no source has come further than the result, unless a loss says that something may be missing.
// A member's repair must hold all that the member knows to be committed, and nothing that no one does.
func (t trial) nothingBeyond() error {
	if len(t.Result.Losses) > 0 || t.At != (verdict.Point{}) {
		return nil
	}
	end := t.Result.End
	var committed etcd.Index
	for _, s := range t.ours() {
		if s.Log == nil {
			continue
		}
		committed = max(committed, s.Log.State.Commit)
		switch {
		case t.Member != "" && s.Name != t.Member:
		case s.Log.State.Commit > end.Index:
			return NothingLeftBehind.fails("%s has committed entry %d, and the result ends at %d", s.Name, s.Log.State.Commit, end.Index)
		case t.Member == "" && s.Log.End().Compare(end) > 0:
			return NothingLeftBehind.fails("the log of %s goes on to entry %d, and the result ends at %d", s.Name, s.Log.End().Index, end.Index)
		}
	}
	for _, d := range t.ourDBs() {
		committed = max(committed, d.Index())
		state := t.verdictOn(d.id).State
		switch {
		case t.Member != "" && (d.id != verdict.ReplicaID{Source: t.Member, File: verdict.MainDB} || state.Wrong()):
		case d.Index() > end.Index && state != verdict.Misindexed:
			return NothingLeftBehind.fails("%s has applied entry %d, and the result ends at %d", d, d.Index(), end.Index)
		case d.Whole() && d.Revision() > t.Image.Revision() && state != verdict.Diverged:
			return NothingLeftBehind.fails("%s has revision %d, and the result ends at %d", d, d.Revision(), t.Image.Revision())
		}
	}
	if t.Member != "" && end.Index > committed && t.Result.Base != verdict.Rewound {
		return StepsTile.fails("it would put entry %d, which no source knows to be committed, into one member's db", end.Index)
	}
	return nil
}

// nothingOnLoosePages holds that a db which has lost its index has no later row than a result that is called whole.
func (t trial) nothingOnLoosePages(ctx context.Context) error {
	if len(t.Result.Losses) > 0 || t.partial() {
		return nil
	}
	for _, d := range t.ourDBs() {
		if d.Whole() || d.Index() != 0 {
			continue
		}
		found, err := d.Carve(ctx)
		if err != nil {
			return err
		}
		if n := len(found.Rows); n > 0 && found.Rows[n-1].Main > t.Image.Revision() {
			return NothingLeftBehind.fails("%s has revision %d on a loose page, and the result ends at %d", d, found.Rows[n-1].Main, t.Image.Revision())
		}
	}
	return nil
}

// enoughLogs holds that a result with no loss at all has a whole log from every majority of the voters.
func (t trial) enoughLogs() error {
	dataDir := slices.ContainsFunc(t.sources, func(s *source.Contents) bool { return s.Kind.OfMember() })
	if t.partial() || !dataDir || len(t.Result.Losses)+len(t.Decision.ClusterLosses) > 0 {
		return nil
	}
	lead := t.furthest()
	if lead == nil || lead.Log.End().Index < t.Result.End.Index {
		return EnoughLogs.fails("no log reaches its last entry, %d", t.Result.End.Index)
	}
	voters, err := t.voters(false)
	if err != nil {
		return err
	}
	absent := slices.DeleteFunc(slices.Clone(voters), func(id etcd.ID) bool {
		return slices.Contains(t.elsewhere, id) || slices.ContainsFunc(t.ours(), func(s *source.Contents) bool {
			if s.Log == nil {
				return false
			}
			onlyVoter := s.Log.Member == 0 && len(voters) == 1 // the log has lost the record that names its member
			return (s.Log.Member == id || onlyVoter) && t.endsWhole(s)
		})
	})
	if len(voters) > 0 && len(absent) >= etcd.Quorum(len(voters)) {
		return EnoughLogs.fails("%d of %d voters have no whole log at hand", len(absent), len(voters))
	}
	return nil
}

func (t trial) endsWhole(s *source.Contents) bool {
	ending, _ := s.Log.Ending(s.Log.End())
	named := t.names(verdict.UnfinishedWrite, verdict.ReplicaID{Source: s.Name, File: verdict.MainDB})
	return ending == wal.CleanEnd || ending == wal.TornWrite || ending == wal.StrayBytes && named
}
