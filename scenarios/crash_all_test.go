//go:build all

package scenarios

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestAllRestoreSurvivesAKillOnAnAwkwardDisk(t *testing.T) {
	t.Parallel()
	// A separate WAL folder, the originals moved to another disk, and no RENAME_EXCHANGE.
	s := newCrashScene(t, "restore", "m1", "--apply", "--keep-originals-in", "elsewhere").separateWAL(t)
	fixtures.Must(t, os.Mkdir(filepath.Join(s.root, "elsewhere"), 0o700))
	s.env = []string{exchangeVariable + "=1"}
	s.everyOperation(t, "kill", false)
}

// onSmallDisk runs a script in a mount namespace of its own, where disk/ is a small filesystem that holds m1.
func onSmallDisk(t *testing.T, r *fixtures.Recorded, size, script string) outcome {
	t.Helper()
	setup := "set -e; mkdir disk; mount -t tmpfs -o size=" + size + " tmpfs disk; cp -a --sparse=always m1 disk/; set +e; "
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", setup+strings.ReplaceAll(script, "etcd-rescue ", program(t)+" "))
	cmd.Dir = r.Dir
	out, _ := cmd.CombinedOutput()
	return outcome{t: t, args: []string{script}, stdout: string(out)}
}

func TestAllFullDiskIsFoundBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "nospace")
	onSmallDisk(t, r, "63m", `etcd-rescue repair disk/m1 --apply; echo "exit $? with $(ls disk/m1)."`).says("too little disk space in disk/m1: 65", "bytes", "exit 1 with member.")
	fixtures.Remove(t, r.Path("disk"))
	onSmallDisk(t, r, "70m", `etcd-rescue repair disk/m1 --apply --keep-originals-in kept; echo "exit $?."; cp -a disk/m1 repaired`).says("exit 0.")
	fixtures.Judge(t, r.Judging(), r.Path("repaired"), r.Acknowledged, r.Flags()...)
}

func TestAllReadOnlyMount(t *testing.T) {
	t.Parallel()
	onSmallDisk(t, fixtures.Incident(t, "stale-db"), "100m", `
		mount -o remount,ro disk
		etcd-rescue diagnose disk/m1 --deep
		etcd-rescue export disk/m1 --to out.db
		etcd-rescue repair disk/m1 --apply`).
		says("hold writes that it lacks", "Wrote out.db: 1056 keys", "read-only file system")
}
