package journal

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// kineLayout is an SQLite database. Its member is a file, and its fence a folder.
type kineLayout struct{ job *jobfile.Job }

func (kineLayout) makeFence(path string) error {
	if err := mkdir(path); err != nil {
		return err
	}
	return writeSmall(filepath.Join(path, "README"), []byte(fenceText))
}

func (l kineLayout) lockDB() (db *os.File, locked bool, err error) {
	db, err = os.OpenFile(l.job.MemberPath(), os.O_RDWR, 0) // a write lock needs that
	if err != nil {
		return nil, false, err
	}
	return db, unix.FcntlFlock(db.Fd(), setOwnLock, &unix.Flock_t{Type: unix.F_WRLCK}) == nil, nil
}

func (l kineLayout) liveLog() string { return l.job.MemberPath() }

func (kineLayout) logOf(slot string) string { return slot }

func (kineLayout) separateLog(string) string { return "" }

func (kineLayout) moveLog(from, to string) error { return eachSideFile(from, to, rename) }

func (kineLayout) copyLog(from, to memberFiles) error {
	return eachSideFile(from.member, to.member, copyTree)
}

func (l kineLayout) stagedPath(string) (string, error) { return l.job.Staged(), nil }

func (l kineLayout) heirs() ([]heir, error) {
	member, _ := l.job.Original()
	return []heir{{l.job.Staged(), member, true}}, nil
}

// The database is replaced and not truncated, since a backup may be a hard link to it.
func (l kineLayout) emptyOriginal() error {
	old := l.job.Old()
	return steps(
		func() error { return eachSideFile(old, old, func(side, _ string) error { return removeAll(side) }) },
		func() error {
			if info, err := os.Stat(old); err == nil && info.Size() == 0 { // a full disk may have no inode for another
				return nil
			}
			return steps(func() error { return writeSmall(old+".tmp", nil) }, func() error { return rename(old+".tmp", old) })
		},
	)
}

// eachSideFile moves or copies whichever of its -wal and -shm a database has.
func eachSideFile(from, to string, do func(from, to string) error) error {
	for _, suffix := range []string{"-wal", "-shm"} {
		if exists(from + suffix) {
			if err := do(from+suffix, to+suffix); err != nil {
				return err
			}
		}
	}
	return nil
}
