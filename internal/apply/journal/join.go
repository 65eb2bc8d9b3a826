package journal

import (
	"os"
	"path/filepath"
)

// StageEmpty stages a member that has no files.
func (j *Job) StageEmpty() error {
	for _, name := range []string{"snap/db", "wal/first"} {
		if _, err := j.layout.stagedPath(name); err != nil {
			return err
		}
	}
	return nil
}

// UnstageWAL empties the staged log, which a run that was killed may have begun to write.
func (j *Job) UnstageWAL() error {
	first, err := j.layout.stagedPath("wal/first")
	if err != nil {
		return err
	}
	return steps(func() error { return removeAll(filepath.Dir(first)) }, j.StageEmpty)
}

// VacateWAL takes the job's folder out of a separate WAL folder, which etcd deletes whole when it makes a first log
// (renameWAL in server/storage/wal/wal.go). The original must have been moved out.
func (j *Job) VacateWAL() error {
	if j.WALDir == "" || j.HadMember && j.KeepIn == "" {
		return nil
	}
	return removeAll(j.WALHome())
}

// Rewrite replaces a file of etcd's start settings in one step, and keeps the first version of it in the job.
func (j *Job) Rewrite(path, content string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if kept := filepath.Join(j.Home(), "settings", filepath.Base(path)); !exists(kept) {
		err = steps(
			func() error { return mkdir(filepath.Dir(kept)) },
			func() error { return writeSmall(kept+".tmp", old) },
			func() error { return rename(kept+".tmp", kept) },
		)
	}
	if err != nil {
		return err
	}
	// The kubelet and systemd both pass over a name that starts with a dot.
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".etcd-rescue")
	return steps(
		func() error { return writeSmall(draft, []byte(content)) },
		func() error { return copyOwnership(draft, path, true, nil) },
		func() error { return syncPath(draft) },
		func() error { return rename(draft, path) },
	)
}

// Joined records that the new member has been promoted and checked.
func (j *Job) Joined() error {
	j.Join.Complete, j.Stopped = true, false
	return j.save()
}
