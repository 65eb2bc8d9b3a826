package apply

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/apply/loaders"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Expect is what a staged member must read back as.
type Expect struct {
	Hash    mvcc.KVHash
	Index   etcd.Index
	Version etcd.Version
	DB      loaders.DB
}

// expectOf describes the member that holds this image.
func expectOf(im *mvcc.Image) Expect {
	want := Expect{Index: im.Index(), Version: im.ClusterVersion()}
	parallel.Do(func() { want.DB = loaders.Describe(im) }, func() {
		want.Hash, _ = im.HashKV(0) // the current revision can always be hashed
	})
	return want
}

type sealRequest struct {
	Job    ref
	Expect Expect
	// NewLog is set unless the WAL was carried over from the original.
	NewLog bool

	// preloaded does not reach another host.
	preloaded preloaded
	// fingerprints are those of the staged files. It is set on their host.
	fingerprints func() (source.Fingerprints, error)
}

// sealOp checks a staged member on its own host. Only a sealed member can be installed.
var sealOp = remote.Define("seal", func(ctx context.Context, _ *remote.Session, r sealRequest) (remote.None, error) {
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil {
		return false, err
	}
	syncOwnership, err := j.StartOwnership()
	if err != nil {
		return false, err
	}
	s, err := source.OpenMember(j.Staged(), j.StagedWAL())
	if err != nil {
		return false, err
	}
	defer s.Close()

	r.fingerprints = sync.OnceValues(func() (source.Fingerprints, error) { return s.Fingerprints(ctx) })
	var staged source.Fingerprints
	var work errgroup.Group
	work.Go(func() error {
		if err := unsynced.wait(r.Job); err != nil {
			return fmt.Errorf("stage the member in %s: %w", j.Dir, err)
		}
		return syncOwnership()
	})
	work.Go(func() (err error) {
		staged, err = r.fingerprints()
		return err
	})
	work.Go(func() error {
		if err := stores[State{Target: j.Target}.Store()].check(ctx, j, s, r); err != nil {
			return fmt.Errorf("the member staged in %s failed its check: %w", j.Dir, err)
		}
		return nil
	})
	if err := work.Wait(); err != nil {
		return false, err
	}
	if err := requireReadable(s); err != nil {
		return false, err
	}
	return false, j.Seal(staged.All)
})

// requireReadable refuses staged files that have landed on bad sectors. bbolt would crash on one.
func requireReadable(staged *source.Source) error {
	lost := staged.Unreadable()
	if lost == nil {
		return nil
	}
	return errs.Refusef(errs.CheckFailed, "the disk cannot read back the new files: %s", prose.List(staged.DescribeUnreadable(lost), 3)).
		Because("Export to another disk, or restore onto one.")
}

// checkMember reads a staged member with this tool's readers and then, if they pass it, with etcd's own.
func checkMember(ctx context.Context, j *journal.Job, s *source.Source, r sealRequest) error {
	staged, db, err := readBack(ctx, j, s, r)
	if err != nil {
		return err
	}
	var checks errgroup.Group
	checks.Go(db.verdict)
	checks.Go(func() error {
		staged.Preloaded = r.preloaded.ifUnchanged(r.fingerprints)
		log, err := loaders.LoadLog(ctx, staged)
		if err != nil || j.Command != "repair" { // a restore starts a new cluster, which has promised nothing
			return err
		}
		return checkPromises(ctx, j, log)
	})
	return checks.Wait()
}

// passedDB is a staged db that this tool's reader has passed.
type passedDB struct {
	job          string
	fingerprints func() (source.Fingerprints, error)
	// verdict is that of bbolt and etcdutl, which read the file once however many members ask.
	verdict func() error
}

// readingBack lets one member on a host be read back at a time. Each takes all the cores.
var readingBack struct {
	sync.Mutex
	last passedDB
}

// allButRows is enough for a member whose rows need no second reading.
var allButRows = source.ReadOptions{Depth: mvcc.Heads, WholeLog: true}

