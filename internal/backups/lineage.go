package backups

import (
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Lineage is what shows whose data a store holds. A backup has no cluster ID, and equal flags give equal member IDs.
type Lineage struct {
	// UID is that of the namespace kube-system, by which Kubernetes tells clusters apart.
	UID     string
	Members etcd.Membership
	// Index is the consistent index, or 0.
	Index etcd.Index

	// Rows has, in order, the live rows at Revision that lie at or before Oldest, or that scatter to at most Share. So two
	// stores sample the same rows, where both hold them.
	Rows     []facts.Sample
	Revision etcd.Revision
	Oldest   mvcc.RevKey
	Share    uint64
	// Partial is set if damage may have taken rows away, or changed them.
	Partial bool
}

// How many of the oldest rows, and about how many others, a Lineage holds.
const oldestRows, scatteredRows = 64, 512

// lineageOf samples an image's live rows. The caller adds the members.
func lineageOf(im *mvcc.Image, live []mvcc.Row, ring *kube.Keyring) (Lineage, error) {
	l := Lineage{Revision: im.Revision(), Oldest: mvcc.End, Share: math.MaxUint64 / uint64(len(live)/scatteredRows+1)}
	if len(live) > oldestRows {
		l.Oldest = live[oldestRows-1].RevKey()
	}
	system := []mvcc.KeyID{
		im.Pool.Intern([]byte("/registry/namespaces/kube-system")), im.Pool.Intern([]byte("/kubernetes.io/namespaces/kube-system")),
	}
	for _, row := range live {
		if l.covers(row.RevKey()) {
			l.Rows = append(l.Rows, facts.Sample{RevKey: row.RevKey(), Sum: row.Sum})
		}
		if !slices.Contains(system, row.Key) {
			continue
		}
		value, err := im.Pool.Value(row)
		if err != nil {
			return l, err
		}
		if namespace, _ := ring.Open(im.Pool.Key(row.Key), value); namespace != nil { // the rows speak for one that stays closed
			l.UID = string(namespace.UID)
		}
	}
	return l, nil
}

// covers reports whether a live row at a position would be among the sampled ones.
func (l Lineage) covers(p mvcc.RevKey) bool {
	const golden = 0x9e3779b97f4a7c15
	return p.Main <= l.Revision && (p.Compare(l.Oldest) <= 0 || (uint64(p.Main)+uint64(p.Sub)<<32)*golden <= l.Share)
}

func (l Lineage) known() bool { return l.UID != "" || len(l.Rows) > 0 || len(l.Members.Members) > 0 }

// kinship is how two stores are related.
type kinship int

const (
	strangers kinship = iota
	// alike stores have the same members, and their data shows nothing either way.
	alike
	// kin hold the same cluster's data. A restore may lie between them.
	kin
)

func (l Lineage) kinship(other Lineage) kinship {
	same, different, absent := l.compareRows(other)
	switch {
	case l.UID != "" && l.UID == other.UID:
		return kin
	case l.UID != "" && other.UID != "":
		// A cluster from which every key was deleted makes that namespace again, and has no row from before.
		if same+different+absent == 0 && len(l.Rows) > 0 && len(other.Rows) > 0 && l.sameEra(other) {
			return alike
		}
		return strangers
	case same > 0 && different == 0:
		return kin
	case same == 0 && different+absent > 0, different > same:
		return strangers
	case l.sharesMembers(other):
		return alike
	}
	return strangers
}

// compareRows counts the positions at which both stores have the same row, and at which they have different ones. A row
// that is live in the later store has been so since it was written, so it is absent only from another history.
func (l Lineage) compareRows(other Lineage) (same, different, absent int) {
	earlier, later := l, other
	if later.Revision < earlier.Revision {
		earlier, later = later, earlier
	}
	for _, row := range later.Rows {
		at, found := slices.BinarySearchFunc(earlier.Rows, row.RevKey, func(s facts.Sample, p mvcc.RevKey) int { return s.Compare(p) })
		switch {
		case found && earlier.Rows[at].Sum == row.Sum:
			same++
		case found:
			different++
		case earlier.covers(row.RevKey) && !earlier.Partial && !later.Partial:
			absent++
		}
	}
	return same, different, absent
}

// sameEra reports whether nothing shows a restore between two stores. One under a new token changes the members' IDs.
// Any sets the index back, whereas within one history each revision takes an entry.
func (l Lineage) sameEra(other Lineage) bool {
	earlier, later := l, other
	if later.Revision < earlier.Revision {
		earlier, later = later, earlier
	}
	entries := int64(later.Index) - int64(earlier.Index)
	setBack := l.Index != 0 && other.Index != 0 && earlier.Revision < later.Revision && entries < int64(later.Revision-earlier.Revision)
	return l.sharesIDs(other) && !setBack
}

// restored reports whether a store has more revisions than entries, which only a restore leaves.
func (l Lineage) restored() bool { return l.Index != 0 && l.Revision > etcd.Revision(l.Index)+1 }

// sharesIDs also holds if either has no members, as kine has none.
func (l Lineage) sharesIDs(other Lineage) bool {
	mine, theirs := l.everyID(), other.everyID()
	return len(mine) == 0 || len(theirs) == 0 || slices.ContainsFunc(mine, func(id etcd.ID) bool { return slices.Contains(theirs, id) })
}

func (l Lineage) everyID() []etcd.ID {
	return append(l.Members.ConfState().IDs(), l.Members.Removed...)
}

// sharesMembers also goes by peer URLs, which a restore usually keeps.
func (l Lineage) sharesMembers(other Lineage) bool {
	return l.sharesIDs(other) || slices.ContainsFunc(l.Members.Members, func(m etcd.Member) bool {
		return slices.ContainsFunc(other.Members.Members, m.Clashes)
	})
}

// family is stores that are taken to be of one cluster.
type family []Lineage

// kinship is kin if any of the family is, and alike only if none is a stranger.
func (f family) kinship(l Lineage) kinship {
	least := alike
	for _, own := range f {
		k := own.kinship(l)
		if k == kin {
			return kin
		}
		least = min(least, k)
	}
	return least
}

// families sorts lineages into clusters, the largest first. A damaged one counts for one family, and joins none together.
func families(lineages []Lineage) (all []family) {
	lineages = slices.DeleteFunc(slices.Clone(lineages), func(l Lineage) bool { return !l.known() })
	for _, partial := range []bool{false, true} {
		for _, l := range lineages {
			if l.Partial == partial {
				all = adopt(all, l)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b family) int { return len(b) - len(a) })
	return all
}

func adopt(all []family, l Lineage) []family {
	home := slices.IndexFunc(all, func(f family) bool { return f.kinship(l) == kin })
	if home < 0 {
		home = slices.IndexFunc(all, func(f family) bool { return f.kinship(l) == alike })
	}
	if home < 0 {
		return append(all, family{l})
	}
	all[home] = append(all[home], l)
	for i := len(all) - 1; i > home && !l.Partial; i-- {
		if all[i].kinship(l) == kin {
			all[home] = append(all[home], all[i]...)
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}
