package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

const fenceText = "etcd-rescue is replacing the data here, and this keeps etcd or kine from starting meanwhile.\n" +
	"Run the same etcd-rescue command again to finish, or `etcd-rescue undo` to go back.\n"

// Lock keeps other jobs out of a data dir until release is called. It writes nothing.
func Lock(ctx context.Context, dir string) (release func(), err error) {
	f, err := fileio.OpenQuietly(At(dir).Folder())
	if err != nil {
		return nil, err
	}
	// The agent of a connection that has just dropped may take a moment to go.
	for wait := 0; ; wait++ {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { f.Close() }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || wait == 30 || ctx.Err() != nil {
			f.Close()
			return nil, cmp.Or(ctx.Err(), error(errs.Refusef(errs.OtherJob, "another etcd-rescue is working on %s (%w)", dir, err).Because("Wait for it to end.")))
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// MakeDir creates a folder and its parents, and returns those that were missing, innermost first.
func MakeDir(dir string) (made []string, err error) {
	for at, _ := filepath.Abs(dir); !exists(at); at = filepath.Dir(at) {
		made = append(made, at)
	}
	if len(made) > 1 {
		// etcd's own user must be able to pass through these.
		if err := os.MkdirAll(made[1], 0o755); err != nil {
			return made, err
		}
	}
	if err := mkdir(dir); err != nil || len(made) == 0 {
		return made, err
	}
	return made, syncPath(filepath.Dir(made[len(made)-1]))
}

// Begin opens a job in a locked data dir. The member is not touched.
func Begin(dir string, r Record) (*Job, error) {
	earlier, err := List(dir)
	if err != nil {
		return nil, err
	}
	j := &Job{r, At(dir)}
	j.Format, j.Phase, j.Number, j.HadMember = Format, Begun, 1, exists(j.member())
	if n := len(earlier); n > 0 {
		j.Number = earlier[n-1].Number + 1
	}
	for _, folder := range []string{j.WALDir, j.KeepIn} {
		if folder != "" {
			made, err := MakeDir(folder)
			if j.MadeDirs = slices.Concat(made, j.MadeDirs); err != nil {
				return nil, err
			}
		}
	}
	// The job appears whole or not at all.
	draft := filepath.Join(j.JobsFolder(), draftName)
	return j, steps(
		func() error { return Sweep(dir) },
		func() error { return mkdir(draft) },
		func() error { return j.makeFence(filepath.Join(draft, "old")) },
		func() error { return j.saveIn(draft) },
		func() error { return rename(draft, j.home()) },
		func() error { return syncPath(j.Folder()) },
	)
}

// A job's folder has these names while it is being made and removed.
const draftName, trashName = "draft", "trash"

// Sweep removes what a kill left of a job that was being opened or closed.
func Sweep(dir string) error {
	jobs := At(dir).JobsFolder()
	for _, name := range []string{draftName, trashName} {
		if path := filepath.Join(jobs, name); exists(path) {
			if err := removeAll(path); err != nil {
				return err
			}
		}
	}
	_ = os.Remove(jobs) // it stays while it holds a job
	return nil
}

// locate maps a name within the member to a path, given where the member and its separate WAL are.
func locate(member, wal, name string) string {
	if rest, ok := strings.CutPrefix(name, "wal"); ok && wal != "" && (rest == "" || rest[0] == '/') {
		return wal + rest
	}
	return filepath.Join(member, name)
}

func (j *Job) stagedPath(name string) (string, error) {
	if j.Kine {
		return j.Staged(), nil
	}
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not a file of a member", name)
	}
	target := locate(j.Staged(), j.StagedWAL(), name)
	return target, mkdir(filepath.Dir(target))
}

// Put stages one file from r, and pads it with zeros to size.
func (j *Job) Put(ctx context.Context, name string, size int64, r io.Reader) error {
	target, err := j.stagedPath(name)
	if err != nil {
		return err
	}
	return writeFile(target, size, func(out *os.File) error {
		const chunk = 16 << 20
		section, local := r.(*io.SectionReader)
		for at := int64(0); ctx.Err() == nil; at += chunk {
			var n int64
			var err error
			if in, start, total := outerFile(section, local); in != nil {
				n = max(0, min(chunk, total-at))
				err = copyRange(out, at, in, start+at, n)
			} else {
				n, err = io.CopyBuffer(io.NewOffsetWriter(out, at), io.LimitReader(r, chunk), make([]byte, min(size+1, 512<<10)))
			}
			if err != nil || n < chunk {
				return err
			}
			startWriteback(out, at, n)
		}
		return ctx.Err()
	})
}

func outerFile(section *io.SectionReader, ok bool) (f *os.File, start, length int64) {
	if ok {
		var outer io.ReaderAt
		outer, start, length = section.Outer()
		f, _ = outer.(*os.File)
	}
	return f, start, length
}

// Carry stages a copy of one of the original's files, with everything from length on zeroed. A hard link would be
// cheaper, but etcd would then write to the kept original.
func (j *Job) Carry(name string, length int64) error {
	target, err := j.stagedPath(name)
	if err != nil {
		return err
	}
	member, wal := j.Original()
	return copyFile(locate(member, wal, name), target, length)
}

// CopyOwnership gives each staged file the owner, mode and label of the one that it replaces, and syncs the folders.
func (j *Job) CopyOwnership() error {
	member, _ := j.Original()
	if j.Kine {
		if err := copyOwnership(j.Staged(), member, true); err != nil {
			return err
		}
		return syncPath(j.home())
	}
	if j.WALDir != "" && slices.Contains(j.MadeDirs, j.WALDir) {
		if err := copyOwnership(j.WALDir, cmp.Or(member, j.Dir), false); err != nil {
			return err
		}
	}
	for _, folder := range []string{"snap", "wal", "."} {
		if err := j.copyFolderOwnership(folder); err != nil {
			return err
		}
	}
	return syncPath(j.home())
}

func (j *Job) copyFolderOwnership(folder string) error {
	member, wal := j.Original()
	dir, model := locate(j.Staged(), j.StagedWAL(), folder), locate(member, wal, folder)
	found := member != "" && fileio.IsDir(model)
	if !found {
		model = cmp.Or(member, j.Dir)
	}
	if folder != "." { // that one holds only the other two
		names, err := fileio.Names(dir)
		if err != nil {
			return err
		}
		peers, _ := fileio.Names(model) // with none, the folder is the model
		for _, name := range names {
			like := counterpart(model, peers, name)
			if err := copyOwnership(filepath.Join(dir, name), cmp.Or(like, model), like != ""); err != nil {
				return err
			}
		}
	}
	if err := copyOwnership(dir, model, found); err != nil {
		return err
	}
	return syncPath(dir)
}

// counterpart is the original file of the same name, or else of the same kind.
func counterpart(dir string, peers []string, name string) string {
	if slices.Contains(peers, name) {
		return filepath.Join(dir, name)
	}
	for _, peer := range slices.Backward(peers) {
		if path.Ext(name) != "" && path.Ext(peer) == path.Ext(name) {
			return filepath.Join(dir, peer)
		}
	}
	return ""
}

// Seal records that the staged member has been verified.
func (j *Job) Seal(fingerprint string) error {
	j.After = fingerprint
	return j.save()
}

// fingerprint is that of a member and its separate WAL, or "" if there is no such member.
func (j *Job) fingerprint(ctx context.Context, member, wal string) (string, error) {
	if !j.holds(member) {
		return "", nil
	}
	s, err := source.OpenMember(member, wal)
	if err != nil {
		return "", err
	}
	defer s.Close()
	return s.Fingerprint(ctx)
}
