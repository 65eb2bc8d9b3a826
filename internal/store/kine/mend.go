package kine

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// retained is how many revisions kine's own compaction spares.
const retained = 1000

// Options tunes a mending.
type Options struct {
	// Others are other copies of the table. Each must be of its history.
	Others []*Table
	// PutBack names keys to take from them, though nothing shows that they were not simply deleted.
	PutBack []string
	// Trust names the copy to believe where two hold different bytes for a row.
	Trust string
	Ring  *kube.Keyring
}

// Mended is the best state of a table.
type Mended struct {
	// Image has no row that compaction should have deleted, and each key's rows follow from one another.
	Image *mvcc.Image
	// Top is the last id.
	Top etcd.Revision
	// Returned are the keys that had vanished or gone back to an older value, and Revived those whose delete had vanished.
	Returned, Revived []Change
	// Rotten keys get their value from another copy. Disputed ones differ from another's, and stay as they are.
	Rotten, Disputed []string
	// Undecodable counts the Kubernetes values that do not decode, and that no copy has better.
	Undecodable int
	// Suspects are gone, and another copy's marker points at them. They may as well have been deleted.
	Suspects []string
	// Borrowed, Refilled and Inferred count the rows that go back at their own ids: from other copies, from old_value,
	// and as tombstones that an index or a later row vouches for.
	Borrowed, Refilled, Inferred int
	Losses                       []Loss

	table    *Table
	opts     Options
	markerID etcd.Revision
	// floor is the revision before which the history cannot be made whole.
	floor     etcd.Revision
	shared    map[*Table]overlap
	accounted map[*Table]bool
}

// Mend works out the best state of the table. It reads, and writes nothing.
func (t *Table) Mend(ctx context.Context, opts Options) (*Mended, error) {
	opts.Others = slices.Clone(opts.Others)
	slices.SortStableFunc(opts.Others, func(a, b *Table) int { return cmp.Compare(b.Top(), a.Top()) })
	m := &Mended{Image: t.Image.Clone(), Top: t.Top(), table: t, opts: opts, shared: map[*Table]overlap{}, accounted: map[*Table]bool{}}
	for _, other := range opts.Others {
		m.shared[other] = overlapOf(t, other)
	}
	if err := m.mendRot(); err != nil {
		return nil, err
	}
	if err := m.fill(ctx); err != nil {
		return nil, err
	}
	if err := m.findVanished(ctx); err != nil {
		return nil, err
	}
	m.compact()
	err := m.setRight()
	grantLeases(m.Image)
	return m, err
}

// Corrections counts the rows and keys that the table lacks or has wrong, and that have been set right.
func (m *Mended) Corrections() int {
	return len(m.Returned) + len(m.Revived) + len(m.Rotten) + m.Borrowed + m.Refilled + m.Inferred
}

// PastHolds reports whether the table's own rows give its states since the last compaction.
func (m *Mended) PastHolds() bool { return m.table.Whole() && m.floor == 0 && m.Corrections() == 0 }

// compact drops the history that is bloat or cannot be made whole, and no more. The marker comes to rest on an id that
// is no live row's, where no release of kine can do harm.
func (m *Mended) compact() {
	t, im := m.table, m.Image
	at := max(t.compacted(), m.floor)
	if t.Backlogged() {
		at = max(at, m.Top-retained)
	}
	live := memory.Table[bool](im.Pool.Len())
	defer memory.Free(live)
	for _, row := range im.Rows {
		if creates(row) == live[row.Key] {
			at = max(at, row.Main)
		}
		live[row.Key] = !row.Tombstone
	}
	for _, gap := range absent(Span{at + 1, m.Top}, im.Rows, t.ownSpans()) {
		at = gap.Last
	}
	eachLive(im, func(row *mvcc.Row) {
		if row.Main == at {
			at++
		}
	})
	// kine's revision is its highest id, so where no row comes after the marker, the marker's own must. It takes a new
	// one: in the place of a tombstone, it would tell a later repair that no delete had that revision.
	m.markerID = t.markerID
	switch {
	case at > 0 && at >= m.Top && at != m.markerID:
		at, m.markerID = m.Top+1, m.Top+1
	case m.markerID == 0:
		m.markerID = m.Top + 1
	}
	im.Compact(at)
	m.Top = max(m.Top, m.markerID)
}

// setRight gives each key that has vanished or come back a new revision.
func (m *Mended) setRight() error {
	im, pool := m.Image, m.Image.Pool
	if len(m.Returned)+len(m.Revived) == 0 {
		return nil
	}
	last := lastOf(pool, im.Rows)
	defer last.free()
	im.Rows = slices.Clip(im.Rows)
	for _, c := range slices.Concat(m.Returned, m.Revived) {
		r := record{id: m.Top + 1, deleted: c.row.Tombstone, created: !last.live(c.row.Key), create: last.of(c.row.Key).Create, ttl: c.row.Lease}
		if r.deleted && r.created {
			continue // its tombstone is back at its own id
		}
		value, err := pool.Value(c.row)
		if err != nil {
			return err
		}
		row, err := pool.Put(r.shape(), pool.Key(c.row.Key), value)
		if err != nil {
			return err
		}
		im.Rows, m.Top = memory.Append(im.Rows, row), r.id
	}
	return nil
}