// readBack reads a staged member as any other source is read. The members of a restore share one db, so a copy that
// has the fingerprint of the last one shares its checks.
func readBack(ctx context.Context, j *journal.Job, s *source.Source, r sealRequest) (loaders.Staged, passedDB, error) {
	readingBack.Lock()
	defer readingBack.Unlock()
	db, reach := readingBack.last, allButRows
	isCopy := db.job == j.ID && db.equals(r)
	if !isCopy {
		path := filepath.Join(j.Staged(), source.DBName)
		db = passedDB{j.ID, r.fingerprints, sync.OnceValue(func() error { return loaders.CheckDB(ctx, path, r.Expect.DB) })}
		reach.Depth = mvcc.Summed
		if j.Command == "repair" { // its rows are held to its log too
			reach = source.Whole
		}
	}
	c, m, err := read(ctx, s, reach)
	if err != nil {
		return loaders.Staged{}, db, err
	}
	dbAsWritten := m.DB.Sound() && m.DB.Index == r.Expect.Index
	walAsWritten := m.WAL != nil && m.ID() == j.Member
	if !dbAsWritten || !walAsWritten {
		return loaders.Staged{}, db, errs.Refusef(errs.CheckFailed, "its db or WAL does not read back as it was written")
	}
	if !isCopy {
		if err := checkRows(c, reach.Depth, r.Expect); err != nil {
			return loaders.Staged{}, db, err
		}
		readingBack.last = db
	}
	// The limit on learners is a flag, and so no fault of the files.
	start := forecast.Predict(m, r.Expect.Version)
	if !start.Serves() && start.Fails != forecast.Learners {
		why := cmp.Or(start.Message, "no write would complete")
		return loaders.Staged{}, db, errs.Refusef(errs.CheckFailed, "etcd %s would not run on it: %s", start.Version, why)
	}
	// Sealing saves these, by which a later command knows the member from one that has been put in its place.
	j.Cluster, j.Members = m.WAL.Cluster, xslices.Map(m.Membership.Members, func(member etcd.Member) etcd.ID { return member.ID })
	staged := stagedLog(j, c, start.Version)
	staged.NewLog, staged.DBIndex, staged.DBMembers = r.NewLog, m.DB.Index, m.DB.Membership
	return staged, db, nil
}

func read(ctx context.Context, s *source.Source, reach source.ReadOptions) (*source.Contents, *facts.Source, error) {
	c, err := s.Read(ctx, mvcc.NewPool(""), reach)
	if err != nil {
		return nil, nil, err
	}
	if err := requireReadable(s); err != nil {
		return nil, nil, err
	}
	m, err := facts.Of(c, mvcc.Heads)
	return c, m, err
}

func checkRows(c *source.Contents, depth mvcc.Depth, want Expect) error {
	if depth == mvcc.Everything {
		return checkHash(c, want.Hash)
	}
	if c.DB.Summed != want.DB.RowsSum {
		return errs.Refusef(errs.CheckFailed, "its rows do not read back as they were written")
	}
	return nil
}

func checkHash(c *source.Contents, want mvcc.KVHash) error {
	if got, err := c.DB.HashKV(0); err != nil || got != want {
		return errs.Refusef(errs.CheckFailed, "its hash is %d at revision %d, not %d at %d", got.Hash, got.HashRevision, want.Hash, want.HashRevision)
	}
	return nil
}

// equals reports whether another member's db is shown to be the same. Any doubt is a no, which costs only time.
func (db passedDB) equals(other sealRequest) bool {
	ours, err := db.fingerprints()
	theirs, otherErr := other.fingerprints()
	return err == nil && otherErr == nil && ours.DB != "" && ours.DB == theirs.DB
}

// checkPromises holds a repaired member's log to the original's files, wherever the job has them now. They may be
// damaged, so only this tool's readers see them.
func checkPromises(ctx context.Context, j *journal.Job, log *loaders.Log) error {
	member, walDir := j.Original()
	if member == "" {
		return log.KeepsPromisesOf(&source.Contents{})
	}
	s, err := source.OpenMember(member, walDir)
	if err != nil {
		return err
	}
	defer s.Close()
	original, err := s.Read(ctx, mvcc.NewPool(""), allButRows)
	if err != nil {
		return err
	}
	return log.KeepsPromisesOf(original)
}
