package jobfile

import (
	"fmt"
	"path/filepath"
)

// Job is one record and the target that it is in.
type Job struct {
	Record
	Target
}

// The names within a job's folder.
const (
	RecordName = "journal.json"
	OldName    = "old"
	newName    = "new"
)

// Home is the job's own folder.
func (j *Job) Home() string { return filepath.Join(j.JobsFolder(), fmt.Sprintf("%04d", j.Number)) }

// Old holds the fence until the job exchanges it with the original.
func (j *Job) Old() string { return filepath.Join(j.Home(), OldName) }

// Staged holds the replacement until the job exchanges it with the fence.
func (j *Job) Staged() string { return filepath.Join(j.Home(), newName) }

// WALHome is the job's folder inside a separate WAL folder. It is inside, since that is often a mount point, and etcd
// reads only *.wal there.
func (j *Job) WALHome() string { return filepath.Join(j.WALDir, jobsName+"-"+j.ID) }

// StagedWAL is the replacement's separate WAL folder, or "".
func (j *Job) StagedWAL() string {
	if j.WALDir == "" {
		return ""
	}
	return filepath.Join(j.WALHome(), newName)
}

// KeptHome is the job's folder inside KeepIn.
func (j *Job) KeptHome() string {
	return filepath.Join(j.KeepIn, jobsName+"-"+j.ID+"-"+j.Member.String())
}

// KeptFiles returns where the original member and its separate WAL go inside KeepIn.
func (j *Job) KeptFiles() (member, wal string) {
	return filepath.Join(j.KeptHome(), "member"), filepath.Join(j.KeptHome(), "wal")
}

// Original returns where the original member and its separate WAL are now. member is "" if there was none.
func (j *Job) Original() (member, wal string) {
	inTarget := j.Phase == Begun || j.HadMember && !j.IsMember(j.Old())
	switch {
	case j.Moved:
		member, wal = j.KeptFiles()
	case inTarget:
		member, wal = j.MemberPath(), j.WALDir
	default:
		member, wal = j.Old(), filepath.Join(j.WALHome(), OldName)
	}
	if !j.HadMember {
		member = ""
	}
	if j.WALDir == "" {
		wal = ""
	}
	return member, j.layout().originalLog(j, wal)
}

// InPlace reports whether the replacement is what etcd would start on.
func (j *Job) InPlace() bool {
	return j.Installed && j.IsFence(j.Staged()) && j.IsMember(j.MemberPath())
}

// Kept is the folder whose contents cleanup would remove.
func (j *Job) Kept() string {
	if j.Phase == Undone {
		return j.Staged()
	}
	member, _ := j.Original()
	return member
}
