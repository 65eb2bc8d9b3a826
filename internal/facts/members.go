package facts

import "slices"

// KnowsNames reports whether a member that has no name here has never started. That cannot be said on the word of a 3.5
// db alone, since 3.5.1 to 3.5.19 store no joiner's name in it: they never overwrite a member's row
// (unsafeSaveMemberToBackend in server/etcdserver/api/membership/store.go of v3.5.16; v3.5.0 and v3.5.20 do).
func (m *Source) KnowsNames() bool {
	hasSnap := slices.ContainsFunc(m.Snaps, func(s Snap) bool { return s.Damage == "" })
	return hasSnap || m.WAL != nil && m.WAL.First == 1 || m.Version.Minor != 5
}
