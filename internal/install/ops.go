package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/access"
	"github.com/etcdrescue/etcd-rescue/internal/boot"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/host"
	"github.com/etcdrescue/etcd-rescue/internal/journal"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// State is what a place's own host says of it.
type State struct {
	// Dir and WALDir are absolute.
	journal.Place
	WALDir    string
	HasMember bool
	// Fingerprint is that of the member in place, or "" if there is none.
	Fingerprint string
	Size        int64
	Jobs        []JobState
	facts.Surroundings
	WALDisk, KeepDisk scratch.Space
	// Machine tells whether two places share a host.
	Machine string
	// Unwritable says why the tool could not change the place, or is empty.
	Unwritable string
}

// JobState is a job and how its files stand.
type JobState struct {
	journal.Record
	InPlace bool
	Kept    string
}

type surveyRequest struct {
	Where  access.Where
	KeepIn string
	// Lock takes the place's lock first, if it exists. Quick leaves out the fingerprint.
	Lock, Quick bool
}

func lock(ctx context.Context, s *host.Session, dir string) error {
	return s.Hold("lock "+dir, func() (func(), error) { return journal.Lock(ctx, dir) })
}

var surveyOp = host.Define("survey", func(ctx context.Context, s *host.Session, r surveyRequest) (st State, err error) {
	dir, walDir, search := r.Where.Resolve()
	st.Place, st.WALDir, st.Machine = journal.At(host.Absolute(dir)), host.Absolute(walDir), Machine()
	info, err := os.Stat(st.Dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return st, err
	case st.Kine && r.Where.NewWAL:
		return st, fail.Usagef("%s is kine's database, and a restore makes etcd data dirs", r.Where.Label).
			Because("To move to etcd, name a new data dir, and give the database with --from. To mend it in place, use repair.")
	case !info.IsDir() && !st.Kine:
		return st, fail.Usagef("%s is a file, not a data dir", r.Where.Label).Because("Only a data dir, or kine's database, can be changed in place. A backup or an archive can be the source of a restore (--from) or an export.")
	case isDir(filepath.Join(dir, "snap")) || isDir(filepath.Join(dir, "wal")):
		return st, fail.Usagef("%s holds a member's files directly, where etcd expects a folder named member", r.Where.Label).Because("Use it as a source, or move it to DATA_DIR/member.")
	case r.Lock:
		if err := lock(ctx, s, st.Dir); err != nil {
			return st, err
		}
	}
	var src *source.Source
	var member string
	if member, st.HasMember = st.Current(); st.HasMember {
		if src, err = source.OpenMember(member, st.WALDir); err != nil {
			return st, err
		}
		defer src.Close()
		for _, f := range src.Files {
			st.Size += f.Size
		}
	}
	if st.Surroundings, err = facts.Surround(ctx, src, st.Dir, search); err != nil {
		return st, err
	}
	if src != nil && !r.Quick {
		if st.Fingerprint, err = src.Fingerprint(ctx); err != nil && st.Holder == nil {
			return st, err
		}
	}
	jobs, err := journal.List(st.Dir)
	for _, j := range jobs {
		st.Jobs = append(st.Jobs, JobState{j.Record, j.InPlace(), j.Kept()})
	}
	// A disk that cannot be measured shows as one of size zero, which is not held against it.
	st.WALDisk, _ = scratch.SpaceAt(cmp.Or(st.WALDir, st.Dir))
	st.KeepDisk, _ = scratch.SpaceAt(cmp.Or(r.KeepIn, st.Dir))
	st.Unwritable = unwritable(st, r.KeepIn)
	return st, err
})

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func unwritable(st State, keepIn string) string {
	member, _ := st.Current()
	if !utf8.ValidString(st.WALDir) || !utf8.ValidString(keepIn) {
		return "the journal cannot record a WAL folder, or a folder for the originals, whose name is not UTF-8"
	}
	for _, dir := range []string{st.Dir, st.WALDir, keepIn} {
		for dir != "" && !isDir(dir) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		if err := unix.Access(cmp.Or(dir, "/"), unix.W_OK); dir != "" && err != nil {
			return fmt.Sprintf("%s cannot be written: %v", dir, err)
		}
	}
	info, err := os.Lstat(member)
	if err != nil {
		return ""
	}
	own, _ := scratch.SpaceAt(member) // see above
	around, _ := scratch.SpaceAt(st.Folder())
	switch owner := source.StatOf("", info).UID; {
	case info.Mode()&fs.ModeSymlink != 0:
		return member + " is a link, which cannot be swapped; name the data dir that it leads into"
	case own.Device != around.Device:
		return member + " is a mount point, which cannot be swapped; mount its disk on the folder above instead"
	case os.Geteuid() != 0 && owner != os.Geteuid():
		return fmt.Sprintf("%s belongs to user %d, and only root can make files for another user", member, owner)
	}
	for _, dir := range []string{filepath.Join(member, "snap"), filepath.Join(member, "wal")} {
		// The swap would carry the mount away, and the next boot would put the old files over the new ones.
		target, err := os.Readlink(dir)
		if disk, _ := scratch.SpaceAt(dir); err != nil && disk.Device != own.Device {
			return dir + " is a mount point, which cannot be swapped; mount its disk elsewhere, and give a WAL's folder to etcd as --wal-dir"
		} else if err == nil && !filepath.IsAbs(target) {
			return dir + " is a relative link, which would lead nowhere from the kept original; make it absolute"
		}
	}
	return ""
}

// Machine identifies this host for as long as it is up.
func Machine() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // the name alone will do without it
	name, _ := os.Hostname()
	return name + " " + strings.TrimSpace(string(id))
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
	if err = cmp.Or(err, lock(ctx, s, r.Dir)); err != nil {
		return 0, err
	}
	// A folder that did not exist could not be locked when it was surveyed.
	if r.Record.Before == "" && isDir(filepath.Join(r.Dir, "member")) {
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

var sweepOp = host.Define("sweep", func(_ context.Context, _ *host.Session, dir string) (host.None, error) {
	return false, journal.Sweep(dir)
})
