package member

import (
	"path"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func (p *planner) dbFault() step.DBFault {
	db := p.member.DB
	switch {
	case p.dbUnreadable():
		return step.DBUnreadable
	case db.Blank():
		return p.blankDBFault()
	case !db.Sound():
		return step.DBDamaged
	case p.verdict.State == verdict.Corrupt:
		return step.DBCorrupt
	case p.verdict.State == verdict.Misindexed:
		return step.DBMisindexed
	case p.verdict.State == verdict.Diverged:
		return step.DBDiverged
	case p.in.Forecast.Fails == forecast.DBSnapshot:
		return step.DBBehindSnapshot
	case p.Lone && slices.ContainsFunc(p.member.Broken, facts.BrokenSegment.CanPutBack):
		return step.DBLacksCutWrites
	}
	return step.DBSound
}

// dbUnreadable reports whether the disk has lost any of the db, or of the one that etcd would put in its place.
func (p *planner) dbUnreadable() bool {
	m, snapshot := p.member, p.in.Forecast.Snapshot
	if spare := m.SnapDB(snapshot); spare != nil && m.DB.IndexOrZero() < snapshot && m.UnreadableIn(spare.File) != nil {
		return true
	}
	return m.UnreadableIn(source.DBName) != nil
}

// unreadableExtras names the unreadable files that are neither the db nor a segment of the WAL.
func unreadableExtras(m *facts.Source) (names []string) {
	for _, u := range m.Unreadable {
		if u.File != "" && u.File != source.DBName && path.Ext(u.File) != ".wal" {
			names = append(names, u.File)
		}
	}
	return slices.Compact(names)
}

// blankDBFault holds a blank db against a member only if the member has had data, and etcd would not fill it by itself.
func (p *planner) blankDBFault() step.DBFault {
	m, start := p.member, p.in.Forecast
	logShowsData := m.WAL.HasRecords() && (m.WAL.LastWrite > 0 || start.Snapshot > 0)
	hadData := len(m.Snaps) > 0 || logShowsData
	installsSnapDB := m.DB != nil && start.Starts() && m.SnapDB(start.Snapshot) != nil
	if hadData && !installsSnapDB {
		return step.DBBlank
	}
	return step.DBSound
}

func (p *planner) walFault() step.WALFault {
	m, w, start := p.member, p.member.WAL, p.in.Forecast
	switch {
	case m.WALUnreadable():
		return step.WALUnreadable
	case !w.HasRecords() && m.DB.Blank() && len(m.Snaps) == 0:
		return step.WALSound
	case !w.HasRecords():
		return step.WALMissing
	case damagedBeforeTail(w):
		return step.WALDamaged
	case w.State.Commit > w.End.Index, start.Fails == forecast.CommitRange:
		return step.WALCommitOutOfRange
	case p.dbPastLog():
		return step.WALBehindDB
	case !leadsOnFromSnapshot(w, start):
		return step.WALNoSnapshot
	case start.Fails == forecast.BeforeDowngrade:
		return step.WALBeforeDowngrade
	case len(w.Damage) > 0:
		return step.WALBadTail
	}
	return step.WALSound
}

// damagedBeforeTail reports whether zeroing the end of the last segment would leave damage, or leave that segment empty.
func damagedBeforeTail(w *facts.WAL) bool {
	last := len(w.Segments) - 1
	inTheMiddle := func(d wal.Damage) bool { return !d.Tail || d.Segment != last }
	return slices.ContainsFunc(w.Damage, inTheMiddle) || w.Segments[last].Used == 0
}

// dbPastLog reports whether the db has applied entries that the log lacks. A db with wrong rows may be wrong in its index
// too. A member with peers cannot count on that, since it would forget what it has acknowledged if the index were right.
func (p *planner) dbPastLog() bool {
	db, state := p.member.DB, p.verdict.State
	indexShowsNothing := state == verdict.Misindexed || state.Wrong() && p.Lone
	return db.IndexKnown() && db.Index > p.member.WAL.End.Index && !indexShowsNothing
}

// leadsOnFromSnapshot reports whether etcd would find every entry from its raft snapshot to the end of the log.
func leadsOnFromSnapshot(w *facts.WAL, start forecast.Forecast) bool {
	missing := wal.Missing(w.Runs, etcd.Span{First: start.Snapshot + 1, Last: w.End.Index})
	etcdRejects := start.Fails == forecast.FindSegment || start.Fails == forecast.EntryOrder
	return len(missing) == 0 && w.Segments[0].From <= start.Snapshot && !etcdRejects
}
