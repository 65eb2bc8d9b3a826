package kine

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// unlinked is a missing row that a later one names. It was a tombstone if that one creates the key.
type unlinked struct {
	id        etcd.Revision
	key       mvcc.KeyID
	tombstone bool
}

func (t *Table) fault(list *BadRows, row mvcc.Row, flaw DamageKind, other etcd.Revision) {
	list.Count++
	if len(list.Some) < kept {
		list.Some = append(list.Some, BadRow{t.key(row.Key), row.Main, flaw, other})
	}
}

// checkChains holds each row to the one before it of the same key, and looks for ids that have no row.
func (t *Table) checkChains() {
	rows, compacted := t.Image.Rows, t.compacted()
	// leftover holds, for each key, a row of it that compaction has passed by.
	last, leftover := startOf(t.Image.Pool, rows), memory.Table[etcd.Revision](t.Image.Pool.Len())
	defer last.free()
	defer memory.Free(leftover)
	for i, row := range rows {
		var before *mvcc.Row
		if after := last.after[row.Key]; after > 0 {
			before = &rows[after-1]
		}
		last.pass(i)
		if flaw, other := t.judge(row, t.prev[i], before, compacted); flaw == LostParent {
			t.fault(&t.Missing, row, flaw, other)
		} else if flaw != "" {
			t.fault(&t.Broken, row, flaw, other)
		}
		if before != nil && !before.Tombstone && row.Main <= compacted {
			t.Leftovers, leftover[row.Key] = t.Leftovers+1, before.Main
		}
	}
	for i := range rows {
		if row := &rows[i]; row.Tombstone && leftover[row.Key] != 0 && row.Main > compacted && last.isLast(i) {
			t.fault(&t.Broken, *row, Revives, leftover[row.Key])
		}
	}
	t.findGaps(compacted)
}

// judge says what is wrong with a row, given the id that it names and the row of its key that comes before it.
func (t *Table) judge(row mvcc.Row, prev etcd.Revision, before *mvcc.Row, compacted etcd.Revision) (DamageKind, etcd.Revision) {
	var previous etcd.Revision
	if before != nil {
		previous = before.Main
	}
	live, recent := before != nil && !before.Tombstone, row.Main > compacted
	if prev != previous && prev != 0 {
		named, there := rowAt(t.Image.Rows, prev)
		switch {
		case prev >= row.Main || there && named.Key != row.Key || t.isOwn(prev):
			return Crossed, prev
		case there || prev < previous:
		case t.unreadable(prev):
			return "", 0
		case creates(row) && !live && prev <= compacted, !creates(row) && !recent:
			return "", 0
		case creates(row):
			t.unlinked = memory.Append(t.unlinked, unlinked{prev, row.Key, true})
			if live {
				return Recreated, previous
			}
			return LostParent, prev
		default:
			t.unlinked = memory.Append(t.unlinked, unlinked{prev, row.Key, false})
			return LostParent, prev
		}
	}
	switch {
	case creates(row) && live:
		return Recreated, previous
	case !recent:
	case !creates(row) && !live:
		return Unborn, prev
	case prev != previous:
		return Forked, previous
	}
	return "", 0
}

// unreadable reports whether damage hides an id.
func (t *Table) unreadable(id etcd.Revision) bool {
	return lostAt(t.lost, id) != nil || inSpans(t.blind, id)
}

// findGaps relies on kine leaving no id unused: it fills a skipped one within seconds.
func (t *Table) findGaps(compacted etcd.Revision) {
	known := addIDs(memory.Clone(t.blind), t.own...)
	for _, l := range t.lost {
		known = addIDs(known, l.id)
	}
	for _, u := range t.unlinked {
		known = addIDs(known, u.id)
	}
	t.gaps = absent(Span{compacted + 1, t.Top()}, t.Image.Rows, joined(known))
	for _, gap := range t.gaps {
		t.Absent += gap.size()
	}
	t.Gaps = t.gaps[:min(len(t.gaps), kept)]
}
