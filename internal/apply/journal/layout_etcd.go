package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// etcdLayout is a data dir. Its member is a folder, and its fence a file.
type etcdLayout struct{ job *jobfile.Job }

func (etcdLayout) makeFence(path string) error { return writeSmall(path, []byte(fenceText)) }

func (l etcdLayout) lockDB() (db *os.File, locked bool, err error) {
	db, err = fileio.OpenQuietly(filepath.Join(l.job.MemberPath(), "snap", "db"))
	if err != nil {
		return nil, false, err
	}
	return db, unix.Flock(int(db.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil, nil
}

func (l etcdLayout) liveLog() string { return l.job.WALDir }

func (l etcdLayout) logOf(slot string) string {
	return filepath.Join(l.job.WALHome(), filepath.Base(slot))
}

func (l etcdLayout) separateLog(log string) string {
	if l.job.WALDir == "" {
		return ""
	}
	return log
}

func (l etcdLayout) moveLog(from, to string) error {
	if l.job.WALDir == "" {
		return nil
	}
	names, err := fileio.Names(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := mkdir(to); err != nil {
		return err
	}
	for _, name := range names {
		// The folder also holds the jobs' own, and may hold lost+found.
		if !strings.Contains(name, ".wal") && !strings.HasSuffix(name, ".tmp") {
			continue
		}
		if err := rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

func (l etcdLayout) copyLog(from, to memberFiles) error {
	if l.job.WALDir == "" {
		return nil
	}
	return copyTree(from.log, to.log)
}

// locate maps a name within the member to a path, given where the member and its separate WAL are.
func locate(member, wal, name string) string {
	if rest, ok := strings.CutPrefix(name, "wal"); ok && wal != "" && (rest == "" || rest[0] == '/') {
		return wal + rest
	}
	return filepath.Join(member, name)
}

func (l etcdLayout) stagedPath(name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not a file of a member", name)
	}
	target := locate(l.job.Staged(), l.job.StagedWAL(), name)
	return target, mkdir(filepath.Dir(target))
}

func (l etcdLayout) heirs() (all []heir, _ error) {
	j := l.job
	member, wal := j.Original()
	if j.WALDir != "" && slices.Contains(j.MadeDirs, j.WALDir) {
		all = append(all, heir{j.WALDir, cmp.Or(member, j.Dir), false})
	}
	for _, folder := range []string{"snap", "wal", "."} {
		dir, model := locate(j.Staged(), j.StagedWAL(), folder), locate(member, wal, folder)
		found := member != "" && fileio.IsDir(model)
		if !found {
			model = cmp.Or(member, j.Dir)
		}
		if folder != "." { // that one holds only the other two
			names, err := fileio.Names(dir)
			if err != nil {
				return nil, err
			}
			peers, _ := fileio.Names(model) // with none, the folder is the model
			for _, name := range names {
				like := counterpart(model, peers, name)
				all = append(all, heir{filepath.Join(dir, name), cmp.Or(like, model), like != ""})
			}
		}
		all = append(all, heir{dir, model, found})
	}
	return all, nil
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

func (l etcdLayout) emptyOriginal() error {
	old := l.job.Old()
	names, err := fileio.Names(old)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := removeAll(filepath.Join(old, name)); err != nil {
			return err
		}
	}
	if l.job.WALDir == "" {
		return nil
	}
	return removeAll(l.logOf(old))
}
