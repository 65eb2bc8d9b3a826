// Package clock tells when revisions were written. etcd records no time, so it goes by the timestamps that the API
// server put into the objects as it stored them. docs/time.md gives the reasoning.
package clock

import (
	"slices"
	"sort"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// lag is how many seconds after its stamp a write may commit: one since stamps are cut to whole seconds, and one for the
// way from the API server into the store.
const lag = 2

// Lag is that margin as a length of time.
const Lag = lag * time.Second

// Clock bounds the time of every revision. Both bounds rise with the revision.
type Clock struct {
	// floors are revisions that were written at or after a time, and ceilings those that were written before one.
	floors, ceilings []anchor
	// Skew says how far the stamps disagree.
	Skew Skew
	// locked is set if some value could not be decrypted.
	locked bool
}

type anchor struct {
	revision etcd.Revision
	second   int64
}

func (a anchor) time() time.Time { return time.Unix(a.second, 0).UTC() }

// Skew is the disagreement among stamps, which shows where a write bears an earlier time than one before it.
type Skew struct {
	// Ignored counts the stamps that the other writers outvote.
	Ignored int
	// Unsettled is the largest disagreement that no vote settles. The bounds allow for either side being right.
	Unsettled time.Duration
}

// Span is when a revision was written: at or after After, and before Before. An end that nothing shows is zero.
type Span struct{ After, Before time.Time }

// Empty reports whether the data has no clock.
func (c *Clock) Empty() bool { return len(c.floors)+len(c.ceilings) == 0 }

// Of bounds the time at which a revision was written.
func (c *Clock) Of(rev etcd.Revision) (s Span) {
	if n := sort.Search(len(c.floors), func(i int) bool { return c.floors[i].revision > rev }); n > 0 {
		s.After = c.floors[n-1].time()
	}
	if at := sort.Search(len(c.ceilings), func(i int) bool { return c.ceilings[i].revision >= rev }); at < len(c.ceilings) {
		s.Before = c.ceilings[at].time()
	}
	return s
}

// through returns the last revision that is shown to have been written by a time, or 0.
func (c *Clock) through(t time.Time) etcd.Revision {
	if n := sort.Search(len(c.ceilings), func(i int) bool { return c.ceilings[i].time().After(t) }); n > 0 {
		return c.ceilings[n-1].revision
	}
	return 0
}

// Saved adds that a revision was in a file which was last changed at some time. That dates the writes at the file's end that
// have no stamp. Copying a file only makes its time later, and one that the stamps contradict is ignored.
func (c *Clock) Saved(rev etcd.Revision, modified time.Time) {
	known := c.Of(rev)
	if known.After.IsZero() || modified.Before(known.After) || c.Skew.Unsettled > 0 {
		return
	}
	at := sort.Search(len(c.ceilings), func(i int) bool { return c.ceilings[i].revision >= rev })
	a := anchor{rev, modified.Unix() + lag}
	if at > 0 {
		a.second = max(a.second, c.ceilings[at-1].second)
	}
	if known.Before.IsZero() || a.time().Before(known.Before) {
		c.ceilings = slices.Insert(c.ceilings, at, a)
	}
}

// reached reports whether some revision is shown to have been written after a time.
func (c *Clock) reached(t time.Time) bool {
	return len(c.floors) > 0 && c.floors[len(c.floors)-1].time().After(t)
}

// build makes a clock of stamps in revision order. A stamp that is later than one which follows it gives no floor, and one
// that is earlier than one before it gives no ceiling. So where two clocks disagree, each bound is the wider one.
// ends has the revisions after which the record breaks off.
func build(stamps []stamp, ends []etcd.Revision) *Clock {
	c, all := &Clock{}, len(stamps)
	stamps = dropLeaps(dropOutvoted(stamps), ends)
	c.Skew.Ignored = all - len(stamps)
	disputes := disputesOf(stamps)
	fast := suspects(stamps, func(i int) bool { return disputes[i].ahead.voices > 0 })
	slow := suspects(stamps, func(i int) bool { return disputes[i].behind.voices > 0 })
	var highest int64
	for i, s := range stamps {
		d := disputes[i]
		highest = max(highest, s.second)
		if d.behind.voices > 0 {
			c.Skew.Unsettled = max(c.Skew.Unsettled, time.Duration(highest-s.second)*time.Second)
		}
		if d.ahead.voices == 0 && (!fast[i] || slow[i]) && (c.floors == nil || s.second > c.floors[len(c.floors)-1].second) {
			c.floors = append(c.floors, anchor{s.revision, s.second})
		}
		if s.fresh && d.behind.voices == 0 && (!slow[i] || fast[i]) {
			c.ceilings = append(c.ceilings, anchor{s.revision, highest + lag})
		}
	}
	return c
}
