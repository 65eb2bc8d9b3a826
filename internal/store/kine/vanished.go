package kine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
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
	from *Table
	// The rest is set for a Kubernetes object. owners are the UIDs that it names. One that was being deleted may own nothing.
	uid    string
	owners []string
	mayOwn bool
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
	open, err := m.compare()
	if err != nil {
		return err
	}
	back := m.putBack(open, orphans)
	var unproven []string
	returned := map[string]bool{}
	for _, c := range back {
		m.Returned, returned[c.uid] = append(m.Returned, c.Change), true
		// Had a row that the marker pointed at been replaced first, the key would have survived.
		if !m.accountsFor(c.from) && c.from.Marked != c.Key {
			unproven = append(unproven, c.Key)
		}
	}
	for _, c := range open {
		if c.Why == (Reason{}) && c.from.Marked == c.Key {
			m.Suspects = append(m.Suspects, c.Key)
		}
	}
	if unproven != nil {
		m.lose(Loss{Kind: OldCopy, Keys: unproven})
	}
	if orphans = slices.DeleteFunc(orphans, func(o kube.Orphan) bool { return o.UID != "" && returned[o.UID] }); len(orphans) > 0 {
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

// putBack gives a reason to each candidate that was never deleted, and returns those. One that comes back may name
// another as its owner, which is then looked at again.
func (m *Mended) putBack(open []*candidate, orphans []kube.Orphan) (back []*candidate) {
	wanted, waiting := map[string]Reason{}, map[string][]*candidate{}
	for _, o := range orphans {
		wanted[o.UID] = Reason{Kind: OwnsLive, Dependant: o.Key}
	}
	for queue := slices.Clip(open); len(queue) > 0; queue = queue[1:] {
		c := queue[0]
		if c.Why = m.neverDeleted(c, wanted); c.Why == (Reason{}) {
			if c.mayOwn {
				waiting[c.uid] = append(waiting[c.uid], c)
			}
			continue
		}
		back = append(back, c)
		for _, uid := range c.owners {
			wanted[uid], queue = Reason{Kind: OwnsReturned, Dependant: c.Key}, append(queue, waiting[uid]...)
			delete(waiting, uid)
		}
	}
	return back
}

// compare records the keys whose last row has come back into a gap or whose delete has vanished, and returns the candidates.
func (m *Mended) compare() (open []*candidate, err error) {
	if len(m.opts.Others) == 0 {
		return nil, nil
	}
	t, pool := m.table, m.Image.Pool
	had, has, decided := lastOf(pool, t.Image.Rows), lastOf(pool, m.Image.Rows), memory.Table[bool](pool.Len())
	defer had.free()
	defer has.free()
	defer memory.Free(decided)
	for _, other := range m.opts.Others {
		rows := m.laterIn(other, had, has, decided)
		// A key is held as a candidate and as a change, in lists that grow.
		const perChange = 640
		if err := needKeys(len(rows), perChange); err != nil {
			return nil, err
		}
		for _, row := range rows {
			c := Change{Key: t.key(row.Key), From: other.Name, Present: had.live(row.Key), row: row}
			switch {
			case row.Tombstone:
				c.Why = Reason{Kind: DeleteMissing, Revision: row.Main}
				m.Revived = append(m.Revived, c)
			case has.of(row.Key).Main == row.Main:
				c.Why = Reason{Kind: RowMissing, Revision: row.Main}
				m.Returned = append(m.Returned, c)
			default:
				next, err := m.candidateOf(c, other)
				if err != nil {
					return nil, err
				}
				open = append(open, next)
			}
		}
		memory.Free(rows)
	}
	return open, nil
}

// laterIn returns the last rows of another copy that the table had not, and that would change their keys. It marks that
// copy's keys as decided. had is the table as it was read, and has as it is mended so far.
func (m *Mended) laterIn(other *Table, had, has lastRows, decided []bool) (later []mvcc.Row) {
	// After this the two may have gone separate ways, as when a backup was restored and both have run on.
	together := m.shared[other].last
	last := lastOf(m.Image.Pool, mvcc.Through(other.Image.Rows, m.Top))
	defer last.free()
	for i := range last.rows {
		row := &last.rows[i]
		if decided[row.Key] || !last.isLast(i) {
			continue
		}
		decided[row.Key] = true
		switch own, present := has.of(row.Key).Main, had.live(row.Key); {
		case own > row.Main || own == row.Main && !inSpans(m.table.gaps, row.Main):
		case own < row.Main && row.Main > together && present:
		case present || !row.Tombstone:
			later = memory.Append(later, *row)
		}
	}
	return later
}

func (m *Mended) candidateOf(change Change, from *Table) (*candidate, error) {
	value, err := m.Image.Pool.Value(change.row)
	if err != nil {
		return nil, err
	}
	c := &candidate{Change: change, from: from}
	if object, _ := m.opts.Ring.Open([]byte(c.Key), value); object != nil { // a key need not be an object
		c.uid, c.mayOwn = string(object.UID), !object.Terminating()
		for _, ref := range object.OwnerReferences {
			c.owners = append(c.owners, string(ref.UID))
		}
	}
	return c, nil
}

// neverDeleted says what shows that a candidate was never deleted, or returns the zero Reason. wanted holds the UIDs that
// objects name as their owners.
func (m *Mended) neverDeleted(c *candidate, wanted map[string]Reason) Reason {
	switch {
	case m.accountsFor(c.from):
		return Reason{Kind: NeverDeleted, Source: c.From, Revision: min(c.from.Top(), m.Top)}
	case c.Present:
		return Reason{Kind: WentBack, Revision: c.row.Main}
	case slices.Contains(m.opts.PutBack, c.Key):
		return Reason{Kind: Requested}
	case !c.mayOwn:
		return Reason{}
	}
	return wanted[c.uid]
}

// accountsFor reports whether every revision since a copy was made is at hand, so that none can hide a delete.
func (m *Mended) accountsFor(other *Table) bool {
	known, cached := m.accounted[other]
	if !cached {
		since := other.Top()
		if since > m.Top { // a copy that is ahead may have left this one's history
			since = m.shared[other].last
		}
		known = other.Whole() && len(absent(Span{since + 1, m.Top}, m.Image.Rows, m.table.ownSpans())) == 0
		m.accounted[other] = known
	}
	return known
}
