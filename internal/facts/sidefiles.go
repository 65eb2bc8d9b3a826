package facts

import (
	"slices"
)

// StaleJoinSettings reports whether new_member_envs has another name than the member's, or a peer that its cluster lacks.
func (m *Source) StaleJoinSettings() bool {
	v := m.Custody.Volume
	if v == nil || v.Join == nil || !m.WAL.HasRecords() {
		return false
	}
	var urls []string
	for _, member := range m.Membership.Members {
		urls = append(urls, member.PeerURLs...)
	}
	self, _ := m.Self()
	renames := self.Name != "" && v.Join.Name != "" && v.Join.Name != self.Name
	return renames || urls != nil && slices.ContainsFunc(v.Join.PeerURLs, func(url string) bool { return !slices.Contains(urls, url) })
}

// StaleSideFiles reports whether a file of Bitnami's scripts would make them harm, or fail to start, a member that has a log.
func (m *Source) StaleSideFiles() bool {
	v := m.Custody.Volume
	return v != nil && m.WAL.HasRecords() && (v.RecordsRemoval() || v.WrongID(m.ID()) || v.RecoveryList != "" || m.StaleJoinSettings())
}
