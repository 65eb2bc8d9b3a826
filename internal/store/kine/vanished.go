package kine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Orphans audits the objects in an image, and returns one dependant of each owner that has neither row nor tombstone.
func Orphans(ctx context.Context, im *mvcc.Image, ring *kube.Keyring) (*kube.Health, []kube.Orphan, error) {
	audit, byUID := kube.NewAudit(ring), map[string]kube.Orphan{}
	audit.OnOrphan = func(o kube.Orphan) { byUID[o.UID] = cmp.Or(byUID[o.UID], o) }
	if err := audit.Store(ctx, im); err != nil {
		return nil, nil, err
	}
	health := audit.Health()
	return health, slices.SortedFunc(maps.Values(byUID), func(a, b kube.Orphan) int { return strings.Compare(a.Owner(), b.Owner()) }), nil
}

// candidate is a key that another copy has live, and that is gone from the table. It may simply have been deleted.
type candidate struct {
	Change
	from   *Table
	object *kube.Object
}

// findVanished compares each key's last row with that in the other copies. A delete that has been compacted leaves no
// trace, so a key is put back only if no delete can have taken it, or if something still points to it.
func (m *Mended) findVanished(ctx context.Context) error {
	health, orphans, err := Orphans(ctx, m.Image, m.opts.Ring)
	if err != nil {
		return err
	}
	if health != nil {
		m.Undecodable = health.Undecodable.Count
	}
	wanted := map[string]Reason{}
	for _, o := range orphans {
		wanted[o.UID] = Reason{Kind: OwnsLive, Dependant: o.Key}
	}
	open, err := m.compare()
	if err != nil {
		return err
	}
	var unproven []string
	for before := -1; before != len(open); {
		before = len(open)
		open = slices.DeleteFunc(open, func(c candidate) bool {
			c.Why = m.neverDeleted(c, wanted)
			if c.Why == (Reason{}) {
				return false
			}
			// Had a row that the marker pointed at been replaced first, the key would have survived.
			m.Returned = append(m.Returned, c.Change)
			if !m.accountsFor(c.from) && c.from.Marked != c.Key {
				unproven = append(unproven, c.Key)
			}
			if c.object != nil {
				orphans = slices.DeleteFunc(orphans, func(o kube.Orphan) bool { return o.UID == string(c.object.UID) })
				for _, ref := range c.object.OwnerReferences {
					wanted[string(ref.UID)] = Reason{Kind: OwnsReturned, Dependant: c.Key}
				}
			}
			return true
		})
	}
	for _, c := range open {
		if c.from.Marked == c.Key {
			m.Suspects = append(m.Suspects, c.Key)
		}
	}
	if unproven != nil {
		m.lose(Loss{Kind: OldCopy, Keys: unproven})
	}
	if len(orphans) > 0 {
		m.lose(Loss{Kind: MissingOwners, Owners: orphans})
	}
	for _, key := range m.opts.PutBack {
		if !slices.ContainsFunc(m.Returned, func(c Change) bool { return c.Key == key }) {
			return errs.Usagef("--put-back %s: that is no key that another source holds and that has gone from %s without a tombstone", key, m.table.Name).
				Because("undelete brings back a key that has one.")
		}
	}
	return nil
}

// compare records the keys whose last row has come back into a gap or whose delete has vanished, and returns the candidates.
func (m *Mended) compare() (open []candidate, err error) {
	if len(m.opts.Others) == 0 {
		return nil, nil
	}
	t, decided := m.table, map[mvcc.KeyID]bool{}
	had, has := lastOf(t.Image.Rows), lastOf(m.Image.Rows)
	for _, other := range m.opts.Others {
		// After this the two may have gone separate ways, as when a backup was restored and both have run on.
		together := m.shared[other].last
		for _, row := range inOrder(slices.Collect(maps.Values(lastOf(mvcc.Through(other.Image.Rows, m.Top))))) {
			c := Change{Key: t.key(row.Key), From: other.Name, Present: had.live(row.Key), row: row}
			switch own := has[row.Key]; {
			case decided[row.Key] || own.Main > row.Main || own.Main == row.Main && !inSpans(t.gaps, row.Main):
			case own.Main < row.Main && row.Main > together && c.Present:
			case row.Tombstone && c.Present:
				c.Why = Reason{Kind: DeleteMissing, Revision: row.Main}
				m.Revived = append(m.Revived, c)
			case row.Tombstone:
			case own.Main == row.Main:
				c.Why = Reason{Kind: RowMissing, Revision: row.Main}
				m.Returned = append(m.Returned, c)
			default:
				value, err := m.Image.Pool.Value(row)
				if err != nil {
					return nil, err
				}
				object, _ := m.opts.Ring.Open([]byte(c.Key), value) // a key need not be an object
				open = append(open, candidate{c, other, object})
			}
			decided[row.Key] = true
		}
	}
	return open, nil
}

// neverDeleted says what shows that a candidate was never deleted, or returns the zero Reason. wanted holds the UIDs that
// objects name as their owners.
func (m *Mended) neverDeleted(c candidate, wanted map[string]Reason) Reason {
	switch {
	case m.accountsFor(c.from):
		return Reason{Kind: NeverDeleted, Source: c.From, Revision: min(c.from.Top(), m.Top)}
	case c.Present:
		return Reason{Kind: WentBack, Revision: c.row.Main}
	case slices.Contains(m.opts.PutBack, c.Key):
		return Reason{Kind: Requested}
	case c.object == nil || c.object.Terminating():
		return Reason{}
	}
	return wanted[string(c.object.UID)]
}

// accountsFor reports whether every revision since a copy was made is at hand, so that none can hide a delete.
func (m *Mended) accountsFor(other *Table) bool {
	known, cached := m.accounted[other]
	if !cached {
		since := other.Top()
		if since > m.Top { // a copy that is ahead may have left this one's history
			since = m.shared[other].last
		}
		known = other.Whole() && len(absent(Span{since + 1, m.Top}, m.Image.Rows, singles(m.table.own))) == 0
		m.accounted[other] = known
	}
	return known
}
