package journal

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// alter changes a file's attributes and syncs them. XFS does not write those along with the folder.
func alter(path string, change func(f *os.File, has fileio.Stat) error) error {
	return withFile(path, func(f *os.File, has fileio.Stat) error {
		if err := change(f, has); err != nil {
			return err
		}
		return f.Sync()
	})
}

func withFile(path string, use func(f *os.File, has fileio.Stat) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return use(f, fileio.StatOf("", info))
}

// heir is a new file or folder, and the one that it takes its owner from.
type heir struct {
	path, like string
	sameKind   bool
}

// copyOwnership gives path the owner and SELinux label of like, and its mode too if sameKind. instead, if set, is the owner.
func copyOwnership(path, like string, sameKind bool, instead *fileio.Owner) error {
	return heir{path, like, sameKind}.takeOwnership(alter, instead)
}

// takeOwnership opens the file with alter, or with withFile if the caller is to sync it.
func (h heir) takeOwnership(open func(string, func(*os.File, fileio.Stat) error) error, instead *fileio.Owner) error {
	info, err := os.Stat(h.like)
	if err != nil {
		return err
	}
	want := *cmp.Or(instead, new(fileio.StatOf("", info).Owner()))
	return failpoint.Do("chown", h.path, func() error {
		return open(h.path, func(f *os.File, has fileio.Stat) error {
			if has.Owner() != want {
				if err := f.Chown(want.UID, want.GID); err != nil {
					return fmt.Errorf("give the new files the owner %s, which needs root: %w", want, err)
				}
			}
			if h.sameKind {
				if err := f.Chmod(info.Mode()); err != nil {
					return err
				}
			}
			return copyLabel(h.like, h.path)
		})
	})
}

// give hands something of the journal's own to a user. Only root can, and only root would otherwise lock that user out.
func give(path string, to fileio.Owner) error {
	info, err := os.Lstat(path)
	if err != nil || os.Geteuid() != 0 || fileio.StatOf("", info).Owner() == to {
		return err
	}
	err = os.Lchown(path, to.UID, to.GID)
	// A filesystem that squashes root, or has no owners, decides for itself.
	if errors.Is(err, unix.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	} else if err != nil {
		return err
	}
	return syncPath(path)
}

// inherit gives path to the owner of the folder that it is in.
func inherit(path string) error {
	info, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	return give(path, fileio.StatOf("", info).Owner())
}

// keeper is who must be able to read, undo and remove the job: the user that etcd runs as.
func (j *Job) keeper() fileio.Owner {
	if j.Owner != nil {
		return *j.Owner
	}
	for _, path := range []string{j.MemberPath(), j.Old(), j.Folder()} {
		if info, err := os.Stat(path); err == nil && fileio.StatOf("", info).UID != 0 {
			return fileio.StatOf("", info).Owner()
		}
	}
	return fileio.Owner{}
}

// makeHome makes a folder for the job's files.
func (j *Job) makeHome(dir string) error {
	if err := mkdir(dir); err != nil {
		return err
	}
	return give(dir, j.keeper())
}

// shareFolders gives the keeper the folders that the job has made for its use, and the records of earlier jobs, which
// are read with this one's.
func (j *Job) shareFolders(earlier []*jobfile.Job) error {
	paths := slices.DeleteFunc([]string{j.Folder(), j.WALDir, j.KeepIn}, func(dir string) bool { return !slices.Contains(j.MadeDirs, dir) })
	for _, other := range earlier {
		paths = append(paths, other.Home(), filepath.Join(other.Home(), jobfile.RecordName))
	}
	for _, path := range paths {
		if err := give(path, j.keeper()); err != nil {
			return err
		}
	}
	return nil
}

// admitOwner lets an owner that the old files did not have into the data dir and the WAL dir.
func (j *Job) admitOwner() error {
	for _, dir := range []string{j.Folder(), j.WALDir} {
		info, err := os.Stat(dir)
		if j.Owner == nil || err != nil || fileio.StatOf("", info).Allows(*j.Owner, nil, fileio.Read|fileio.Write|fileio.Search) {
			continue
		}
		if err := alter(dir, func(f *os.File, _ fileio.Stat) error { return f.Chown(j.Owner.UID, j.Owner.GID) }); err != nil {
			return err
		}
	}
	return nil
}
