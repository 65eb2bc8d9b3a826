package journal

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// Side files change only while the member is fenced. They stay until the last moment, since Bitnami's script empties a
// data dir that has neither a member nor a member_id.

func (j *Job) eachSide(do func(jobfile.SideFile, jobfile.SidePaths) error) error {
	for _, f := range j.SideFiles {
		if err := do(f, j.SidePaths(f)); err != nil {
			return err
		}
	}
	return nil
}

func moveIfThere(from, to string) error {
	if !exists(from) {
		return nil
	}
	return rename(from, to)
}

// keepSideFiles sets the original's aside. One that has been written again since an earlier attempt is not the original's.
func (j *Job) keepSideFiles() error {
	if j.SideFilesKept || j.SideFiles == nil {
		return nil
	}
	err := j.eachSide(func(_ jobfile.SideFile, at jobfile.SidePaths) error {
		if exists(at.Old) {
			return moveIfThere(at.Live, at.New)
		}
		return moveIfThere(at.Live, at.Old)
	})
	if err != nil {
		return err
	}
	j.SideFilesKept = true
	return j.save()
}

// writeSideFiles puts the replacement's in place, each like the one that it replaces, or else like the member.
func (j *Job) writeSideFiles() error {
	return j.eachSide(func(f jobfile.SideFile, at jobfile.SidePaths) error {
		if f.Content == "" {
			return nil
		}
		models := []string{at.Old, j.Staged(), j.MemberPath()}
		model := slices.IndexFunc(models, func(path string) bool { return path == at.Old && exists(path) || j.IsMember(path) })
		return steps(
			func() error { return writeSmall(at.New, []byte(f.Content)) },
			func() error { return copyOwnership(at.New, models[max(model, 0)], model == 0, j.Owner) },
			func() error { return rename(at.New, at.Live) },
		)
	})
}

// SetSideFiles changes what the replacement's side files hold, for a member that is known only after the job has begun.
func (j *Job) SetSideFiles(files []jobfile.SideFile) error {
	for i, f := range j.SideFiles {
		at := slices.IndexFunc(files, func(other jobfile.SideFile) bool { return other.Path == f.Path })
		if at < 0 {
			continue
		}
		j.SideFiles[i] = files[at]
		if paths := j.SidePaths(f); j.SideFilesKept && f.Content != "" && files[at].Content == "" {
			if err := moveIfThere(paths.Live, paths.New); err != nil {
				return err
			}
		}
	}
	if err := j.save(); err != nil || !j.SideFilesKept {
		return err
	}
	return j.writeSideFiles()
}

// withdrawSideFiles takes out the replacement's, whoever has written them.
func (j *Job) withdrawSideFiles() error {
	if !j.SideFilesKept {
		return nil
	}
	return j.eachSide(func(_ jobfile.SideFile, at jobfile.SidePaths) error { return moveIfThere(at.Live, at.New) })
}

func (j *Job) returnSideFiles() error {
	return j.eachSide(func(_ jobfile.SideFile, at jobfile.SidePaths) error { return moveIfThere(at.Old, at.Live) })
}

// sideFilesApart lists what the job keeps of them outside its own folder.
func (j *Job) sideFilesApart() (paths []string) {
	for _, f := range j.SideFiles {
		if at := j.SidePaths(f); at.Apart {
			paths = append(paths, at.Old, at.New)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !exists(path) })
}
