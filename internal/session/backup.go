package session

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

type readRequest struct {
	Where Location
	Entry backups.Entry
	Ring  *kube.Keyring
	// Member asks only for the lineage.
	Member bool
}

// readBackup reads each backup only once in a session, however many choices it takes part in.
func (s *Session) readBackup(ctx context.Context, site *Site, e backups.Entry) (*backups.Backup, error) {
	s.mu.Lock()
	b, known := s.backups[e]
	s.mu.Unlock()
	switch {
	case known:
		return b, nil
	case e.Size == 0 && e.NamedAsBackup():
		return &backups.Backup{Entry: e, Status: backups.Empty, Why: "it is an empty file"}, nil
	case e.Size == 0:
		return nil, nil
	}
	ring, err := s.GivenKeyring()
	if err != nil {
		return nil, err
	}
	if b, err = readBackupOp.Call(ctx, site.Host, readRequest{Where: site.Location, Entry: e, Ring: ring}); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.backups[e] = b
	}
	return b, err
}

// lineages says whose data each site holds. One that is empty or cannot be read says nothing.
func (s *Session) lineages(ctx context.Context, sites []*Site) (all []backups.Lineage) {
	ring, _ := s.GivenKeyring() // reading a backup reports that error
	read, _ := Each(sites, func(site *Site) (*backups.Backup, error) {
		return readBackupOp.Call(ctx, site.Host, readRequest{Where: site.Location, Ring: ring, Member: true})
	})
	for _, b := range read {
		if b != nil && b.Status != backups.Empty {
			all = append(all, b.Lineage)
		}
	}
	return all
}

var readBackupOp = remote.Define("read-backup", func(ctx context.Context, _ *remote.Session, r readRequest) (*backups.Backup, error) {
	b, err := r.run(ctx)
	unfit, isUnfit := errors.AsType[*source.NotASourceError](err)
	switch {
	case err == nil || r.Member:
		return b, err
	case errors.Is(err, fs.ErrNotExist): // a rotation has just removed it
		return nil, nil
	case errors.Is(err, fs.ErrPermission) && !r.Entry.NamedAsBackup():
		return nil, nil
	case isUnfit && unfit.Damaged:
		return &backups.Backup{Entry: r.Entry, Status: backups.Damaged, Flaw: backups.Cut, Why: unfit.Why}, nil
	case isUnfit && (unfit.OtherFiles || !r.Entry.NamedAsBackup()):
		return nil, nil
	case isUnfit:
		return &backups.Backup{Entry: r.Entry, Status: backups.Unreadable, Why: unfit.Why}, nil
	case errors.Is(err, syscall.EIO) || errors.Is(err, source.ErrSeveral) || errs.From(err).Code == errs.Unsupported:
		return &backups.Backup{Entry: r.Entry, Status: backups.Unreadable, Why: err.Error()}, nil
	}
	return nil, err
})

func (r readRequest) run(ctx context.Context) (*backups.Backup, error) {
	var rows []mvcc.Row
	pool := mvcc.NewPool(r.Where.Scratch)
	defer func() { pool.Free(rows) }()
	s, _, err := r.Where.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if s.Kind == source.Loose && !r.Member {
		return nil, nil
	}
	c, err := s.Read(ctx, pool, source.ReadOptions{Depth: mvcc.Everything, SkipChecksum: r.Member})
	if err != nil {
		return nil, err
	}
	if c.DB != nil {
		rows = c.DB.Rows
	}
	m, err := facts.Of(c, mvcc.Heads) // which leaves out the space that keys take
	if err != nil {
		return nil, err
	}
	b := &backups.Backup{Entry: r.Entry, Index: m.DB.IndexOrZero(), KeysKnown: m.RowsReadable()}
	im := mvcc.Empty(pool)
	if e := (examination{facts: m, contents: c, pool: pool}); c.DB != nil && (r.Member || m.Troubled()) {
		im = c.DB.Image
	} else if c.DB != nil {
		if im, err = e.served(ctx); err != nil {
			return nil, err
		}
	}
	if _, known := m.StoreRevision(); known {
		b.Revision, b.First = im.Revision(), max(im.Compacted(), 1)
	}
	if err := b.Count(im, r.Ring); err != nil {
		return nil, err
	}
	b.Assess(m)
	if b.Status == backups.Sound && !r.Member {
		b.LastTime, _ = clock.Latest(im, r.Ring)
		b.FirstTime = clock.Around(im, r.Ring, b.First).Before
		if c.Log != nil {
			reachThroughLog(ctx, b, pool, c, r.Ring)
		}
		if b.FirstTime.IsZero() && !b.LastTime.IsZero() { // no later write has a timestamp, so only the file dates it
			b.FirstTime = slices.MaxFunc([]time.Time{b.LastTime, b.Modified}, time.Time.Compare)
		}
	}
	return b, ctx.Err()
}

// reachThroughLog takes the history of an archived data dir back as far as its log goes.
func reachThroughLog(ctx context.Context, b *backups.Backup, pool *mvcc.Pool, c *source.Contents, ring *kube.Keyring) {
	table, err := TimetableOf(ctx, pool, []*source.Contents{c}, ring, "")
	if err == nil && len(table.Reach) > 0 { // a command that takes it reports what stands in the way
		b.First = min(b.First, table.Reach[len(table.Reach)-1].First)
		b.FirstTime = table.Clock.Of(b.First).Before
	}
}

// served is the state that a server would serve from the source's files.
func (e examination) served(ctx context.Context) (*mvcc.Image, error) {
	if !e.logHasLaterWrites() {
		return e.contents.DB.Image, nil
	}
	result, err := e.rebuild(ctx, recovery.Options{})
	if err != nil {
		return nil, err
	}
	return result.Image, result.Refusal()
}
