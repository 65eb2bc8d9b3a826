package history

import (
	"maps"
	"slices"
)

// addAttempts adds, for each key that does not live to the end, the puts since its last known version that the solver
// has left open. One of them most likely is the value that was deleted, and the log is then its only copy.
func (b *builder) addAttempts() {
	live := b.liveAtEnd()
	for _, key := range slices.Sorted(maps.Keys(b.attempts)) {
		if live[key] {
			continue
		}
		known := slices.Clone(b.byKey[key])
		var previous *Change
		for _, c := range b.attempts[key] {
			past, future := known, []*Change(nil)
			if at := slices.IndexFunc(known, c.precedes); at >= 0 {
				past, future = known[:at], known[at:]
			}
			if before := last(past); before != nil && (previous == nil || previous.precedes(before)) {
				previous = before
			}
			if !c.likelyLost(previous) && !slices.ContainsFunc(future, func(later *Change) bool { return !later.Deleted }) {
				b.add(c)
				previous = c
			}
		}
	}
}

// precedes reports whether a change in the log came before another: by index where that has one, else by revision.
func (c *Change) precedes(other *Change) bool {
	return sweep{index: c.Index, at: c.at}.precedes(other)
}

// likelyLost reports whether a swap came too late for the key's change before it, which may be nil.
func (c *Change) likelyLost(previous *Change) bool {
	if previous == nil || previous.Deleted {
		return false
	}
	return c.created || c.replaces != 0 && c.replaces <= previous.replaces
}
