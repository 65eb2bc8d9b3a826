package member

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// TableSteps lays out the repair of kine's database, which is always a new file from the mended rows. There are no
// steps if that would set nothing right. copies are the tables that share its history. The losses are those of writing
// a new file; the engine has the others.
func TableSteps(t *kine.Table, mended *kine.Mended, copies []*kine.Table) plan.Decisions {
	var out plan.Decisions
	for _, other := range copies {
		if other.Top() > mended.Top {
			out.Notef("%s reaches revision %d, and its later rows are not taken. It may be the better file to start on", other.Name, other.Top())
		}
	}
	if mended.Undecodable > 0 {
		out.Notef("the API server cannot decode %s, which only a copy under --with can mend; diagnose names them",
			prose.Count(mended.Undecodable, "value"))
	}
	if len(mended.Suspects) > 0 {
		out.Notef("the marker of an older copy pointed at %s, now gone. Nothing shows whether it vanished or was deleted; "+
			"--put-back KEY brings it back", prose.List(mended.Suspects, 5))
	}

	out.Steps = append(keyChanges(mended), rowChanges(t, mended)...)
	if compact, needed := compaction(t, mended, len(out.Steps) > 0); needed {
		out.Steps = append(out.Steps, compact)
	}
	if len(out.Steps) == 0 {
		return out
	}
	return RewriteTable(t, out)
}

// RewriteTable adds the writing of the new file. That alone mends a database whose unreadable sectors held no row.
func RewriteTable(t *kine.Table, out plan.Decisions) plan.Decisions {
	out.Steps = append(out.Steps, step.WriteTable{})
	if len(t.OtherTables) > 0 {
		out.Losses = append(out.Losses, plan.OtherTables{Names: t.OtherTables})
	}
	return out
}

// keyChanges are the changes that clients will see, as new revisions.
func keyChanges(mended *kine.Mended) (steps []step.Step) {
	named := min(len(mended.Returned), step.MaxNamedKeys)
	for _, c := range mended.Returned[:named] {
		steps = append(steps, step.PutBack{Key: c.Key, From: c.From, Why: c.Why})
	}
	if more := len(mended.Returned) - named; more > 0 {
		steps = append(steps, step.PutBackMore{Keys: more})
	}
	if len(mended.Revived) > 0 {
		keys := xslices.Map(mended.Revived, func(c kine.Change) string { return c.Key })
		steps = append(steps, step.DeleteAgain{Keys: keys, From: mended.Revived[0].From})
	}
	return steps
}

// rowChanges are the changes that make no new revision.
func rowChanges(t *kine.Table, mended *kine.Mended) (steps []step.Step) {
	for _, s := range []step.MendRows{
		{How: step.KeepStranded, Count: t.Log.Stranded},
		{How: step.BorrowLost, Count: mended.Borrowed},
		{How: step.BorrowValue, Count: len(mended.Rotten)},
		{How: step.RefillFromOldValue, Count: mended.Refilled},
		{How: step.InferDelete, Count: mended.Inferred},
		{How: step.MendChains, Count: t.Broken.Count + t.Missing.Count},
		{How: step.DeleteLeftovers, Count: t.Leftovers},
	} {
		if s.Count > 0 {
			steps = append(steps, s)
		}
	}
	if t.Malformed() || t.UniqueIndexMissing {
		steps = append(steps, step.RebuildIndexes{})
	}
	return steps
}

// compaction says why the marker moves. A move for no other reason does not by itself call for a new file.
func compaction(t *kine.Table, mended *kine.Mended, otherChanges bool) (s step.CompactTable, needed bool) {
	s.Revision = mended.Image.Compacted()
	switch {
	case t.Bloated():
		s.Why, s.Size = step.Bloated, t.Size()+t.Log.Size
		s.Rows, s.RowsAfter = t.Live+t.Dead, len(mended.Image.Rows)
	case t.Marked != "":
		s.Why, s.Key = step.MarkerOnRow, t.Marked
	case t.MarkerWrong():
		s.Why = step.MarkerWrong
	case s.Revision != t.Marker && (t.Absent > 0 || otherChanges):
		s.Why = step.HistoryIncomplete
	default:
		return s, false
	}
	return s, true
}
