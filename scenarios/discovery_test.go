package scenarios

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// discoveredNode has a damaged member in /var/lib/etcd, and these files.
func discoveredNode(t *testing.T, incident string, files map[string]string) (tool, *fixtures.Recorded) {
	r, root := fixtures.Incident(t, incident), t.TempDir()
	fixtures.CopyTo(t, r.Path("m1"), root+"/var/lib/etcd")
	for path, content := range files {
		fixtures.WriteFile(t, root+path, content)
	}
	return in(t, root).with(distro.RootVariable + "=" + root), r
}

const discoveredUnit = "[Service]\nExecStart=/usr/bin/etcd --data-dir=/var/lib/etcd\n"

func TestDiscoveryOnAMountedDisk(t *testing.T) {
	t.Parallel()
	node, r := discoveredNode(t, "stale-db", map[string]string{"/etc/systemd/system/etcd.service": discoveredUnit})
	tool, dir := in(t, node.dir), node.dir+"/var/lib/etcd"
	tool.expect(exitFailed, "diagnose").says("found no etcd", "Looked in", "--root")
	tool.expect(exitFailed, "diagnose", "--root", "mistyped").says("mistyped is not a folder")
	tool.expect(exitFound, "diagnose", "--root", node.dir).says("Found "+dir+" (systemd) in "+node.dir+"/etc/systemd/system/etcd.service", "db-behind-snapshot")
	tool.expect(exitUsage, "restore", "--root", node.dir, "--manage-services", "--apply").says("mounted with --root")
	tool.ok("repair", "--root", ".", "--apply")
	fixtures.Judge(t, r.Judging(), dir, r.Acknowledged)
}

func TestDiscoveryOfTwoCandidatesIsAQuestion(t *testing.T) {
	t.Parallel()
	tool, _ := discoveredNode(t, "stale-db", map[string]string{
		"/etc/systemd/system/etcd.service":        discoveredUnit,
		"/etc/systemd/system/etcd-events.service": "[Service]\nExecStart=/usr/bin/etcd --data-dir=/var/lib/etcd-events\n",
	})
	before := fixtures.Tree(t, tool.dir)
	tool.expect(exitUsage, "repair", "--apply").says("found 2 etcd data dirs", "/var/lib/etcd (systemd", "/var/lib/etcd-events (systemd")
	same(t, "the files", fixtures.Tree(t, tool.dir), before)
}

func TestDiscoveredUnitThatWouldRestartEtcdIsARefusal(t *testing.T) {
	t.Parallel()
	tool, _ := discoveredNode(t, "stale-db", map[string]string{"/etc/systemd/system/etcd.service": discoveredUnit, "/bin/systemctl": "#!/bin/sh\necho $STATE; exit 3\n"})
	fixtures.Must(t, os.Chmod(filepath.Join(tool.dir, "bin/systemctl"), 0o755))
	tool = tool.with("PATH=" + tool.dir + "/bin")
	for _, command := range []string{"repair", "restore"} {
		tool.with("STATE=activating").refuses(command, "--apply").says("the systemd unit etcd is activating", "systemctl stop etcd")
	}
	tool.with("STATE=failed").ok("repair", "--apply").says("systemctl start --no-block etcd")
}

func TestDiscoveredOperatorIsGivenAnExport(t *testing.T) {
	t.Parallel()
	tool, _ := discoveredNode(t, "healthy-3.6.18", map[string]string{"/etc/os-release": "ID=talos\n"})
	tool.refuses("restore", "--apply").says("Talos manages the membership", "etcd-rescue export", "talosctl bootstrap --recover-from=rescued.db")
	tool.refuses("restore", "--apply", "--manage-services").says("talosctl bootstrap")
	tool.ok("export", "--to", "rescued.db").says("talosctl bootstrap --recover-from=rescued.db")
}

func TestDiscoveredWALDirMustBeTheOneRestoredTo(t *testing.T) {
	t.Parallel()
	const unit = "/etc/systemd/system/etcd.service"
	tool, r := discoveredNode(t, "healthy-3.6.18", map[string]string{unit: discoveredUnit})
	tool = tool.with("PATH=")
	tool.refuses("restore", "--apply", "--manage-services", "--wal-dir", "wal").says("does not tell etcd so")

	fixtures.WriteFile(t, tool.dir+unit, discoveredUnit+"Environment=ETCD_WAL_DIR=/wal\n")
	fixtures.Must(t, os.Rename(tool.dir+"/var/lib/etcd/member/wal", tool.dir+"/wal"))
	fixtures.Must(t, os.Mkdir(tool.dir+"/other", 0o700))
	tool.refuses("restore", "--apply", "--accept-data-loss", "--wal-dir", "other").says("the old log would stay there")
	tool.ok("restore", "--apply").says("Data lost: none")
	fixtures.Judge(t, r.Judging(), tool.dir+"/var/lib/etcd", r.Acknowledged, "--wal-dir="+tool.dir+"/wal")
}
