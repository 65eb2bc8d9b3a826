package history

import (
	"time"
)

// Bracket is when something happened. It is an estimate: etcd records no time, so it rests on the clocks of the clients
// that wrote just before and after. Either end is nil if nothing nearby has a timestamp.
type Bracket struct {
	After    *time.Time
	Before   *time.Time
	Estimate bool
}

// nearby is how many changes on each side are searched for a timestamp.
const nearby = 200

// bracket estimates when the changes from first to end happened.
func (t *Timeline) bracket(first, end *Change) Bracket {
	b := Bracket{Estimate: true}
	start := first
	if life := t.Life(first); first.Deleted && !first.PositionKnown() && len(life) > 0 {
		start = last(life)
	}
	past, _ := split(t.changes, start)
	for _, c := range past[max(0, len(past)-nearby):] {
		if at := t.stamp(c); !at.IsZero() && (b.After == nil || at.After(*b.After)) {
			b.After = new(at.Truncate(time.Second))
		}
	}
	_, future := split(t.changes, end)
	for _, c := range future[:min(len(future), nearby)] {
		// Most stamps are in whole seconds. A client whose clock is behind the lower bound says nothing.
		if at := t.writtenAt(c); !at.IsZero() && (b.After == nil || !at.Before(*b.After)) {
			b.Before = new(at.Truncate(time.Second).Add(time.Second))
			break
		}
	}
	return b
}

// stamp is the latest time that a version records, or zero. Neighbouring brackets ask for the same ones.
func (t *Timeline) stamp(c *Change) time.Time {
	at, ok := t.stamps[c]
	if ok {
		return at
	}
	if o := t.Object(c); o != nil {
		at = o.Stamp()
		t.stamps[c] = at
	}
	return at
}

// writtenAt is when a version was written, if it says so itself. A stamp that it carries over from an earlier one does not.
func (t *Timeline) writtenAt(c *Change) time.Time {
	o := t.Object(c)
	if o == nil {
		return time.Time{}
	}
	if c.created || o.Is("Lease") {
		return t.stamp(c)
	}
	past, _ := split(t.byKey[c.key], &Change{at: c.at - 1})
	before := last(past)
	if t.Object(before) == nil {
		return time.Time{}
	}
	nothingBetween := within(t.complete, c.Revision) || c.replaces != 0 && c.replaces == before.Revision
	if nothingBetween && t.stamp(c).After(t.stamp(before)) {
		return t.stamp(c)
	}
	return time.Time{}
}
