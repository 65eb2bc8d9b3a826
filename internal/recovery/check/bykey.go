package check

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// newestOfEachKey holds a result that is rebuilt key by key to what can be seen without solving the log. No value is
// made up, no key is older than a db has it, a key's last write shows if that cannot have failed, and the revision is
// not below any db's.
func (t trial) newestOfEachKey() error {
	if !t.Result.ByKey() {
		return nil
	}
	live := mvcc.CurrentOf(t.pool, t.Image.Rows)
	defer live.Free()
	for _, invariant := range []func(mvcc.Current) error{t.nothingMadeUp, t.nothingOlderThanADB, t.lastWritesShow} {
		if err := invariant(live); err != nil {
			return err
		}
	}
	return nil
}

func (t trial) isSeed(id verdict.ReplicaID) bool {
	return slices.ContainsFunc(t.Result.Losses, func(l verdict.Loss) bool { return l.Cause == verdict.Seeded && l.Of == id })
}

// nothingMadeUp holds that the log or a db has each value. A damaged db may have any on a loose page, which is read
// back against its checksum when the result is written.
func (t trial) nothingMadeUp(live mvcc.Current) error {
	var dbs []db
	for _, s := range t.ours() {
		dbs = append(dbs, dbsOf(s)...)
	}
	if slices.ContainsFunc(dbs, func(d db) bool { return !d.Whole() }) {
		return nil
	}
	for row := range live.All {
		if row.Bump() || t.requests.wrote(*row) {
			continue
		}
		has := func(d db) bool {
			theirs, _ := rowAt(d.Rows, row.RevKey())
			return theirs.Same(*row)
		}
		if !slices.ContainsFunc(dbs, has) {
			return RowsHaveOrigin.fails("%s is in no source", t.describe(*row))
		}
	}
	return nil
}

// believedDBs lists the dbs that the result must not fall behind. One that holds wrong rows may be wrong in any.
func (t trial) believedDBs() []db {
	return slices.DeleteFunc(t.ourDBs(), func(d db) bool {
		state := t.verdictOn(d.id).State
		isBase := d.id == t.Result.Replica
		return t.At != (verdict.Point{}) || t.Trust != "" || !isBase && !state.Agrees()
	})
}

func (t trial) nothingOlderThanADB(live mvcc.Current) error {
	for _, d := range t.believedDBs() {
		if d.Revision() > t.Image.Revision() {
			return NothingLeftBehind.fails("%s has revision %d, and the result ends at %d", d, d.Revision(), t.Image.Revision())
		}
		for _, row := range d.Rows {
			kept := live.Row(row.Key)
			if kept != nil && !row.Bump() && kept.Main < row.Main && (row.Tombstone || d.Whole()) {
				return NothingLeftBehind.fails("%s has changed %s, after the version that is kept", d, t.describe(row))
			}
		}
	}
	return nil
}

// lastWritesShow holds a key to its last write in the log, where no db is later than that. An unconditional one must
// show. So must a swap that deletes the very revision which is kept, unless the census admits that it may have.
func (t trial) lastWritesShow(live mvcc.Current) error {
	after := t.quietFrom()
	for _, d := range t.ourDBs() {
		if d.Index() > t.log.Last().Index {
			return nil
		}
	}
	if t.lost(verdict.TailReplaced, verdict.DBAhead, verdict.CommitAhead, verdict.SnapshotAhead, verdict.BadEnding) {
		return nil // a loose page may hold a later version than the log does
	}
	doubted := slices.Sorted(slices.Values(t.Census.Named(verdict.PossiblyDeleted)))
	later, changes := t.requests.newReach(), t.requests.in(max(after, t.Result.Start.Index), t.Result.End.Index)
	defer later.done()
	for i := range slices.Backward(changes) {
		c, met := &changes[i], true
		switch row := live.Row(c.key); {
		case c.fragile || c.kind > deleteKey || later.keys[c.key]:
		case c.kind == deleteKey && row != nil && c.swaps == row.Main:
			_, met = slices.BinarySearch(doubted, string(t.pool.Key(c.key)))
		case c.compared:
		case c.kind == deleteKey:
			met = row == nil
		case row == nil:
			met = later.covers(c.key, 0)
		default:
			met = row.ValueSum == c.sum
		}
		if !met {
			return RowsHaveOrigin.fails("entry %d is the last to change %q, and the result does not show it", c.index, t.pool.Key(c.key))
		}
		later.add(c)
	}
	return nil
}

// PutBack holds that a state has gained nothing but writes that a cut log asks for after an entry, and has lost nothing.
func PutBack(ctx context.Context, before, after *mvcc.Image, cut *wal.Log, kept etcd.Index) error {
	asked, err := readRequests(ctx, after.Pool, cut)
	if err != nil {
		return err
	}
	defer asked.free()
	if diffs, _ := mvcc.Diff(before.Rows, mvcc.Through(after.Rows, before.Revision())); len(diffs) > 0 {
		return RowsHaveOrigin.fails("putting back the writes after entry %d has changed earlier rows", kept)
	}
	dropped := asked.in(kept, cut.Last().Index)
	rest := dropped // rows mostly come in the log's order, so the search starts where the last one ended
	for _, row := range after.Rows[len(before.Rows):] {
		if at := asked.firstToMake(rest, &row); at >= 0 {
			rest = rest[at:]
		} else if rest = dropped; asked.firstToMake(rest, &row) < 0 {
			return RowsHaveOrigin.fails("%q is put back, and no entry that was cut asks for that", after.Pool.Key(row.Key))
		}
	}
	return nil
}
