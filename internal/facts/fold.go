package facts

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
	"github.com/etcdrescue/etcd-rescue/internal/wire"
)

func (m *Member) foldAlarm(r wal.Request) {
	alarm := etcd.Alarm{Member: etcd.ID(wire.Uint(r.Body, 2)), Type: etcd.AlarmName(wire.Uint(r.Body, 3))}
	m.Alarms = slices.DeleteFunc(m.Alarms, func(a etcd.Alarm) bool { return a == alarm })
	if r.Raises() && alarm.Type != "" {
		m.Alarms = append(m.Alarms, alarm)
	}
}

// fold applies an entry to the membership and version.
func (m *Member) fold(e wal.Entry, payload []byte, admitted map[etcd.ID]bool) {
	switch e.Op {
	case wal.OpClusterVersion:
		m.Version = cmp.Or(etcd.OnDisk(wal.DecodeClusterVersion(payload)), m.Version)
	case wal.OpMemberAttributes:
		if published, err := wal.DecodeAttributes(payload); err == nil && m.placeOf(published.ID) >= 0 {
			member := &m.Membership.Members[m.placeOf(published.ID)]
			member.Name, member.ClientURLs = published.Name, published.ClientURLs
		}
	case wal.OpConfChange:
		m.foldChange(wal.DecodeConfChange(e.Index, payload), admitted)
	default:
	}
}

func (m *Member) placeOf(id etcd.ID) int {
	return slices.IndexFunc(m.Membership.Members, func(other etcd.Member) bool { return other.ID == id })
}

// foldChange leaves out the changes that etcd logs and then refuses. Only a flag lets a second learner in, so that one
// must be among those that are known to have been admitted.
func (m *Member) foldChange(cc wal.ConfChange, admitted map[etcd.ID]bool) {
	members, id := &m.Membership, cc.Member.ID
	urlTaken := slices.ContainsFunc(members.Members, func(other etcd.Member) bool {
		return other.ID != id && slices.ContainsFunc(other.PeerURLs, func(url string) bool { return slices.Contains(cc.Member.PeerURLs, url) })
	})
	oneTooMany := cc.Member.Learner && !admitted[id] && slices.ContainsFunc(members.Members, func(other etcd.Member) bool { return other.Learner })
	switch at := m.placeOf(id); {
	case at < 0 && cc.Change == wal.AddMember && !slices.Contains(members.Removed, id) && !urlTaken && !oneTooMany:
		members.Members = append(members.Members, cc.Member)
	case at < 0:
	case cc.Change == wal.RemoveMember:
		members.Members, members.Removed = slices.Delete(members.Members, at, at+1), append(members.Removed, id)
	case cc.Change == wal.UpdateMember && !urlTaken:
		members.Members[at].PeerURLs = cc.Member.PeerURLs
	case cc.Change == wal.PromoteMember:
		members.Members[at].Learner = false
	}
}
