package history

import (
	"cmp"
	"errors"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/when"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// Range limits changes to those between two ends. Each end is a revision or a time, or is open if both are zero.
type Range struct {
	Since, Until         etcd.Revision
	SinceTime, UntilTime time.Time
}

// HasStart reports whether the earlier end is set.
func (r Range) HasStart() bool { return r.Since != 0 || !r.SinceTime.IsZero() }

// Open reports whether neither end is set.
func (r Range) Open() bool { return !r.HasStart() && r.Until == 0 && r.UntilTime.IsZero() }

// Validate checks the ends against each other.
func (r Range) Validate() error {
	switch {
	case r.Since < 0 || r.Until < 0:
		return errs.Usagef("--since and --until cannot be negative")
	case r.Until != 0 && r.Until < r.Since:
		return errs.Usagef("--since and --until take revisions, the earlier one first")
	case !r.UntilTime.IsZero() && r.UntilTime.Before(r.SinceTime):
		return errs.Usagef("--since is %s and --until is %s; give the earlier one first", when.UTC(r.SinceTime), when.UTC(r.UntilTime)).
			Because("A time without a day is the latest such time that has passed.")
	}
	return nil
}

// CheckRange fails if a range has a time that the sources cannot place. Otherwise it returns a note that repeats the times in UTC.
func (t *Timeline) CheckRange(r Range) (notes []string, err error) {
	var text string
	switch {
	case r.SinceTime.IsZero() && r.UntilTime.IsZero():
		return nil, nil
	case r.UntilTime.IsZero():
		text = "at or after " + when.UTC(r.SinceTime)
	case r.SinceTime.IsZero():
		text = "at or before " + when.UTC(r.UntilTime)
	default:
		text = "between " + when.UTC(r.SinceTime) + " and " + when.UTC(r.UntilTime)
	}
	// An --until that is still to come only leaves that end open.
	err = t.clock().Check(r.SinceTime, time.Now())
	if _, none := errors.AsType[*clock.NoClockError](err); none {
		err = errs.From(err).Because(backups.TimesOf(t.members)...).
			Because("Give --since and --until as revisions. This gives the revision of each deletion:").Try(t.Command("deletions"))
	}
	return []string{"This takes the deletions that came, or may have come, " + text + "."}, cmp.Or(t.err, err)
}

// InRange reports whether a deletion is within a range. For a time, one that may be counts, and so does all of a cascade
// that may have begun there.
func (t *Timeline) InRange(c *Change, r Range) bool {
	if !c.Since(r.Since) || r.Until != 0 && c.Since(r.Until+1) {
		return false
	}
	if r.SinceTime.IsZero() && r.UntilTime.IsZero() {
		return true
	}
	b := t.bracket(c)
	if r.endsBefore(b) {
		b = t.startOf(t.Root(c)).Bracket
	}
	return !r.endsBefore(b) && (b.Before == nil || b.Before.After(r.SinceTime))
}

func (r Range) endsBefore(b Bracket) bool {
	return b.After != nil && !r.UntilTime.IsZero() && b.After.After(r.UntilTime)
}
