//go:build all

package scenarios

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

var imageUser = fileio.Owner{UID: 1001, GID: 1001}

// likeAClaim gives a volume the owners that it has under the chart: its root is root's, with the pod's fsGroup.
func likeAClaim(t *testing.T, volume string) {
	fixtures.Must(t, filepath.WalkDir(volume, func(path string, _ fs.DirEntry, _ error) error { return os.Chown(path, imageUser.UID, imageUser.GID) }))
	fixtures.Must(t, os.Chown(volume, 0, imageUser.GID))
	fixtures.Must(t, os.Chmod(volume, 0o775|fs.ModeSetgid))
}

func requireImageUsers(t *testing.T, volume string) {
	t.Helper()
	fixtures.Must(t, filepath.Walk(volume, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != volume {
			same(t, "the owner of "+path, fileio.StatOf("", info).Owner(), imageUser)
		}
		return err
	}))
}

func TestAllBitnamiFilesGoToTheVolumesUser(t *testing.T) {
	t.Parallel()
	v := loneVolume(t)
	volume, fresh := v.tool.dir+"/vol0", v.tool.dir+"/vol1"
	fixtures.Must(t, os.Mkdir(fresh, 0o755))
	likeAClaim(t, volume)
	likeAClaim(t, fresh)
	before := fixtures.Tree(t, volume, fresh)
	v.tool.ok("restore", "vol0", "etcd-1=vol1", "--initial-cluster", v.InitialCluster()+",etcd-1="+fixtures.FreeURL(t), "--apply")
	requireImageUsers(t, volume)
	requireImageUsers(t, fresh)

	// That user, who is in group 0 as in the image, can undo root's job and do one of its own.
	binary := v.tool.dir + "/etcd-rescue"
	fixtures.CopyTo(t, program(t), binary)
	for dir := v.tool.dir; len(dir) > len(filepath.Clean(os.TempDir())); dir = filepath.Dir(dir) {
		fixtures.Must(t, os.Chmod(dir, 0o755))
	}
	asUser := func(args ...string) {
		cmd := exec.Command(binary, args...)
		cmd.Dir, cmd.Env = v.tool.dir, []string{"ETCD_RESCUE_ROOT=" + fresh, "TMPDIR=" + fresh}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1001, Groups: []uint32{1001}}}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	asUser("undo", "vol0", "vol1", "--apply")
	same(t, "the volumes after undo", fixtures.Tree(t, volume, fresh), before)
	asUser("restore", "vol0", "--apply")
	requireImageUsers(t, volume)
}

func TestAllBitnamiDataDirThatIsAMountPoint(t *testing.T) {
	t.Parallel()
	v := loneVolume(t)
	before := fixtures.Tree(t, v.tool.dir)
	// A bind mount has the device of the folder above, and yet no rename crosses it. The mount ends with the namespace.
	mounted := func(args ...string) outcome {
		cmd := exec.Command("unshare", append([]string{"-m", "sh", "-ec", `mount --bind vol0/data vol0/data; exec "$@"`, "sh", program(t)}, args...)...)
		cmd.Dir, cmd.Env = v.tool.dir, append(os.Environ(), "ETCD_RESCUE_ROOT="+programDir)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
		return outcome{t: t, stdout: string(out)}
	}
	mounted("restore", "vol0", "--apply").says("must stay inside its data dir", "--keep-originals-in")
	same(t, "the removal log", v.read("vol0/member_removal.log"), "")
	mounted("undo", "vol0", "--apply")
	same(t, "the volume after undo", fixtures.Tree(t, v.tool.dir), before)
}
