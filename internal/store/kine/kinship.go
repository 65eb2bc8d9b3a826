package kine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// overlap is what two tables hold under the same ids.
type overlap struct {
	// last is the last row that they share, leaving out one that every cluster has.
	last etcd.Revision
	// fork is the first id under which they hold different writes, or 0.
	fork etcd.Revision
	// rotten are the second table's rows whose values have the length of the first's, and other bytes.
	rotten []mvcc.Row
}

func overlapOf(a, b *Table) (o overlap) {
	health := a.Image.Pool.Intern([]byte(healthKey))
	for _, row := range b.Image.Rows {
		own, there := rowAt(a.Image.Rows, row.Main)
		switch {
		case !there:
		case own.Key != row.Key || own.Tombstone != row.Tombstone || own.ValueSum != row.ValueSum && own.Size != row.Size:
			o.fork = row.Main
			return o
		case own.ValueSum != row.ValueSum:
			o.rotten = append(o.rotten, row)
		case row.Key != health:
			o.last = row.Main
		}
	}
	// Histories that part never meet again, so a row that both share later shows a difference to be rot.
	if late := o.rotten[len(mvcc.Through(o.rotten, o.last)):]; len(late) > 1 {
		o.fork = late[0].Main
	}
	return o
}

// Overlap returns the last id under which two tables hold the same write, and the first under which they hold different
// ones. Each is 0 if there is none.
func Overlap(a, b *Table) (last, fork etcd.Revision) {
	o := overlapOf(a, b)
	return o.last, o.fork
}

// mendRot settles the live rows that another copy holds with other bytes: for the one that decodes as a Kubernetes
// object, or else for the trusted one.
func (m *Mended) mendRot() error {
	if len(m.opts.Others) == 0 {
		return nil
	}
	t := m.table
	last, taken, disputed := lastOf(t.Image.Rows), lastRows{}, map[string]bool{}
	for _, other := range m.opts.Others {
		for _, theirs := range m.shared[other].rotten {
			own := last[theirs.Key]
			if own.Main != theirs.Main {
				m.floor = m.Top // it is only history, which is no longer to be served
				continue
			}
			ownDecodes, err := m.decodes(own)
			theirsDecodes, err2 := m.decodes(theirs)
			switch {
			case err != nil || err2 != nil:
				return cmp.Or(err, err2)
			case own.ValueSum == theirs.ValueSum: // an earlier copy has given the same
			case theirsDecodes && !ownDecodes, theirsDecodes == ownDecodes && m.trusted(theirs):
				taken[own.Key], last[own.Key] = theirs, theirs
			case theirsDecodes == ownDecodes && !m.trusted(own):
				disputed[t.key(own.Key)] = true
			}
		}
	}
	for key := range taken {
		m.Rotten = append(m.Rotten, t.key(key))
	}
	slices.Sort(m.Rotten)
	m.merge(slices.Collect(maps.Values(taken)))
	m.Disputed = slices.Sorted(maps.Keys(disputed))
	if m.Disputed != nil {
		m.lose(Loss{Kind: DisputedValues, Keys: m.Disputed})
	}
	return nil
}

// trusted reports whether the trusted copy holds a row with this value.
func (m *Mended) trusted(row mvcc.Row) bool {
	return slices.ContainsFunc(append([]*Table{m.table}, m.opts.Others...), func(t *Table) bool {
		held, there := rowAt(t.Image.Rows, row.Main)
		return t.Name == m.opts.Trust && there && held.ValueSum == row.ValueSum
	})
}

func (m *Mended) decodes(row mvcc.Row) (bool, error) {
	value, err := m.Image.Pool.Value(row)
	object, undecodable := m.opts.Ring.Open(m.Image.Pool.Key(row.Key), value)
	return undecodable == nil && object.Check() == nil, err
}
