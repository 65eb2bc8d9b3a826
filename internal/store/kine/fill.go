package kine

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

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
	missing := slices.Clone(t.unlinked)
	for _, l := range t.lost {
		missing = append(missing, unlinked{l.id, l.key, l.deleted})
	}
	unknown := slices.Concat(t.blind, t.gaps)
	if t.Log.Missing > 0 {
		unknown = append(unknown, Span{t.Top() + 1, maxRevision})
	}
	m.borrow(missing, unknown)
	missing = slices.DeleteFunc(missing, func(u unlinked) bool { return m.has(u.id) })
	if err := m.reconstruct(ctx, missing); err != nil {
		return err
	}
	m.recordLostRows(slices.DeleteFunc(missing, func(u unlinked) bool { return m.has(u.id) }))
	m.recordUnknownRevisions()
	return nil
}

func (m *Mended) borrow(missing []unlinked, unknown []Span) {
	var rows []mvcc.Row
	for _, other := range m.opts.Others {
		for _, u := range missing {
			if row, ok := rowAt(other.Image.Rows, u.id); ok && row.Key == u.key {
				rows = append(rows, row)
			}
		}
		for _, s := range unknown {
			rows = append(rows, mvcc.Through(other.Image.Rows[mvcc.Search(other.Image.Rows, mvcc.RevKey{Main: s.First}):], s.Last)...)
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
	var refilled, inferred []mvcc.Row
	for _, u := range missing {
		if row, ok := rowAt(old, u.id); ok && row.Key == u.key {
			refilled = append(refilled, row)
		} else if u.tombstone && err == nil {
			row, err = m.Image.Pool.Put(mvcc.Row{Main: u.id, Tombstone: true}, m.Image.Pool.Key(u.key), nil)
			inferred = append(inferred, row)
		}
	}
	m.Refilled, m.Inferred = m.merge(refilled), m.merge(inferred)
	return err
}

// recordLostRows tells the lost rows that were only history from those that were a key's state. Such a key falls back on
// the newest version that any copy has.
func (m *Mended) recordLostRows(lost []unlinked) {
	if len(lost) == 0 {
		return
	}
	m.floor = m.Top
	last, current := lastOf(m.Image.Rows), map[mvcc.KeyID]etcd.Revision{}
	for _, u := range lost {
		if u.id > last[u.key].Main {
			current[u.key] = max(current[u.key], u.id)
		}
	}
	var older []mvcc.Row
	for _, other := range m.opts.Others {
		for _, row := range other.Image.Rows {
			if row.Main < current[row.Key] && row.Main > last[row.Key].Main && !m.has(row.Main) {
				older, last[row.Key] = append(older, row), row
			}
		}
	}
	m.Borrowed += m.merge(older)
	var stale, gone []string
	for key := range current {
		if last.live(key) {
			stale = append(stale, m.table.key(key))
		} else {
			gone = append(gone, m.table.key(key))
		}
	}
	if gone != nil {
		m.lose(Loss{Kind: KeysGone, Keys: gone})
	}
	if stale != nil {
		m.lose(Loss{Kind: KeysStale, Keys: stale})
	}
}

// recordUnknownRevisions records the ids of which it is not even known whose they were.
func (m *Mended) recordUnknownRevisions() {
	t := m.table
	before := len(m.Losses)
	if left := m.unsettled(t.blind); left != nil {
		m.lose(Loss{Kind: UnreadableRevisions, Revisions: left})
	}
	gaps := t.gaps
	if t.Log.Missing > 0 { // the copy that gave the later rows may have compacted some
		gaps = append(slices.Clip(gaps), Span{t.Top() + 1, m.Top})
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
	if len(t.doubted) > 0 {
		keys := xslices.Map(t.doubted, func(row mvcc.Row) string { return t.key(row.Key) })
		m.lose(Loss{Kind: ContradictedRows, Count: len(t.doubted), Keys: keys})
	}
	if len(m.Losses) > before {
		m.floor = m.Top
	}
}

// unsettled returns the spans that the other copies have not made good. Before the marker, a copy does so only if no
// delete can have come after it, and if it has not compacted past the table's end, which drops rows that are live here.
// An id that both have compacted is then no loss.
func (m *Mended) unsettled(spans []Span) (left []Span) {
	t, vouched := m.table, false
	known := singles(t.own)
	for _, other := range m.opts.Others {
		known = append(known, singles(other.own)...)
		if m.accountsFor(other) && other.compacted() <= m.Top {
			known, vouched = append(known, Span{1, min(other.compacted(), t.compacted())}), true
		}
	}
	for _, s := range spans {
		gaps := absent(s, m.Image.Rows, known)
		if s.First <= t.compacted() && !vouched {
			gaps = []Span{s}
		}
		switch {
		case len(gaps) == 0:
		case s.Last == maxRevision:
			left = append(left, Span{First: gaps[0].First})
		default:
			left = append(left, Span{gaps[0].First, gaps[len(gaps)-1].Last})
		}
	}
	return left
}
