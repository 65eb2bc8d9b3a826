package kine

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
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
	// For each key: the position of its last row so far, plus one, and a row of it that compaction has passed by.
	last, leftover := make([]int32, t.Image.Pool.Len()), map[mvcc.KeyID]etcd.Revision{}
	for i, row := range rows {
		var before *mvcc.Row
		if at := last[row.Key]; at > 0 {
			before = &rows[at-1]
		}
		last[row.Key] = int32(i + 1)
		if flaw, other := t.judge(row, t.prev[i], before, compacted); flaw == LostParent {
			t.fault(&t.Missing, row, flaw, other)
		} else if flaw != "" {
			t.fault(&t.Broken, row, flaw, other)
		}
		if before != nil && !before.Tombstone && row.Main <= compacted {
			t.Leftovers, leftover[row.Key] = t.Leftovers+1, before.Main
		}
	}
	for i, row := range rows {
		if old := leftover[row.Key]; row.Tombstone && old != 0 && row.Main > compacted && int(last[row.Key]) == i+1 {
			t.fault(&t.Broken, row, Revives, old)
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
			t.unlinked = append(t.unlinked, unlinked{prev, row.Key, true})
			if live {
				return Recreated, previous
			}
			return LostParent, prev
		default:
			t.unlinked = append(t.unlinked, unlinked{prev, row.Key, false})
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
	_, lost := slices.BinarySearchFunc(t.lost, id, func(l lostRow, id etcd.Revision) int { return cmp.Compare(l.id, id) })
	return lost || inSpans(t.blind, id)
}

// inSpans needs the spans in order.
func inSpans(spans []Span, id etcd.Revision) bool {
	at, _ := slices.BinarySearchFunc(spans, id, func(s Span, id etcd.Revision) int { return cmp.Compare(s.Last, id) })
	return at < len(spans) && spans[at].holds(id)
}

// findGaps relies on kine leaving no id unused: it fills a skipped one within seconds.
func (t *Table) findGaps(compacted etcd.Revision) {
	known := slices.Concat(t.blind, singles(t.own))
	for _, l := range t.lost {
		known = append(known, Span{l.id, l.id})
	}
	for _, u := range t.unlinked {
		known = append(known, Span{u.id, u.id})
	}
	t.gaps = absent(Span{compacted + 1, t.Top()}, t.Image.Rows, known)
	for _, gap := range t.gaps {
		t.Absent += gap.size()
	}
	t.Gaps = t.gaps[:min(len(t.gaps), kept)]
}

// absent lists the ids of a span that neither a row nor one of the known spans has.
func absent(in Span, rows []mvcc.Row, known []Span) (gaps []Span) {
	slices.SortFunc(known, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	rows, next := rows[mvcc.Search(rows, mvcc.RevKey{Main: in.First}):], in.First
	for next <= in.Last {
		taken := Span{in.Last + 1, in.Last + 1}
		switch {
		case len(known) > 0 && (len(rows) == 0 || known[0].First <= rows[0].Main):
			taken, known = known[0], known[1:]
		case len(rows) > 0:
			taken, rows = Span{rows[0].Main, rows[0].Main}, rows[1:]
		}
		if taken.First > next {
			gaps = append(gaps, Span{next, min(taken.First-1, in.Last)})
		}
		next = max(next, taken.Last+1)
	}
	return gaps
}

func singles(ids []etcd.Revision) []Span {
	return xslices.Map(ids, func(id etcd.Revision) Span { return Span{id, id} })
}
