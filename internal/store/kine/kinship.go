package kine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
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
	ours, theirs := a.Image.Rows, b.Image.Rows
	for len(ours) > 0 && len(theirs) > 0 {
		own, row := &ours[0], &theirs[0]
		if own.Main <= row.Main {
			ours = ours[1:]
		}
		if own.Main >= row.Main {
			theirs = theirs[1:]
		}
		switch {
		case own.Main != row.Main:
		case own.Key != row.Key || own.Tombstone != row.Tombstone || own.ValueSum != row.ValueSum && own.Size != row.Size:
			o.fork = row.Main
			return o
		case own.ValueSum != row.ValueSum:
			o.rotten = memory.Append(o.rotten, *row)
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
	last, taken, disputed := lastOf(t.Image.Pool, t.Image.Rows), map[mvcc.KeyID]mvcc.Row{}, map[string]bool{}
	defer last.free()
	trusted := m.trust()
	for _, other := range m.opts.Others {
		const takenRow = 256
		if err := needKeys(len(m.shared[other].rotten), takenRow); err != nil {
			return err
		}
		for _, theirs := range m.shared[other].rotten {
			own := cmp.Or(taken[theirs.Key], last.of(theirs.Key))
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
			case theirsDecodes && !ownDecodes, theirsDecodes == ownDecodes && trusted(theirs):
				taken[own.Key] = theirs
			case theirsDecodes == ownDecodes && !trusted(own):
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

// trust returns a function that reports whether the trusted copy holds a row with this value.
func (m *Mended) trust() func(mvcc.Row) bool {
	var rows []mvcc.Row
	for _, t := range append([]*Table{m.table}, m.opts.Others...) {
		if t.Name == m.opts.Trust {
			rows = t.Image.Rows
		}
	}
	return func(row mvcc.Row) bool {
		held, there := rowAt(rows, row.Main)
		return there && held.ValueSum == row.ValueSum
	}
}

func (m *Mended) decodes(row mvcc.Row) (bool, error) {
	value, err := m.Image.Pool.Value(row)
	object, undecodable := m.opts.Ring.Open(m.Image.Pool.Key(row.Key), value)
	return undecodable == nil && object.Check() == nil, err
}
