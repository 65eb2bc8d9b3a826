package clock

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Point is the state that stands for a time.
type Point struct {
	// Time is the one that was asked for, in UTC. The state has no write that was made after it.
	Time     time.Time     `json:"time"`
	Revision etcd.Revision `json:"revision"`
	// CompleteUntil is the time before which it lacks no write, and UncertaintySeconds how long before Time that is,
	// rounded up. Both are nil if nothing shows it.
	CompleteUntil      *time.Time `json:"complete_until"`
	UncertaintySeconds *int64     `json:"uncertainty_seconds"`
	Limit              Limit      `json:"limit"`
	// Resumes is the time from which states can be had again after a Gap, if that is known.
	Resumes *time.Time `json:"resumes,omitempty"`
	// IgnoredStamps and SkewSeconds are the clock's Skew.
	IgnoredStamps int   `json:"ignored_stamps,omitempty"`
	SkewSeconds   int64 `json:"skew_seconds,omitempty"`
}

// Limit says why a Point is no later.
type Limit string

// The limits.
const (
	// NextWrite means that the next write came, or may have come, after the time.
	NextWrite Limit = "next-write"
	// Unstamped means that no later write has a timestamp.
	Unstamped Limit = "unstamped"
	// Gap means that no source can rebuild the states that follow.
	Gap Limit = "gap"
	// End means that the sources have no later state.
	End Limit = "end"
)

// FallsShort reports whether the sources end or break off before the time, so that another might meet it with a later state.
func (p Point) FallsShort() bool { return p.Limit != NextWrite }

// String says what was chosen and how sure that is, in sentences.
func (p Point) String() string {
	text := fmt.Sprintf("%s is taken as revision %d, ", when.UTC(p.Time), p.Revision)
	switch {
	case p.CompleteUntil == nil:
		text += "with an unknown uncertainty: it has no later write, and nothing shows how many earlier ones it lacks."
	case !p.CompleteUntil.Before(p.Time):
		text += "with an uncertainty of 0s: it has every write up to then, and no later one."
	default:
		text += fmt.Sprintf("with an uncertainty of %s: it has no later write, and may lack those from %s on.",
			when.Length(p.Time.Sub(*p.CompleteUntil)), when.UTC(*p.CompleteUntil))
	}
	switch p.Limit {
	case Unstamped:
		text += " That time is after the last write that has a timestamp. Nothing dates the writes that follow, so they are left out."
	case Gap:
		text += " That time falls in a gap that no source can rebuild, and this is the last state that is shown to be earlier."
		if p.Resumes != nil {
			text += " The next is that of " + when.UTC(*p.Resumes) + "."
		}
	case End:
		text += " That time is after the last write that the sources can rebuild."
	}
	if p.IgnoredStamps > 0 {
		text += fmt.Sprintf(" Timestamps that most writers contradict were ignored (%d).", p.IgnoredStamps)
	}
	if p.SkewSeconds > 0 {
		text += fmt.Sprintf(" The cluster's clocks disagree by up to %s, and this allows for either being right.",
			when.Length(time.Duration(p.SkewSeconds)*time.Second))
	}
	return text
}

// MarshalJSON adds the sentences.
func (p Point) MarshalJSON() ([]byte, error) {
	type plain Point
	return json.Marshal(struct {
		plain
		Text string `json:"text"`
	}{plain(p), p.String()})
}

// NoClockError means that the data has no timestamp to go by.
type NoClockError struct{}

func (*NoClockError) Error() string {
	return "the data has no clock: etcd records no time, and no value is a Kubernetes object with a timestamp"
}

// TooEarlyError means that no state that can be rebuilt is shown to be as early as a time.
type TooEarlyError struct {
	// Earliest is the first time that can be asked for. It is zero if there is none.
	Asked, Earliest time.Time
}

func (e *TooEarlyError) Error() string {
	if e.Earliest.IsZero() {
		return "no timestamp shows that any state of the sources had been reached by " + when.UTC(e.Asked)
	}
	return fmt.Sprintf("%s is before all that the sources can rebuild; the earliest time is %s", when.UTC(e.Asked), when.UTC(e.Earliest))
}

// Check fails if the clock can say nothing of a time: it has no stamps, or the time is still to come. A time that the data
// has reached is past whatever now is, since a rescue system's own clock is often wrong.
func (c *Clock) Check(t, now time.Time) error {
	switch {
	case t.After(now) && !c.reached(t.Add(-lag*time.Second)):
		return errs.Usagef("%s is in the future; this machine's clock says %s", when.UTC(t), when.UTC(now.Truncate(time.Second))).
			Because("A time without a zone is local. For one in UTC, add Z.")
	case c.Empty() && c.locked:
		return errs.New("%w", &NoClockError{}).Because("Some values are encrypted. With --encryption-config their timestamps can be read.")
	case c.Empty():
		return errs.New("%w", &NoClockError{})
	}
	return nil
}

// Choose picks the last state within reach that is shown to have no write made after a time. reach must not be empty.
func (c *Clock) Choose(t, now time.Time, reach Reach) (Point, error) {
	if err := c.Check(t, now); err != nil {
		return Point{}, err
	}
	p := Point{
		Time: t.UTC(), Revision: reach.floor(c.through(t)), Limit: NextWrite,
		IgnoredStamps: c.Skew.Ignored, SkewSeconds: int64(c.Skew.Unsettled / time.Second),
	}
	if p.Revision == 0 {
		return Point{}, errs.New("%w", &TooEarlyError{Asked: t, Earliest: c.Of(reach[0].First).Before})
	}
	next := c.Of(p.Revision + 1)
	if !next.After.IsZero() {
		seconds := max(0, int64(math.Ceil(t.Sub(next.After).Seconds())))
		if p.CompleteUntil, p.UncertaintySeconds = &next.After, &seconds; seconds == 0 {
			p.CompleteUntil = new(p.Time)
			return p, nil
		}
	}
	at := slices.IndexFunc(reach, func(s Stretch) bool { return p.Revision <= s.Last })
	last := reach[at].Last
	switch pastItsStamps := !t.Before(c.Of(last).After.Add(lag * time.Second)); {
	case at+1 < len(reach) && (p.Revision == last || pastItsStamps):
		p.Limit = Gap
		if resumes := c.Of(reach[at+1].First).Before; !resumes.IsZero() {
			p.Resumes = &resumes
		}
	case p.Revision == last:
		p.Limit = End
	case pastItsStamps:
		p.Limit = Unstamped
	}
	return p, nil
}
