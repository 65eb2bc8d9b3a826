//go:build all

package scenarios

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestAllUserWhoIsNotRoot(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db")
	fixtures.CopyTo(t, program(t), r.Path("etcd-rescue"))
	for dir := r.Dir; len(dir) > len(filepath.Clean(os.TempDir())); dir = filepath.Dir(dir) {
		fixtures.Must(t, os.Chmod(dir, 0o755))
	}
	runShell(t, r.Dir, `rm -f m1/member/wal/*.tmp; cp -a m1 readable; chmod -R a+rX readable; cp -a m1 own; mkdir home; chown -R 65534:65534 own home
		mkdir -p node/etc/kubernetes/manifests node/var/lib/etcd/member/snap; chmod 700 node/etc/kubernetes/manifests`)
	nobody := func(exit int, args string) outcome {
		t.Helper()
		cmd := exec.Command("./etcd-rescue", strings.Fields(args)...)
		cmd.Dir, cmd.Env = r.Dir, []string{"ETCD_RESCUE_ROOT=" + r.Path("node"), "TMPDIR=" + r.Path("home")}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != exit {
			t.Fatalf("want exit %d from %s: %v\n%s", exit, args, err, out)
		}
		return outcome{t: t, args: []string{args}, stdout: string(out)}
	}
	for _, args := range []string{
		"diagnose m1", "repair m1", "undo m1", "restore m1 --from readable", "export readable --to out.db", "diagnose",
	} {
		nobody(exitFailed, args).says("permission denied", "as root")
	}
	nobody(exitFailed, "repair readable --apply").says("cannot be written", "Nothing was changed")
	nobody(exitFound, "diagnose readable --deep").says("db-behind-snapshot")
	nobody(exitOK, "export readable --to home/out.db").says("1056 keys")
	nobody(exitOK, "repair own --apply")
	fixtures.Judge(t, r.Judging(), r.Path("own"), r.Acknowledged)
}

func TestAllWALOnAMountOfItsOwnIsReadAndNeverSwapped(t *testing.T) {
	t.Parallel()
	onSmallDisk(t, fixtures.Incident(t, "stale-db"), "300m", `
		mount --bind disk/m1/member/wal m1/member/wal
		etcd-rescue diagnose m1
		etcd-rescue repair m1 --apply
		echo "exit $? with $(ls m1)."`).
		says("db-behind-snapshot", "member/wal is a mount point", "exit 1 with member.")
}

// The disk fills during the work, where no check beforehand can know the size.
func TestAllScratchSpaceThatFillsIsLeftEmpty(t *testing.T) {
	t.Parallel()
	onSmallDisk(t, fixtures.Incident(t, "nospace"), "40m", `tar -cSzf m1.tgz m1; etcd-rescue export m1.tgz --to out.db --scratch-dir disk; echo "exit $? with $(ls -A disk)."; ls out.db`).
		says("no space left on device", "--scratch-dir", "exit 1 with m1.", "No such file")
}
