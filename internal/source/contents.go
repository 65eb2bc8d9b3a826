package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source/crosscheck"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// DBFile is a db file, read at the commit that bbolt would use.
type DBFile struct {
	*mvcc.DB
	File     *File
	Bolt     *bolt.File
	Checksum Checksum
	// verified is set if the checksum was left for later.
	verified func() (Checksum, error)
	// Older is the commit before, read only when the newest is damaged.
	Older *mvcc.DB
	// AtOdds is set when the db is not what the end of its log suggests. Only replay can say whether it is wrong.
	AtOdds bool
}

// SnapFile is one raft snapshot file.
type SnapFile struct {
	Name string
	snap.Snapshot
}

// Contents is a source with its files read.
type Contents struct {
	*Source
	// DB and Log are nil when the source has none.
	DB  *DBFile
	Log *wal.Log
	// SpareDBs are the other dbs in snap/: ones received from the leader, and the output of a defrag.
	SpareDBs []*DBFile
	// Broken are the .wal.broken files, oldest first. They are read only at depth Everything.
	Broken []*BrokenSegment
	// Snaps are in name order, oldest first.
	Snaps []SnapFile
	// LogStart is the first index of the WAL, even if only its end was read.
	LogStart etcd.Index
	// Kine is set for that kind of source. DB then holds its keys, and has no Bolt.
	Kine *kine.Table
}

// ReadOptions says how much of a source to read.
type ReadOptions struct {
	Depth mvcc.Depth
	// DBOnly leaves out the WAL, the .snap files and spare dbs.
	DBOnly bool
	// SkipChecksum leaves out a backup's checksum, and SQLite's integrity check.
	SkipChecksum bool
	// ChecksumLater returns while a backup's checksum is still being verified. See AwaitChecksum.
	ChecksumLater bool
	// WholeLog reads every segment even at depth Heads, which otherwise reads the last.
	WholeLog bool
}

// Whole reads everything.
var Whole = ReadOptions{Depth: mvcc.Everything}

// readEtcd reads the db and the WAL side by side.
func (s *Source) readEtcd(ctx context.Context, pool *mvcc.Pool, opts ReadOptions) (*Contents, error) {
	c, outer := &Contents{Source: s}, ctx
	group, ctx := errgroup.WithContext(ctx)
	if f := s.File(DBName); f != nil {
		var verified func() (Checksum, error)
		ofDB := opts
		if opts.ChecksumLater && f.hasChecksum() {
			verified, ofDB.SkipChecksum = f.startVerifying(outer), true
		}
		group.Go(func() (err error) {
			if c.DB, err = readDB(ctx, pool, f, ofDB); err == nil {
				c.DB.verified = verified
			}
			return err
		})
	}
	if !opts.DBOnly {
		group.Go(func() error { return c.readLog(ctx, opts.Depth == mvcc.Heads && !opts.WholeLog) })
		group.Go(func() error { return c.readSnaps(ctx, pool, opts) })
	}
	err := group.Wait()
	if err == nil && opts.Depth == mvcc.Everything {
		err = c.crosscheck(outer)
	}
	if err == nil && opts.Depth == mvcc.Everything && !opts.DBOnly {
		err = c.readBroken(outer)
	}
	if errors.Is(err, bolt.ErrBigEndian) {
		err = errs.Refusef(errs.Unsupported, "%w", err).Because("Nothing says that it is damaged. Use etcdutl on a machine of its own kind.")
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.Name, err)
	}
	return c, nil
}

// crosscheck holds the files to each other.
func (c *Contents) crosscheck(ctx context.Context) error {
	err := c.refuseEtcd2()
	if err == nil && c.DB != nil {
		c.DB.AtOdds, err = crosscheck.Run(ctx, c.DB.DB, c.Log)
	}
	return err
}

func readDB(ctx context.Context, pool *mvcc.Pool, f *File, opts ReadOptions) (db *DBFile, err error) {
	db = &DBFile{File: f, Checksum: NoChecksum}
	size := f.Size
	group, ctx := errgroup.WithContext(ctx)
	if f.hasChecksum() {
		size, db.Checksum = size-sha256.Size, Unchecked
		if opts.Depth == mvcc.Everything && !opts.SkipChecksum {
			group.Go(func() (err error) {
				db.Checksum, err = f.verify(ctx)
				return err
			})
		}
	}
	group.Go(func() (err error) {
		if db.Bolt, err = bolt.Open(f, size); err != nil {
			return err
		}
		commits := append(db.Bolt.Commits(), bolt.Meta{}, bolt.Meta{})
		if db.DB, err = mvcc.Load(ctx, pool, f, db.Bolt, commits[0], opts.Depth); err != nil {
			return err
		}
		if !db.Whole() && commits[1].Valid && commits[1].Root != commits[0].Root {
			db.Older, err = mvcc.Load(ctx, pool, f, db.Bolt, commits[1], opts.Depth)
		}
		return err
	})
	return db, group.Wait()
}

func (c *Contents) readLog(ctx context.Context, endOnly bool) (err error) {
	files := c.segments()
	if len(files) == 0 {
		return nil
	}
	if endOnly {
		if c.LogStart, err = wal.FirstIndex(files[0]); err != nil {
			return err
		}
		last := len(files) - 1
		if first, err := wal.FirstIndex(files[last]); err == nil && first == 0 && last > 0 {
			last-- // a segment that was only just cut has no entry yet
		}
		files = files[last:]
	}
	var total int64
	for _, f := range files {
		total += f.Size
	}
	add, done := progress.Start(ctx, "reading the WAL", total)
	defer done()
	if c.Log, err = wal.Scan(ctx, files, add); err == nil {
		c.LogStart, c.Log.Loose = cmp.Or(c.LogStart, c.Log.First()), c.Kind == Loose
	}
	return err
}

func (c *Contents) readSnaps(ctx context.Context, pool *mvcc.Pool, opts ReadOptions) error {
	for _, f := range c.match("snap/*.snap") {
		s, err := snap.Read(f, f.Size)
		if err != nil {
			return err
		}
		c.Snaps = append(c.Snaps, SnapFile{path.Base(f.Name), s})
	}
	for _, f := range slices.Concat(c.match("snap/*.snap.db"), c.match("snap/db.tmp*")) {
		db, err := readDB(ctx, pool, f, opts)
		if err != nil {
			return err
		}
		c.SpareDBs = append(c.SpareDBs, db)
	}
	return nil
}

// NewestSnap returns the newest sound .snap file at or below an index, or nil.
func (c *Contents) NewestSnap(limit etcd.Index) *SnapFile {
	for i, s := range slices.Backward(c.Snaps) {
		if s.Damage == "" && s.Index <= limit {
			return &c.Snaps[i]
		}
	}
	return nil
}
