package jobfile

import (
	"path/filepath"
	"slices"
)

// SideFile is a file that a supervisor keeps outside member/, and acts on. It describes one member, so it leaves with
// the original and comes back with it.
type SideFile struct {
	// Path is relative to the data dir, unless the file is on another volume.
	Path string `json:"path"`
	// Content is that of the replacement's own, or empty if it has none.
	Content string `json:"content,omitempty"`
}

// SidePaths says where a side file can be.
type SidePaths struct {
	// Live is where the supervisor reads it. Old keeps the original's, and New the replacement's while that is out of use.
	Live, Old, New string
	// Apart is set if Old and New lie next to Live, since the job's folder may be on another filesystem.
	Apart bool
}

// SidePaths locates one of the job's side files.
func (j *Job) SidePaths(f SideFile) SidePaths {
	live := f.Path
	if !filepath.IsAbs(live) {
		live = filepath.Join(RealDir(j.Dir), f.Path)
	}
	if filepath.IsAbs(f.Path) || !filepath.IsLocal(f.Path) && !j.Beside {
		stem := live + "." + jobsName + "-" + j.ID + "."
		return SidePaths{Live: live, Old: stem + OldName, New: stem + newName, Apart: true}
	}
	name := "." + filepath.Base(live)
	return SidePaths{Live: live, Old: j.Old() + name, New: j.Staged() + name}
}

func (f SideFile) namesNoFile() bool {
	return slices.Contains([]string{".", "..", "/", "member"}, filepath.Base(f.Path))
}
