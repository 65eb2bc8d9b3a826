//go:build all

package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

const nobody = 65534

// asNobody runs the tool as the user that etcd runs as. It must exit 0.
func asNobody(t *testing.T, dir, args string) {
	t.Helper()
	cmd := exec.Command(filepath.Join(dir, "tool"), strings.Fields(args)...)
	cmd.Dir, cmd.Env = dir, []string{distro.RootVariable + "=" + dir, "TMPDIR=" + os.TempDir()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", args, err, out)
	}
}

// nobodysScene has the tool, etcd and an incident where that user can reach them, and the member is that user's.
func nobodysScene(t *testing.T) (*fixtures.Recorded, *fixtures.Cluster) {
	r := fixtures.Incident(t, "stale-db")
	c := fixtures.On(t, r.Judging(), []string{r.Path("m1")})
	c.Members[0].Unprivileged()
	fixtures.CopyTo(t, program(t), r.Path("tool"))
	fixtures.WriteFile(t, r.Path("etc/passwd"), "etcd:x:65534:65534::/:/bin/false\n")
	runShell(t, r.Dir, "chmod -R a+rX etc; rm -f m1/member/wal/*.tmp")
	return r, c
}

func TestAllRunAsRootLeavesTheOwnerInCharge(t *testing.T) {
	t.Parallel()
	r, c := nobodysScene(t)
	runShell(t, r.Dir, "mv m1/member/wal wal")
	before := fixtures.Tree(t, r.Path("m1"), r.Path("wal"))
	asRoot := func(args string) {
		runShell(t, r.Dir, "umask 077; "+distro.RootVariable+"=. ./tool "+args+" --wal-dir wal --apply")
	}
	asRoot("repair m1 --keep-originals-in far/away/kept")
	asNobody(t, r.Dir, "diagnose m1 --wal-dir wal")
	asNobody(t, r.Dir, "undo m1 --wal-dir wal --apply")
	same(t, "the files after undo", fixtures.Tree(t, r.Path("m1"), r.Path("wal")), before)
	asRoot("repair m1")
	asNobody(t, r.Dir, "cleanup m1 --apply")
	c.Members[0].Flags = []string{"--wal-dir=" + r.Path("wal")}
	c.Judge(r.Acknowledged)
}

func TestAllNewFilesGoToEtcdsUser(t *testing.T) {
	t.Parallel()
	const unit = "mkdir -p etc/systemd/system; printf '[Service]\\nUser=etcd\\nExecStart=/bin/etcd --data-dir /m1' >etc/systemd/system/etcd.service; "
	for name, s := range map[string]struct{ setup, command, says string }{
		"the service's":         {unit + "chown -R 0:0 m1", "repair m1 --owner 5", "which its service runs etcd as"},
		"--owner, in a new dir": {"mv m1 old", "restore m1 --from old --owner etcd", "go to 65534:65534"},
		"--owner, over root's":  {"chown -R 0:0 m1", "repair m1 --owner 65534:65534", "go to 65534:65534"},
		"that of the old files": {"true", "repair m1 --owner 5", "--owner does not apply"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, c := nobodysScene(t)
			runShell(t, r.Dir, s.setup)
			tool := in(t, r.Dir).with(distro.RootVariable + "=" + r.Dir)
			tool.expect(exitUsage, "restore", "m1", "--owner", "no-such-user", "--apply").says("--owner", "etc/passwd")
			tool.ok(append(strings.Fields(s.command), "--apply", "-o", "json")...).says(s.says)
			asNobody(t, r.Dir, "diagnose m1")
			c.Judge(r.Acknowledged)
		})
	}
}

func TestAllKubeadmRenewsAsPrinted(t *testing.T) {
	t.Parallel()
	c, root := expiredPeers(t)
	found := decode[inspect.Report](in(t, root).with(distro.RootVariable+"="+root).run("diagnose", "-o", "json"))
	// With no kubeconfig, kubeadm calls no cluster.
	renew := renewal(t, found) + " --kubeconfig " + root + "/none"
	runShell(t, root, "PATH="+filepath.Dir(fixtures.Program(t, "kubeadm"))+" "+renew)
	awaitQuorum(t, c.Members...) // without a restart
}

// fillUp leaves no block and no inode in the folder disk.
const fillUp = `
	cat /dev/zero >disk/junk 2>/dev/null
	i=0; while touch disk/$i 2>/dev/null; do i=$((i+1)); done
	export TMPDIR=$PWD/disk
`

func TestAllUndoAndCleanupOnAFullDisk(t *testing.T) {
	t.Parallel()
	for command, then := range map[string]string{"undo": "diff -r m1 disk/m1", "cleanup": `test "$(ls disk/m1)" = member`} {
		onSmallDisk(t, fixtures.Incident(t, "stale-db"), "200m,nr_inodes=100", "etcd-rescue repair disk/m1 --apply"+fillUp+
			fmt.Sprintf(`etcd-rescue %s disk/m1 --apply && %s; echo "exit $?."`, command, then)).says("Repaired", "exit 0.")
	}
}

func TestAllUndoThatCannotFetchTheOriginalLeavesTheMember(t *testing.T) {
	t.Parallel()
	onSmallDisk(t, fixtures.Incident(t, "stale-db"), "200m,nr_inodes=100", `
		etcd-rescue repair disk/m1 --keep-originals-in kept --apply
		echo written since >>disk/m1/member/snap/db`+fillUp+`
		etcd-rescue undo disk/m1 --accept-data-loss --apply
		echo "exit $? with" $(ls disk/m1/member).`).says("too little disk space", "exit 1 with snap wal.")
}

func TestDisksKeepOwnersThroughAPowerCut(t *testing.T) {
	r, _ := nobodysScene(t)
	before, disk := fixtures.Tree(t, r.Path("m1")), newFilesystem(t, "mkfs.xfs -q", 512<<20)
	in(t, r.Dir).ok("repair", "m1", "--keep-originals-in", disk.dir, "--apply")
	system(t, "cp", "--sparse=always", disk.image, disk.image+".cut") // the disk as it is at this moment
	disk.unmount()
	system(t, "mount", "-o", "loop", disk.image+".cut", disk.dir)
	disk.mounted = true
	in(t, r.Dir).ok("undo", "m1", "--apply")
	same(t, "the files after undo", fixtures.Tree(t, r.Path("m1")), before)
}

func TestDisksThatAreFullAllowUndoAndCleanup(t *testing.T) {
	for _, mkfs := range []string{"mkfs.ext4 -q -b 1024", "mkfs.ext4 -q -b 4096", "mkfs.xfs -q"} {
		for _, command := range []string{"undo", "cleanup"} {
			t.Run(mkfs+"/"+command, func(t *testing.T) {
				disk := newFilesystem(t, mkfs, 320<<20)
				fixtures.CopyTo(t, fixtures.Incident(t, "stale-db").Path("m1"), disk.dir+"/m1")
				tool, want := in(t, disk.dir), fixtures.Tree(t, disk.dir+"/m1/member")
				if tool.ok("repair", "m1", "--apply"); command == "cleanup" {
					want = fixtures.Tree(t, disk.dir+"/m1/member")
				}
				runShell(t, disk.dir, `for s in $(seq 28 -1 10); do for n in a b c; do fallocate -l $((1<<s)) $n$s || sync -f .; done; done
					i=0; while echo >$i && sync $i; do i=$((i+1)); done`)
				tool.ok(command, "m1", "--apply")
				same(t, "the member", fixtures.Tree(t, disk.dir+"/m1/member"), want)
				same(t, "what is left", system(t, "ls", disk.dir+"/m1"), "member")
			})
		}
	}
}
