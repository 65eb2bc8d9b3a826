package session

import (
	"context"
	"errors"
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
	t := &Timetable{}
	for _, c := range contents {
		t.sources = append(t.sources, c.Name)
	}
	var rows []mvcc.Row
	for _, past := range result.Pasts(contents) {
		rows, t.Reach = mvcc.Merge(rows, past.Rows), t.Reach.With(past.First, past.Last)
	}
	t.Clock, err = clock.Read(ctx, pool, ring, clock.WritesOf(rows, t.Reach))
	return t, err
}

// At picks the state for a time. Its error may hold a *clock.NoClockError or a *clock.TooEarlyError.
func (t *Timetable) At(at time.Time) (clock.Point, error) {
	deletions := shell.Rescue("deletions").With(t.sources...)
	if len(t.Reach) == 0 {
		return clock.Point{}, errs.New("the sources hold no exact state of the past, so none can be chosen by time").
			Because("Add a backup from before that time, or another member's data dir.").Try(shell.Rescue("diagnose").With(t.sources...))
	}
	point, err := t.Clock.Choose(at, time.Now(), t.Reach)
	if _, none := errors.AsType[*clock.NoClockError](err); none {
		return point, errs.From(err).Because("Choose by revision, with --at-revision (--rev for get). This gives the revision of each deletion:").
			Try(deletions)
	}
	if _, early := errors.AsType[*clock.TooEarlyError](err); early {
		return point, errs.From(err).Because("An earlier time needs a backup from before it.")
	}
	return point, err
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
