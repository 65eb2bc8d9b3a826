package facts

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// LastSelf is Self, or for a member that has been removed its last entry. It is still listed in its older raft snapshots,
// and in the entry that added it.
func (m *Source) LastSelf() etcd.Member {
	own, _ := m.Self()
	// The raft snapshot with which a member has joined is from before it gave its name.
	take := func(members etcd.Membership) {
		old, listed := members.Find(m.ID())
		if listed && own.ID == 0 {
			own = old
		}
		own.Name = cmp.Or(own.Name, old.Name)
	}
	for _, snap := range slices.Backward(m.Snaps) {
		take(snap.Membership)
	}
	for _, era := range slices.Backward(m.Eras) {
		take(era.Membership)
	}
	if v := m.Custody.Volume; v != nil && v.Join != nil && own.ID != 0 {
		own.Name = cmp.Or(own.Name, v.Join.Name)
	}
	return own
}

// LeftByHook lists the members of some volumes that Bitnami's stop hook has taken off a cluster's list. Their pods still
// belong to it. The hook's log may be gone, so being off the list is enough.
func LeftByHook(volumes []*Source, listed []etcd.Member) (left []etcd.Member) {
	for _, m := range volumes {
		own := m.LastSelf()
		seated := func(other etcd.Member) bool { return other.ID == own.ID || other.Clashes(own) }
		named := own.Name != "" && len(own.PeerURLs) > 0
		if m.Custody.Volume.KeepsID() && named && !slices.ContainsFunc(slices.Concat(listed, left), seated) {
			left = append(left, own)
		}
	}
	return left
}
