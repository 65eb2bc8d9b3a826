package jobfile

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// Target is what a job replaces the member of: etcd's data dir, or kine's database.
type Target struct {
	Dir  string
	Kine bool
	// Beside is set if the jobs are next to the data dir and not in it, since its supervisor may empty it or move it away.
	// A data dir can have jobs in both places.
	Beside bool
}

// jobsName is the folder that holds a data dir's jobs.
const jobsName = "etcd-rescue"

// KineSuffix ends the name of the folder, beside a kine database, that holds its jobs.
const KineSuffix = "." + jobsName

// layout is all that differs, for a reader of jobs, between etcd and kine.
type layout interface {
	program() string
	folder() string
	jobsFolder() string
	member() string
	isMember(fs.FileInfo) bool
	// originalLog is where to look for the original's log, given where its separate WAL folder is, if it has one.
	originalLog(j *Job, walDir string) string
}

func (t Target) layout() layout {
	if t.Kine {
		return kineLayout{database: t.Dir}
	}
	return etcdLayout{dataDir: t.Dir, beside: t.Beside}
}

// Program is what runs on the target.
func (t Target) Program() string { return t.layout().program() }

// Folder holds the member and the jobs.
func (t Target) Folder() string { return t.layout().folder() }

// JobsFolder holds the jobs.
func (t Target) JobsFolder() string { return t.layout().jobsFolder() }

// Locations lists the target once for each folder that can hold its jobs.
func (t Target) Locations() []Target {
	if t.Kine {
		return []Target{t}
	}
	return []Target{{Dir: t.Dir}, {Dir: t.Dir, Beside: true}}
}

// HasJobs reports whether one of those folders is there.
func (t Target) HasJobs() bool {
	return slices.ContainsFunc(t.Locations(), func(place Target) bool { return fileio.IsDir(place.JobsFolder()) })
}

// RealDir spells a data dir so that it ends in the folder's own name, whether it was given as a link or as a dot.
func RealDir(dir string) string {
	dir = filepath.Clean(dir)
	if name := filepath.Base(dir); name == "." || name == ".." {
		dir, _ = filepath.Abs(dir) // without a working folder, nothing can be opened
	}
	if _, err := os.Readlink(dir); err != nil {
		return dir
	}
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		return target
	}
	return dir
}

// MemberPath is where the program looks for its data: member/, or the database.
func (t Target) MemberPath() string { return t.layout().member() }

// Current is the member that the program starts on. It is there unless it is missing or fenced.
func (t Target) Current() (path string, there bool) {
	return t.MemberPath(), t.IsMember(t.MemberPath())
}

// IsMember reports whether a path is a member, and so neither the fence nor absent.
func (t Target) IsMember(path string) bool {
	info, err := os.Stat(path)
	return err == nil && t.layout().isMember(info)
}

// IsFence reports whether a path holds something on which the program cannot start.
func (t Target) IsFence(path string) bool {
	_, err := os.Lstat(path)
	return err == nil && !t.IsMember(path)
}

type etcdLayout struct {
	dataDir string
	beside  bool
}

func (etcdLayout) program() string                { return "etcd" }
func (l etcdLayout) folder() string               { return l.dataDir }
func (l etcdLayout) member() string               { return filepath.Join(l.dataDir, "member") }
func (etcdLayout) isMember(info fs.FileInfo) bool { return info.IsDir() }

// The name beside a data dir does not start with that dir's, since k3s prunes such folders.
func (l etcdLayout) jobsFolder() string {
	if !l.beside {
		return filepath.Join(l.dataDir, jobsName)
	}
	dir := RealDir(l.dataDir)
	return filepath.Join(filepath.Dir(dir), jobsName+"."+filepath.Base(dir))
}

func (etcdLayout) originalLog(_ *Job, walDir string) string { return walDir }

type kineLayout struct{ database string }

func (kineLayout) program() string                { return "kine" }
func (l kineLayout) folder() string               { return filepath.Dir(l.database) }
func (l kineLayout) jobsFolder() string           { return l.database + KineSuffix }
func (l kineLayout) member() string               { return l.database }
func (kineLayout) isMember(info fs.FileInfo) bool { return !info.IsDir() }

// The -wal and -shm are moved after their database, so a kill can leave them under its old name. Once installing has
// begun, any files of that name are the replacement's.
func (l kineLayout) originalLog(j *Job, walDir string) string {
	if j.Installed {
		return walDir
	}
	return l.database
}

// Neighbours lists the other data dirs, there or not, whose jobs lie beside this one.
func (t Target) Neighbours() (others []Target) {
	dir := RealDir(t.Dir)
	names, _ := fileio.Names(filepath.Dir(dir)) // a folder that cannot be listed shows none
	for _, name := range names {
		if of, ok := strings.CutPrefix(name, jobsName+"."); ok && of != "" && of != filepath.Base(dir) && !t.Kine {
			others = append(others, Target{Dir: filepath.Join(filepath.Dir(dir), of), Beside: true})
		}
	}
	return others
}
