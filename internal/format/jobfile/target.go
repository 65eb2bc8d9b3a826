package jobfile

import (
	"io/fs"
	"os"
	"path/filepath"
)

// Target is what a job replaces the member of: etcd's data dir, or kine's database.
type Target struct {
	Dir  string
	Kine bool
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
	return etcdLayout{dataDir: t.Dir}
}

// Program is what runs on the target.
func (t Target) Program() string { return t.layout().program() }

// Folder holds the member and the jobs.
func (t Target) Folder() string { return t.layout().folder() }

// JobsFolder holds the jobs.
func (t Target) JobsFolder() string { return t.layout().jobsFolder() }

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

type etcdLayout struct{ dataDir string }

func (etcdLayout) program() string                { return "etcd" }
func (l etcdLayout) folder() string               { return l.dataDir }
func (l etcdLayout) jobsFolder() string           { return filepath.Join(l.dataDir, jobsName) }
func (l etcdLayout) member() string               { return filepath.Join(l.dataDir, "member") }
func (etcdLayout) isMember(info fs.FileInfo) bool { return info.IsDir() }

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
