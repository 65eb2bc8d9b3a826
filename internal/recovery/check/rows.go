package check

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// rowsHaveOrigin holds that every row of the result is the base's, another source's, or a write of a replayed entry in
// the log's order. It also holds that the result has lost no row that no replayed entry can have replaced.
func (t trial) rowsHaveOrigin() error {
	if t.Result.ByKey() {
		return nil // newestOfEachKey checks it
	}
	inherited := mvcc.Through(t.Image.Rows, t.Result.Start.Revision)
	var baseRows []mvcc.Row
	if base := t.base(); base != nil {
		baseRows = mvcc.Through(base.Rows, min(t.Result.Start.Revision, t.Image.Revision()))
	}
	intact := true
	for d := range mvcc.Differences(inherited, baseRows) {
		if intact = false; d.A == nil {
			continue
		}
		switch row, own := *d.A, d.B; {
		case own != nil && t.requests.wrote(row): // it had rotted
		case own == nil && t.Result.Base == verdict.Filled && t.anySourceHolds(row):
		default:
			return RowsHaveOrigin.fails("%s is in neither", t.describe(row))
		}
	}
	replayed := t.requests.in(t.Result.Start.Index, t.Result.End.Index)
	if !intact {
		if err := t.baseIsKept(baseRows, replayed); err != nil {
			return err
		}
	}
	return t.writtenInOrder(t.Image.Rows[len(inherited):], replayed)
}

func (t trial) anySourceHolds(row mvcc.Row) bool {
	return t.requests.wrote(row) || slices.ContainsFunc(t.ourDBs(), func(d db) bool {
		theirs, placed := rowAt(d.Rows, row.RevKey())
		return placed && theirs.Same(row)
	})
}

func (t trial) baseIsKept(baseRows []mvcc.Row, replayed []change) error {
	reach := t.requests.newReach()
	defer reach.done()
	for i := range replayed {
		reach.add(&replayed[i])
	}
	v := t.verdictOn(t.Result.Replica)
	live, inResult := mvcc.CurrentOf(t.pool, baseRows), cursor(t.Image.Rows)
	defer live.Free()
	for row := range live.All {
		if inResult.at(row.RevKey()) != nil || row.Bump() || reach.covers(row.Key, row.Lease) {
			continue
		}
		// The key of a rotten row may be what changed, and the log then knows it by another.
		if rotten := v.State == verdict.Corrupt && !t.requests.wrote(*row) && row.Main >= v.FirstRevision; !rotten {
			return RowsHaveOrigin.fails("%s is gone, and no entry replaces or deletes it", t.describe(*row))
		}
	}
	return nil
}

// writtenInOrder gives each row the first change that can have made it. If any assignment is in order, that one is.
func (t trial) writtenInOrder(rows []mvcc.Row, changes []change) error {
	last := max(t.Result.Start.Revision, t.Image.Compacted())
	for _, row := range rows {
		if row.Main > last+1 {
			return RowsHaveOrigin.fails("it has no revision %d", last+1)
		}
		last = max(last, row.Main)
	}
	for len(rows) > 0 {
		// An entry writes its rows in the order of its changes, and one change can delete many.
		for revision := rows[0].Main; len(rows) > 0 && rows[0].Main == revision; rows = rows[1:] {
			at := t.requests.firstToMake(changes, &rows[0])
			if at < 0 {
				return RowsHaveOrigin.fails("no replayed entry writes %s, after those that wrote the rows before it", t.describe(rows[0]))
			}
			changes = changes[at:]
		}
		for entry := changes[0].index; len(changes) > 0 && changes[0].index == entry; {
			changes = changes[1:]
		}
	}
	return nil
}

// writers is where the log puts the value that a key has.
type writers struct {
	first etcd.Index
	count int32
	// sure is set if the first is unconditional, or swaps a revision that it names.
	sure bool
}

// writersOf looks up some live rows in the log. The result is by key, and the caller frees it.
func (t trial) writersOf(live mvcc.Current) []writers {
	found := memory.Table[writers](t.pool.Len())
	for i := range t.requests.changes {
		c := &t.requests.changes[i]
		if row := live.Row(c.key); c.kind > putKeeping || row == nil || !t.requests.makes(c, row) {
			continue
		}
		if found[c.key].count++; found[c.key].count == 1 {
			found[c.key].first, found[c.key].sure = c.index, !c.fragile && (!c.compared || c.swaps > 0)
		}
	}
	return found
}

// quietFrom returns the index after which the log has no gap, and nothing in it or in the result could refuse a write.
func (t trial) quietFrom() etcd.Index {
	end := t.Result.End.Index
	if t.Image.AuthEnabled() || len(t.Image.Alarms()) > 0 {
		return end
	}
	for _, e := range slices.Backward(t.log.Between(0, end)) {
		if e.Index != end || e.Op == wal.OpAlarm || e.Op == wal.OpAuth || e.Displaces {
			break
		}
		end--
	}
	return end
}

// nothingAppliedTwice holds that no row of the base was written by an entry that is replayed on it. Once one row is known
// to be the log's, all later rows are, so a later row that only later entries write was made by one of those.
func (t trial) nothingAppliedTwice() error {
	base, start := t.base(), t.Result.Start
	if base == nil || t.inexact() || start.Index == t.Result.End.Index {
		return nil
	}
	live := mvcc.CurrentOf(t.pool, mvcc.Through(base.Rows, start.Revision))
	defer live.Free()
	found := t.writersOf(live)
	defer memory.Free(found)
	quiet, inLog := t.quietFrom(), false
	for row := range live.All {
		switch w := found[row.Key]; {
		case w.count == 0:
		case inLog && w.first > start.Index:
			return RowsHaveOrigin.fails("its base has %s, which only entry %d and later write, and those are replayed on it", t.describe(*row), w.first)
		case w.count == 1 && w.sure && w.first > quiet && w.first <= start.Index:
			inLog = true
		}
	}
	return nil
}

// nothingSkipped holds that the result shows each write that cannot have failed, whether that was replayed or is older
// than the base: a key's last write if that is unconditional, and a compare-and-swap on the revision that the key has.
func (t trial) nothingSkipped() error {
	truncated := slices.ContainsFunc(t.Result.Steps, func(s verdict.Step) bool { return s.Do == verdict.Truncate })
	overLog := t.lost(verdict.TailReplaced) || t.assumes(verdict.DBStands) || t.Trust != "" && t.assumes(verdict.Trusted)
	if t.inexact() || truncated || overLog {
		return nil
	}
	live := mvcc.CurrentOf(t.pool, t.Image.Rows)
	defer live.Free()
	found := t.writersOf(live)
	defer memory.Free(found)
	later, changes := t.requests.newReach(), t.requests.in(t.quietFrom(), t.Result.End.Index)
	defer later.done()
	for i := range slices.Backward(changes) {
		c, met := &changes[i], true
		switch row := live.Row(c.key); {
		case c.fragile || c.kind > deleteKey:
		case row != nil && c.swaps == row.Main:
			met = found[c.key].count != 1 || found[c.key].first >= c.index
		case c.compared || later.keys[c.key]:
		case c.kind == deleteKey:
			met = row == nil
		case row == nil:
			met = later.covers(c.key, 0)
		default:
			met = row.ValueSum == c.sum
		}
		if !met {
			return RowsHaveOrigin.fails("entry %d changes %q and cannot have failed, and the result does not show it", c.index, t.pool.Key(c.key))
		}
		later.add(c)
	}
	return nil
}
