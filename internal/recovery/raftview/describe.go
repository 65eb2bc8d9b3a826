package raftview

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// describe turns an anchor's IDs into members. Each is described by the first that knows it of: the anchor's own file,
// the era before, the log's conf changes, later anchors, the dbs, and any other raft snapshot.
func (v *view) describe(a anchor, previous etcd.Membership, later []anchor) etcd.Membership {
	if a.index == 0 {
		return etcd.Membership{}
	}
	witnesses := []etcd.Membership{a.listed, previous, v.proposedThrough(a.index)}
	for _, other := range later {
		witnesses = append(witnesses, other.listed)
	}
	witnesses = append(append(witnesses, v.spares...), v.db.bucket)
	if len(a.listed.Members) == 0 && !v.db.whole {
		for _, s := range slices.Backward(v.snaps) {
			store, _ := s.Store.Contents() // one that does not decode describes nobody
			witnesses = append(witnesses, store.Membership)
		}
	}

	var out etcd.Membership
	for _, id := range a.conf.IDs() {
		member := etcd.Member{ID: id}
		for _, witness := range witnesses {
			if m, ok := witness.Find(id); ok && len(m.PeerURLs) > 0 {
				member = m
				break
			}
		}
		member.Learner = slices.Contains(a.conf.Learners, id)
		out.Members = append(out.Members, member)
	}
	out.Removed = v.removedAt(a, previous)
	return out
}

// proposedThrough lists the members as the conf changes up to an index last gave their peer URLs.
func (v *view) proposedThrough(index etcd.Index) etcd.Membership {
	var proposed etcd.Membership
	for _, cc := range slices.Backward(v.between(0, index)) {
		if len(cc.Member.PeerURLs) > 0 {
			proposed.Members = append(proposed.Members, cc.Member)
		}
	}
	return proposed
}

// removedAt lists the members removed by an anchor's index. A list that was written later has some that still had to go.
func (v *view) removedAt(a anchor, previous etcd.Membership) []etcd.ID {
	removed := slices.Concat(a.listed.Removed, previous.Removed, previous.ConfState().IDs())
	if len(a.listed.Members) == 0 && v.dbKnowsSelf() {
		removed = append(removed, v.db.bucket.Removed...)
	}
	removed = slices.DeleteFunc(removed, func(id etcd.ID) bool {
		return slices.Contains(a.conf.IDs(), id) || v.addsAfter(a.index, id)
	})
	if len(removed) == 0 {
		return nil
	}
	slices.Sort(removed)
	return slices.Compact(removed)
}

// learnNames adds what the anchors say that members had published.
func (v *view) learnNames(anchors []anchor) {
	for _, a := range anchors {
		for _, m := range a.listed.Members {
			v.published = append(v.published, publication{a.index, m})
		}
	}
	slices.SortStableFunc(v.published, func(a, b publication) int { return cmp.Compare(a.index, b.index) })
}

// named gives members the names and client URLs that they last published. The db's word counts only where there is no
// other, since 3.5.1 to 3.5.19 never update a member there.
func (v *view) named(members etcd.Membership) etcd.Membership {
	members = members.Clone()
	for i := range members.Members {
		m := &members.Members[i]
		if inDB, ok := v.db.bucket.Find(m.ID); ok && len(m.ClientURLs) == 0 {
			m.Name, m.ClientURLs = cmp.Or(m.Name, inDB.Name), inDB.ClientURLs
		}
		for _, p := range v.published {
			if p.member.ID == m.ID && p.member.Name != "" {
				m.Name = p.member.Name
			}
			if p.member.ID == m.ID && len(p.member.ClientURLs) > 0 {
				m.ClientURLs = p.member.ClientURLs
			}
		}
	}
	return members
}
