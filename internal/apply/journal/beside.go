package journal

import (
	"crypto/rand"
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// FitsBeside reports whether a journal can lie beside a data dir. The folder above must be writable, and a rename must
// reach it, which it does not if the data dir is a mount point.
func FitsBeside(dataDir string) bool {
	dir := jobfile.RealDir(dataDir)
	above := filepath.Dir(dir)
	if !exists(above) {
		return true
	}
	// A volume may be mounted read-only just while the plan is drawn.
	if err := unix.Access(above, unix.W_OK|unix.X_OK); above == dir || err != nil && !errors.Is(err, unix.EROFS) {
		return false
	}
	own, _ := scratch.SpaceAt(dir) // what cannot be measured is left to the next test
	around, _ := scratch.SpaceAt(above)
	// A bind mount has the same device. Linux compares the mounts before it looks for the file, and there is none.
	absent := "." + rand.Text()
	return own.Device == around.Device && !errors.Is(unix.Rename(filepath.Join(dir, absent), filepath.Join(above, absent)), unix.EXDEV)
}

// A journal beside the data dir outlasts it. So a job can find that the supervisor has deleted the fence or the
// replacement, and has perhaps made a member of its own.

// mendFence puts a fence in a data dir that has been emptied while the original was out of it.
func (j *Job) mendFence() error {
	member := j.MemberPath()
	originalOut := j.IsMember(j.Old()) || !j.HadMember && !exists(j.Old())
	switch {
	case !j.Beside || !originalOut || j.IsFence(member) || j.InPlace():
		return nil
	case exists(member):
		return errs.Refusef(errs.InputChanged, "something has made a new member in %s while the %s there was half done", j.Dir, j.Command).
			Because("The original is whole in " + j.Home() + ". If the new member is not wanted, stop etcd, move " + member +
				" out of the data dir, and run this again.")
	}
	if !fileio.IsDir(j.Dir) {
		if err := j.makeHome(j.Dir); err != nil {
			return err
		}
	}
	if j.IsFence(j.Staged()) {
		return rename(j.Staged(), member)
	}
	return j.layout.makeFence(member)
}
