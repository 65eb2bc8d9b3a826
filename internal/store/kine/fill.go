package kine

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// merge adds rows, frees them, and counts their ids.
func (m *Mended) merge(rows []mvcc.Row) int {
	rows = inOrder(rows)
	if len(rows) > 0 {
		m.Image.Rows, m.Top = mvcc.Merge(m.Image.Rows, rows), max(m.Top, rows[len(rows)-1].Main)
	}
	return len(rows)
}

func (m *Mended) has(id etcd.Revision) bool {
	_, there := rowAt(m.Image.Rows, id)
	return there || m.table.isOwn(id)
}

// fill puts rows back at their own ids, and records the losses that are left.
func (m *Mended) fill(ctx context.Context) error {
	t := m.table
	missing := memory.Clone(t.unlinked)
	for _, l := range t.lost {
		missing = memory.Append(missing, unlinked{l.id, l.key, l.deleted})
	}
	unknown := memory.Concat(t.blind, t.gaps)
	if t.Log.Missing > 0 {
		unknown = memory.Append(unknown, Span{t.Top() + 1, maxRevision})
	}
	m.borrow(missing, unknown)
	missing = slices.DeleteFunc(missing, func(u unlinked) bool { return m.has(u.id) })
	if err := m.reconstruct(ctx, missing); err != nil {
		return err
	}
	if err := m.recordLostRows(slices.DeleteFunc(missing, func(u unlinked) bool { return m.has(u.id) })); err != nil {
		return err
	}
	return m.recordUnknownRevisions()
}

func (m *Mended) borrow(missing []unlinked, unknown []Span) {
	var rows []mvcc.Row
	for _, other := range m.opts.Others {
		for _, u := range missing {
			if row, ok := rowAt(other.Image.Rows, u.id); ok && row.Key == u.key {
				rows = memory.Append(rows, row)
			}
		}
		for _, s := range unknown {
			rows = memory.Append(rows, mvcc.Through(other.Image.Rows[mvcc.Search(other.Image.Rows, mvcc.RevKey{Main: s.First}):], s.Last)...)
		}
	}
	m.Borrowed = m.merge(slices.DeleteFunc(rows, func(row mvcc.Row) bool { return m.has(row.Main) }))
}

// reconstruct makes missing rows again from the table itself.
func (m *Mended) reconstruct(ctx context.Context, missing []unlinked) error {
	if len(missing) == 0 {
		return nil
	}
	old, err := m.table.OldValues(ctx)
	defer memory.Free(old)
	var refilled, inferred []mvcc.Row
	for _, u := range missing {
		if row, ok := rowAt(old, u.id); ok && row.Key == u.key {
			refilled = memory.Append(refilled, row)
		} else if u.tombstone && err == nil {
			row, err = m.Image.Pool.Put(mvcc.Row{Main: u.id, Tombstone: true}, m.Image.Pool.Key(u.key), nil)
			inferred = memory.Append(inferred, row)
		}
	}
	m.Refilled, m.Inferred = m.merge(refilled), m.merge(inferred)
	return err
}

// recordLostRows tells the lost rows that were only history from those that were a key's state. Such a key falls back on
// the newest version that any copy has.
func (m *Mended) recordLostRows(lost []unlinked) error {
	if len(lost) == 0 {
		return nil
	}
	m.floor = m.Top
	pool := m.Image.Pool
	// For each key: the id of the newest row that is at hand, and that of a later one that is lost.
	keys := memory.Table[struct{ kept, current etcd.Revision }](pool.Len())
	defer memory.Free(keys)
	for _, row := range m.Image.Rows {
		keys[row.Key].kept = row.Main
	}
	for _, u := range lost {
		if k := &keys[u.key]; u.id > k.kept {
			k.current = max(k.current, u.id)
		}
	}
	var older []mvcc.Row
	for _, other := range m.opts.Others {
		for _, row := range other.Image.Rows {
			if k := &keys[row.Key]; row.Main < k.current && row.Main > k.kept && !m.has(row.Main) {
				older, k.kept = memory.Append(older, row), row.Main
			}
		}
	}
	m.Borrowed += m.merge(older)
	last := lastOf(pool, m.Image.Rows)
	defer last.free()
	var stale, gone []mvcc.KeyID
	for i, k := range keys {
		switch key := mvcc.KeyID(i); {
		case k.current == 0:
		case last.live(key):
			stale = memory.Append(stale, key)
		default:
			gone = memory.Append(gone, key)
		}
	}
	if err := m.loseKeys(Loss{Kind: KeysGone}, gone); err != nil {
		return err
	}
	return m.loseKeys(Loss{Kind: KeysStale}, stale)
}

// recordUnknownRevisions records the ids of which it is not even known whose they were.
func (m *Mended) recordUnknownRevisions() error {
	t := m.table
	before := len(m.Losses)
	if left := m.unsettled(t.blind); left != nil {
		m.lose(Loss{Kind: UnreadableRevisions, Revisions: left})
	}
	gaps := t.gaps
	if t.Log.Missing > 0 { // the copy that gave the later rows may have compacted some
		gaps = memory.Concat(gaps, []Span{{t.Top() + 1, m.Top}})
	}
	if left := m.unsettled(gaps); left != nil {
		m.lose(Loss{Kind: AbsentRevisions, Revisions: left})
	}
	if t.Log.Missing > 0 {
		m.lose(Loss{Kind: LostFrames, Count: t.Log.Missing, After: m.Top})
	}
	passedCheck := t.Checked && t.Damaged == 0 && len(t.Complaints) == 0
	if t.Log.Stranded > 0 && (t.Log.Stale > 0 || !passedCheck) {
		m.lose(Loss{Kind: StalePage})
	}
	err := m.loseKeys(Loss{Kind: ContradictedRows, Count: len(t.doubted)}, t.doubted)
	if len(m.Losses) > before {
		m.floor = m.Top
	}
	return err
}

// unsettled returns the spans that the other copies have not made good. Before the marker, a copy does so only if no
// delete can have come after it, and if it has not compacted past the table's end, which drops rows that are live here.
// An id that both have compacted is then no loss.
func (m *Mended) unsettled(spans []Span) (left []Span) {
	if len(spans) == 0 {
		return nil
	}
	t, vouched := m.table, false
	known := t.ownSpans()
	for _, other := range m.opts.Others {
		known = addIDs(known, other.own...)
		if m.accountsFor(other) && other.compacted() <= m.Top {
			known, vouched = memory.Append(known, Span{1, min(other.compacted(), t.compacted())}), true
		}
	}
	known = joined(known)
	for _, s := range spans {
		gaps := absent(s, m.Image.Rows, known)
		if s.First <= t.compacted() && !vouched {
			gaps = []Span{s}
		}
		switch {
		case len(gaps) == 0:
		case s.Last == maxRevision:
			left = memory.Append(left, Span{First: gaps[0].First})
		default:
			left = memory.Append(left, Span{gaps[0].First, gaps[len(gaps)-1].Last})
		}
	}
	return left
}
