package apply

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// journalAt is the journal of a data dir, or of kine's database, on this host.
func journalAt(dir string) journal.Journal {
	return journal.Journal{Target: jobfile.Target{Dir: dir, Kine: source.IsKine(dir)}, Fingerprint: fingerprintMember}
}

func fingerprintMember(ctx context.Context, member, walDir string) (string, error) {
	s, err := source.OpenMember(member, walDir)
	if err != nil {
		return "", err
	}
	defer s.Close()
	return s.Fingerprint(ctx)
}

func lock(ctx context.Context, s *remote.Session, dir string) error {
	return s.Hold("lock "+dir, func() (func(), error) { return journalAt(dir).Lock(ctx) })
}

type beginRequest struct {
	Dir    string
	Record jobfile.Record
	Beside bool
}

var beginOp = remote.Define("begin", func(ctx context.Context, s *remote.Session, r beginRequest) (_ int, err error) {
	made, err := journal.MakeDir(journalAt(r.Dir).Target.Folder())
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
	if r.Record.Before == "" && fileio.IsDir(filepath.Join(r.Dir, "member")) {
		return 0, errs.Refusef(errs.InputChanged, "%s changed after it was read: something has made member/ in it", r.Dir)
	}
	r.Record.MadeDirs = made
	jn := journalAt(r.Dir)
	jn.Target.Beside = r.Beside
	j, err := jn.Begin(r.Record)
	if err != nil {
		return 0, errors.Join(err, journalAt(r.Dir).Sweep())
	}
	// If the connection ends before the member is touched, nothing is left behind.
	return j.Number, s.Hold("job "+r.Dir+j.ID, func() (func(), error) {
		return func() {
			now, err := journalAt(r.Dir).Load(j.Number)
			if err != nil || now.ID != j.ID {
				return
			}
			if now.Phase == jobfile.Begun && now.After == "" {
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

var putOp = remote.Define("put", func(ctx context.Context, s *remote.Session, r putRequest) (remote.None, error) {
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil {
		return false, err
	}
	synced, err := j.StartPut(ctx, r.Name, r.Size, s.In)
	if err == nil {
		unsynced.add(r.Job, synced)
	}
	return false, err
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

var carryOp = remote.Define("carry", func(ctx context.Context, _ *remote.Session, r carryRequest) (remote.None, error) {
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil {
		return false, err
	}
	for _, c := range r.Carry {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		synced, err := j.Carry(c.Name, c.Length)
		if err != nil {
			return false, err
		}
		unsynced.add(r.Job, synced)
	}
	return false, nil
})

// move is one step of the journal. It crosses the wire by name, so that an agent can never take one for another.
type move string

const (
	fence           move = "fence"
	moveOriginal    move = "move-original"
	putInPlace      move = "put-in-place"
	withdraw        move = "withdraw"
	withdrawAndKeep move = "withdraw-and-keep"
	giveBack        move = "give-back"
	hideFromUndo    move = "shadow"
	stopped         move = "stopped"
	restarted       move = "restarted"
	vacateWAL       move = "vacate-wal"
	joined          move = "joined"
	remove          move = "remove"
)

type stepRequest struct {
	Job  ref
	Step move
}

var stepOp = remote.Define("step", func(ctx context.Context, _ *remote.Session, r stepRequest) (remote.None, error) {
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil {
		return false, err
	}
	// A step that has begun is seen through, even if the connection drops.
	ctx = context.WithoutCancel(ctx)
	switch r.Step {
	case fence:
		return false, j.Fence(ctx)
	case moveOriginal:
		return false, j.MoveOriginal(ctx)
	case putInPlace:
		adoptSideFiles(j)
		return false, j.Install()
	case withdraw, withdrawAndKeep:
		return false, j.Withdraw(ctx, r.Step == withdrawAndKeep)
	case giveBack:
		return false, j.Return(ctx)
	case hideFromUndo:
		return false, j.HideFromUndo()
	case stopped, restarted:
		return false, j.SetStopped(r.Step == stopped)
	case vacateWAL:
		return false, j.VacateWAL()
	case joined:
		return false, j.Joined()
	case remove:
		_ = unsynced.wait(r.Job) // a job that is given up has no use for its files, and the next may get its number
		return false, j.Remove()
	}
	return false, fmt.Errorf("this copy of etcd-rescue has no step %q", r.Step)
})

var originalOp = remote.Define("original", func(ctx context.Context, _ *remote.Session, r ref) (changed bool, err error) {
	j, err := journalAt(r.Dir).Load(r.Number)
	if err != nil {
		return false, err
	}
	return j.OriginalChanged(ctx)
})

type roomRequest struct {
	Job  ref
	Keep bool
}

var roomOp = remote.Define("room-to-return", func(_ context.Context, _ *remote.Session, r roomRequest) (journal.Shortfall, error) {
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil {
		return journal.Shortfall{}, err
	}
	return j.RoomToReturn(r.Keep), nil
})

var sweepOp = remote.Define("sweep", func(_ context.Context, _ *remote.Session, dir string) (remote.None, error) {
	return false, journalAt(dir).Sweep()
})
