package facts

import "github.com/etcdrescue/etcd-rescue/internal/node/handover"

// Handover describes this member's cluster, for a restore by its distribution's own tool.
func (m *Source) Handover() handover.Cluster {
	self, _ := m.Self()
	return handover.Cluster{Place: m.Name, Node: m.Node, Self: self, Members: m.Membership.Members, Version: m.Version}
}
