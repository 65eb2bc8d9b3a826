package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Timetable says which revisions some sources can rebuild exactly, and when each was written.
type Timetable struct {
	Clock *clock.Clock
	Reach clock.Reach

	sources []string
	// inexact is set if the sources go on past Reach, in a state that is rebuilt key by key.
	inexact bool
	// held has every row that they hold or can replay, and ring opens its values.
	held *mvcc.Image
	ring *kube.Keyring
}

// Timetable runs the engine over examined sources, and reads the timestamps of all that they hold or can replay.
func (s *Session) Timetable(ctx context.Context, sites []*Site, sources []*facts.Source, trust string) (_ *Timetable, err error) {
	contents := make([]*source.Contents, len(sites))
	for i, site := range sites {
		if contents[i], err = s.Contents(ctx, site, sources[i]); err != nil {
			return nil, err
		}
	}
	ring, err := s.KeyringOfAll(ctx, Homes(sites, sources))
	if err != nil {
		return nil, err
	}
	return TimetableOf(ctx, s.Pool, contents, ring, trust)
}

// TimetableOf is Timetable for sources that have been read with one pool.
func TimetableOf(ctx context.Context, pool *mvcc.Pool, contents []*source.Contents, ring *kube.Keyring, trust string) (*Timetable, error) {
	result, err := recovery.Run(ctx, pool, contents, recovery.Options{Deep: true, Trust: trust, KeepReplays: true, Ring: ring})
	if err != nil {
		return nil, err
	}
	if err := result.Refusal(); err != nil {
		return nil, err
	}
	t := &Timetable{inexact: result.Census != nil}
	for _, c := range contents {
		t.sources = append(t.sources, c.Name)
	}
	var rows []mvcc.Row
	pasts := result.Pasts(contents)
	for _, past := range pasts {
		rows, t.Reach = mvcc.Merge(rows, past.Rows), t.Reach.With(past.First, past.Last)
	}
	t.held, t.ring = mvcc.Empty(pool), ring
	t.held.Rows = rows
	if t.Clock, err = clock.Read(ctx, pool, ring, clock.WritesOf(rows, t.Reach)); err != nil {
		return nil, err
	}
	for _, past := range pasts {
		if past.In != nil {
			t.Clock.Saved(past.Last, past.In.Modified())
		} else {
			t.Clock.Saved(past.Last, logsModified(contents))
		}
	}
	return t, nil
}

// logsModified is when the last of the sources that have a log was changed, or zero if that is not known of each.
func logsModified(contents []*source.Contents) (latest time.Time) {
	for _, c := range contents {
		if c.Log == nil {
			continue
		}
		modified := c.Modified()
		if modified.IsZero() {
			return modified
		}
		if modified.After(latest) {
			latest = modified
		}
	}
	return latest
}

// At picks the state for a time. Its error may hold a *clock.NoClockError or a *clock.TooEarlyError.
func (t *Timetable) At(at time.Time) (clock.Point, error) {
	deletions := shell.Rescue("deletions").With(t.sources...)
	if len(t.Reach) == 0 {
		return clock.Point{}, errs.New("the sources hold no exact state of the past, so none can be chosen by time").
			Because("Add a backup from before that time, or another member's data dir. Without one, the times and revisions of deletions " +
				"may still show where to stop with --at-revision:").Try(deletions)
	}
	point, err := t.Clock.Choose(at, time.Now(), t.Reach)
	if _, none := errors.AsType[*clock.NoClockError](err); none {
		return point, errs.From(err).Because("Choose by revision, with --at-revision (--rev for get). This gives the revision of each deletion:").
			Try(deletions)
	}
	if _, early := errors.AsType[*clock.TooEarlyError](err); early {
		return point, errs.From(err).Because("An earlier time needs a backup from before it.")
	}
	if t.inexact && (point.Limit == clock.End || point.Limit == clock.Unstamped) {
		point.Limit = clock.Gap
	}
	return point, err
}

// HoldsMore reports whether the sources hold a write that a point lacks, and that is not shown to be from after its time.
// One that they would themselves leave out, by taking the earlier side, does not count.
func (t *Timetable) HoldsMore(p clock.Point) bool {
	later := t.held.Rows[len(mvcc.Through(t.held.Rows, p.Revision)):]
	at := slices.IndexFunc(later, func(row mvcc.Row) bool { return !row.Bump() })
	if at < 0 {
		return t.inexact
	}
	if next := later[at].Main; !t.Reach.Holds(next) {
		return !clock.Around(t.held, t.ring, next).After.After(p.Time)
	}
	written := t.Clock.Of(later[at].Main).Before
	return !written.IsZero() && !written.After(p.Time)
}

// PointAt is Timetable and then At.
func (s *Session) PointAt(ctx context.Context, sites []*Site, sources []*facts.Source, trust string, at time.Time) (clock.Point, error) {
	t, err := s.Timetable(ctx, sites, sources, trust)
	if err != nil {
		return clock.Point{}, err
	}
	point, err := t.At(at)
	if _, none := errors.AsType[*clock.NoClockError](err); none {
		failure := errs.From(err)
		failure.Details = append(backups.TimesOf(sources), failure.Details...)
		return point, failure
	}
	return point, err
}
