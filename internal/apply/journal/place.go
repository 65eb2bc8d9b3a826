package journal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Target is what a job replaces the member of: etcd's data dir, or kine's database. All that differs between them is here.
type Target struct {
	Dir  string
	Kine bool
}

// At tells which kind of place a path is.
func At(path string) Target { return Target{path, source.IsKine(path)} }

// Program is what runs on the place.
func (p Target) Program() string {
	if p.Kine {
		return "kine"
	}
	return "etcd"
}

// Folder holds the member and the jobs.
func (p Target) Folder() string {
	if p.Kine {
		return filepath.Dir(p.Dir)
	}
	return p.Dir
}

// JobsFolder holds the jobs.
func (p Target) JobsFolder() string {
	if p.Kine {
		return p.Dir + source.JobsSuffix
	}
	return filepath.Join(p.Dir, folder)
}

func (p Target) member() string {
	if p.Kine {
		return p.Dir
	}
	return filepath.Join(p.Dir, "member")
}

// Current is the member that the program starts on. It is there unless it is missing or fenced.
func (p Target) Current() (path string, there bool) { return p.member(), p.holds(p.member()) }

// holds reports whether a path is a member.
func (p Target) holds(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() != p.Kine
}

func (p Target) isFence(path string) bool { return exists(path) && !p.holds(path) }

func (p Target) makeFence(path string) error {
	if p.Kine {
		if err := mkdir(path); err != nil {
			return err
		}
		path = filepath.Join(path, "README")
	}
	return writeSmall(path, []byte(fenceText))
}

// lockDB opens the member's db and takes the lock that its program would wait for, if nobody holds it.
func (p Target) lockDB() (db *os.File, locked bool, err error) {
	if p.Kine {
		if db, err = os.OpenFile(p.Dir, os.O_RDWR, 0); err != nil { // a write lock needs that
			return nil, false, err
		}
		return db, unix.FcntlFlock(db.Fd(), setOwnLock, &unix.Flock_t{Type: unix.F_WRLCK}) == nil, nil
	}
	if db, err = fileio.OpenQuietly(filepath.Join(p.member(), source.DBName)); err != nil {
		return nil, false, err
	}
	return db, unix.Flock(int(db.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil, nil
}

// liveLog is where the program looks for a log that does not move with the member, or "" if it has none. For kine
// that is the start of its files' names.
func (j *Job) liveLog() string {
	if j.Kine {
		return j.member()
	}
	return j.WALDir
}

// logOf is where that log is kept for the member in a slot.
func (j *Job) logOf(slot string) string {
	if j.Kine {
		return slot
	}
	return filepath.Join(j.walHome(), filepath.Base(slot))
}

// moveLog can be repeated.
func (j *Job) moveLog(from, to string) error {
	switch {
	case j.Kine:
		return eachSideFile(from, to, rename)
	case j.WALDir == "":
		return nil
	}
	names, err := fileio.Names(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	err = mkdir(to)
	for _, name := range names {
		// The folder also holds the jobs' own, and may hold lost+found.
		if err == nil && (strings.Contains(name, ".wal") || strings.HasSuffix(name, ".tmp")) {
			err = rename(filepath.Join(from, name), filepath.Join(to, name))
		}
	}
	return err
}

// eachSideFile moves or copies whichever of its -wal and -shm a database has.
func eachSideFile(from, to string, do func(from, to string) error) error {
	for _, suffix := range []string{source.WALSuffix, source.SHMSuffix} {
		if exists(from + suffix) {
			if err := do(from+suffix, to+suffix); err != nil {
				return err
			}
		}
	}
	return nil
}

// emptyDatabase frees a database's space. It is replaced and not truncated, since a backup may be a hard link to it.
func emptyDatabase(path string) error {
	return steps(
		func() error { return eachSideFile(path, path, func(side, _ string) error { return removeAll(side) }) },
		func() error { return writeSmall(path+".tmp", nil) },
		func() error { return rename(path+".tmp", path) },
	)
}
