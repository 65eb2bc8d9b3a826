package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/boot"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/host"
	"github.com/etcdrescue/etcd-rescue/internal/journal"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func lock(ctx context.Context, s *host.Session, dir string) error {
	return s.Hold("lock "+dir, func() (func(), error) { return journal.Lock(ctx, dir) })
}

type beginRequest struct {
	Dir    string
	Record journal.Record
}

var beginOp = host.Define("begin", func(ctx context.Context, s *host.Session, r beginRequest) (_ int, err error) {
	made, err := journal.MakeDir(journal.At(r.Dir).Folder())
	defer func() {
		for i := 0; err != nil && i < len(made); i++ {
			_ = os.Remove(made[i]) // it stays if it holds anything
		}
	}()
	if err != nil {
		return 0, err
	}
	if err := lock(ctx, s, r.Dir); err != nil {
		return 0, err
	}
	// A folder that did not exist could not be locked when it was surveyed.
	if r.Record.Before == "" && source.IsDir(filepath.Join(r.Dir, "member")) {
		return 0, fail.Refusef("%s changed after it was read: something has made member/ in it", r.Dir)
	}
	r.Record.MadeDirs = made
	j, err := journal.Begin(r.Dir, r.Record)
	if err != nil {
		return 0, errors.Join(err, journal.Sweep(r.Dir))
	}
	// If the connection ends before the member is touched, nothing is left behind.
	return j.Number, s.Hold("job "+r.Dir+j.ID, func() (func(), error) {
		return func() {
			if now, err := journal.Load(r.Dir, j.Number); err == nil && now.ID == j.ID && now.Phase == journal.Begun && now.After == "" {
				_ = now.Remove() // the next run removes it otherwise
			}
		}, nil
	})
})

// ref names a job on its host.
type ref struct {
	Dir    string
	Number int
}

type putRequest struct {
	Job  ref
	Name string
	Size int64
}

var putOp = host.Define("put", func(ctx context.Context, s *host.Session, r putRequest) (host.None, error) {
	j, err := journal.Load(r.Job.Dir, r.Job.Number)
	if err != nil {
		return false, err
	}
	return false, j.Put(ctx, r.Name, r.Size, s.In)
})

// Carry is a file of the original that the replacement keeps, with everything from Length on zeroed.
type Carry struct {
	Name   string
	Length int64
}

type carryRequest struct {
	Job   ref
	Carry []Carry
}

var carryOp = host.Define("carry", func(ctx context.Context, _ *host.Session, r carryRequest) (host.None, error) {
	j, err := journal.Load(r.Job.Dir, r.Job.Number)
	for _, c := range r.Carry {
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = j.Carry(c.Name, c.Length)
		}
	}
	return false, err
})

// Expect is what a staged member must read back as.
type Expect struct {
	Hash    mvcc.KVHash
	Index   etcd.Index
	Version etcd.Version
}

// ExpectOf describes the member that holds this image.
func ExpectOf(im *mvcc.Image) Expect {
	hash, _ := im.HashKV(0) // the current revision can always be hashed
	return Expect{hash, im.Index(), im.ClusterVersion()}
}

type sealRequest struct {
	Job    ref
	Expect Expect
}

var sealOp = host.Define("seal", func(ctx context.Context, _ *host.Session, r sealRequest) (host.None, error) {
	j, err := journal.Load(r.Job.Dir, r.Job.Number)
	if err != nil {
		return false, err
	}
	if err := j.Dress(); err != nil {
		return false, err
	}
	s, err := source.OpenMember(j.Staged(), j.StagedWAL())
	if err != nil {
		return false, err
	}
	defer s.Close()
	if err := verify(ctx, s, j.Member, r.Expect); err != nil {
		return false, fmt.Errorf("the member staged in %s failed its check: %w", j.Dir, err)
	}
	fingerprint, err := s.Fingerprint(ctx)
	if err != nil {
		return false, err
	}
	return false, j.Seal(fingerprint)
})

// verifying lets one member on a host be read back at a time. Each takes all the cores, and memory for all its rows.
var verifying sync.Mutex

// verify reads a staged member as any other source is read.
func verify(ctx context.Context, s *source.Source, id etcd.ID, want Expect) error {
	verifying.Lock()
	defer verifying.Unlock()
	runtime.GC() // or the rows of the member before would be there too
	c, err := s.Read(ctx, mvcc.NewPool(""), source.Whole)
	if err != nil {
		return err
	}
	m, err := facts.Of(c, mvcc.Heads)
	if err != nil {
		return err
	}
	if m.Kine != nil && !m.Kine.Sound() || m.Kine == nil && (!m.DB.Sound() || m.ID() != id || m.DB.Index != want.Index) {
		return errors.New("its db or WAL does not read back as it was written")
	}
	if got, err := c.DB.HashKV(0); err != nil || got != want.Hash {
		return fmt.Errorf("its hash is %d at revision %d, not %d at %d", got.Hash, got.HashRevision, want.Hash.Hash, want.Hash.HashRevision)
	}
	if m.Kine != nil {
		return nil
	}
	// The limit on learners is a flag, and so no fault of the files.
	if f := boot.Predict(m, want.Version); !f.Serves() && f.Fails != boot.Learners {
		return fmt.Errorf("etcd %s would not run on it: %s", f.Version, cmp.Or(f.Message, "no write would complete"))
	}
	return nil
}

type step int

const (
	fence step = iota
	moveOriginal
	putInPlace
	withdraw
	withdrawAndKeep
	giveBack
	shadow
	restarted
	remove
)

type stepRequest struct {
	Job  ref
	Step step
}

var stepOp = host.Define("step", func(ctx context.Context, _ *host.Session, r stepRequest) (host.None, error) {
	j, err := journal.Load(r.Job.Dir, r.Job.Number)
	if err != nil {
		return false, err
	}
	// A step that has begun is seen through, even if the connection drops.
	ctx = context.WithoutCancel(ctx)
	return false, map[step]func() error{
		fence:           func() error { return j.Fence(ctx) },
		moveOriginal:    func() error { return j.MoveOriginal(ctx) },
		putInPlace:      j.Install,
		withdraw:        func() error { return j.Withdraw(ctx, false) },
		withdrawAndKeep: func() error { return j.Withdraw(ctx, true) },
		giveBack:        func() error { return j.Return(ctx) },
		shadow:          j.Shadow,
		restarted:       j.Restarted,
		remove:          j.Remove,
	}[r.Step]()
})

var originalOp = host.Define("original", func(ctx context.Context, _ *host.Session, r ref) (changed bool, err error) {
	j, err := journal.Load(r.Dir, r.Number)
	if err != nil {
		return false, err
	}
	return j.OriginalChanged(ctx)
})

var sweepOp = host.Define("sweep", func(_ context.Context, _ *host.Session, dir string) (host.None, error) {
	return false, journal.Sweep(dir)
})
