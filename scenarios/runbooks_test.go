//go:build all

package scenarios

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
)

var runbookScenes = map[string]func(*testing.T, *runbook){
	"will-not-start.md": followWillNotStart, "quorum-lost.md": followQuorumLost, "nospace.md": followNoSpace, "diverged.md": followDiverged,
	"deleted.md": followDeleted, "kubeadm.md": followKubeadm, "systemd.md": followSystemd, "k3s-rke2.md": followK3s,
	"openshift.md": followOpenShift, "backups.md": followBackups, "kine.md": followKine, "bundle.md": followBundle,
	"data-dir-gone.md": followDataDirGone, "one-member.md": followOneMember, "helm.md": followHelm, "milvus.md": followMilvus,
}

// TestAllRunbooks follows each runbook, and fails if that leaves any of its commands out.
func TestAllRunbooks(t *testing.T) {
	t.Parallel()
	for _, name := range runbookNames(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			page := &runbook{ran: map[int]bool{}}
			_, page.blocks = readRunbook(t, name)
			if runbookScenes[name] == nil {
				t.Fatal("no test follows this runbook")
			}
			runbookScenes[name](t, page)
			for i, b := range page.blocks {
				if !page.ran[i] {
					t.Errorf("no test ran this, under %q:\n%s", b.heading, b.script)
				}
			}
		})
	}
}

// members is the state of the member folders, which undo must bring back.
func (d *desk) members() string { return strings.Join(sshMembers(d.t, d.dirs), "") }

func followWillNotStart(t *testing.T, page *runbook) {
	d := page.systemd(t, "stale-db")
	d.sh("systemctl start etcd")
	d.Hosts[0].AwaitLog("supervisor: ended", 1)
	d.sh("systemctl stop etcd")
	fixtures.WriteFile(t, d.path("etcd.log"), d.Hosts[0].Log())
	before := d.members()
	d.follow("Safe check").says("this explains the last fatal line of etcd.log")
	d.follow("From the member's own files")
	d.serves()
	d.follow("Undo")
	same(t, "the member after undo", d.members(), before)

	d = page.systemd(t, "stale-db-purged-wal")
	d.set("BACKUP=" + d.incident.Path("backup.db")).follow("With a backup or a peer").says("Data lost: none")
	d.serves()

	d = page.systemd(t, "wal-tail-lost")
	d.follow("When nothing fills the gap").says("Needs --accept-data-loss")
	d.serves()
}

func followQuorumLost(t *testing.T, page *runbook) {
	d := page.systemd(t, "quorum-lost")
	before := d.members()
	d.follow("Safe check").says("The best source is ssh://cp3")
	d.follow("The lost host has been replaced")
	for i, h := range d.Hosts {
		fixtures.Must(t, os.RemoveAll(d.incident.Path(fmt.Sprint("m", i+1))))
		fixtures.CopyTo(t, h.Path(sshDataDir), d.incident.Path(fmt.Sprint("m", i+1)))
	}
	c := d.incident.Cluster("m1", "m2", "m3")
	c.Judge(d.incident.Acknowledged)
	c.Kill()
	d.follow("Undo")
	same(t, "the members after undo", d.members(), before)

	// The operator's host is now the survivor that is furthest ahead.
	fixtures.Must(t, os.RemoveAll(d.dirs[0]))
	fixtures.CopyTo(t, d.dirs[1], d.dirs[0])
	d.Hosts[0].Edit("/etc/systemd/system/etcd.service", "--name=m1", "--name=m3")
	d.set("NAME=m3", "PEER_URL=http://127.0.0.1:32380").follow("One survivor must serve alone").
		says("Needs --old-members-stopped", "only 1 of 3 voters")
	fixtures.Judge(t, d.incident.Judging(), d.dirs[0], d.incident.Acknowledged)
}

func followNoSpace(t *testing.T, page *runbook) {
	d := page.systemd(t, "nospace")
	d.follow("Safe check").says("/bulk/", "Compacted and defragmented")
	d.sh("systemctl start etcd")
	d.Judge(d.incident.Acknowledged)
	d.follow("etcd stays up").says("alarm:NOSPACE")
	d.serves()

	d = page.systemd(t, "nospace")
	d.follow("A lone member that does not")
	d.serves()

	d = page.systemd(t, "probe-crashloop")
	before := d.members()
	d.follow("A cluster that does not")
	d.judgeCopies()
	d.follow("Undo")
	same(t, "the members after undo", d.members(), before)
}

func followDiverged(t *testing.T, page *runbook) {
	d := page.systemd(t, "diverged-member")
	before := d.members()
	d.follow("Safe check").says("ssh://cp3" + d.dirs[2] + " has diverged")
	_, after, _ := strings.Cut(d.follow("Fix").stdout, "Repaired")
	if !strings.Contains(after, "agree") || strings.Contains(after, "member-divergence") {
		t.Fatalf("after the repair:\n%s", after)
	}
	d.judgeCopies()
	d.follow("Undo")
	same(t, "the members after undo", d.members(), before)
}

func followDeleted(t *testing.T, page *runbook) {
	const namespace = "shop-kllxzn"
	d := page.systemd(t, "kubernetes").set("NAMESPACE=" + namespace)
	config := d.Hosts[0].Path("/etc/kubernetes/ssl/secrets_encryption.yaml")
	fixtures.WriteFile(t, config, readDoc(t, d.incident.Path("encryption.yaml")))
	d.follow("Safe check").says("--namespace " + namespace)
	fix := d.take("Bring the objects back")
	d.run(fix[0])
	k := fixtures.StartAPIServer(t, fixtures.On(t, d.incident.Judging(), []string{fixtures.Copy(t, d.dirs[0])}).Start().Members[0].ClientURL, "--encryption-provider-config="+config)
	k.Shell(d.tool.dir, fix[1].lines(t), "")
	if objects := k.Kubectl("get deployments,secrets,configmaps -o name -n " + namespace); strings.Count(objects, "\n") != 3 {
		t.Fatalf("the namespace holds:\n%s", objects)
	}
	k.Stop()
	followFromBackups(t, page)

	d = page.systemd(t, "accidental-delete").set("REVISION=1253")
	before := d.members()
	d.follow("Safe check").says("--at-revision 1253")
	d.follow("Take the cluster back")
	d.serves()
	d.follow("Undo")
	same(t, "the member after undo", d.members(), before)
}

func followKubeadm(t *testing.T, page *runbook) {
	s, ledger := sshControlPlane(t)
	d, old := page.sit(s), s.clusterID()
	stream, err := s.Hosts[0].Client().Snapshot(t.Context())
	fixtures.Must(t, err)
	backup, err := io.ReadAll(stream)
	fixtures.Must(t, errors.Join(err, stream.Close(), os.WriteFile(d.path("backup.db"), backup, 0o600)))
	atBackup := ledger.Acknowledged()
	fixtures.Must(t, ledger.Put(t.Context(), s.Hosts[0].Client(), "/after", "the backup", 0))

	d.follow("Safe check").says("Found " + s.dirs[2] + " (kubeadm)")
	d.follow("From the members' own data")
	s.Judge(ledger.Acknowledged())

	d.follow("Undo")
	s.Judge(ledger.Acknowledged())
	same(t, "the cluster after undo", s.clusterID(), old)

	d.set("BACKUP=backup.db").follow("From a backup")
	s.Judge(atBackup)
}

func followOneMember(t *testing.T, page *runbook) {
	s, ledger := sshControlPlane(t)
	d, old := page.sit(s), s.clusterID()
	s.rot(2, ledger, "rotten-value")
	d.follow("Safe check")
	d.follow("Fix")
	d.follow("Undo")
	s.Judge(ledger.Acknowledged())
	same(t, "the cluster", s.clusterID(), old)
}

func followSystemd(t *testing.T, page *runbook) {
	s := &sshScene{Network: fixtures.NewNetwork(t, 3), t: t, tool: in(t, t.TempDir()), places: make([]string, 3)}
	s.underSystemd(fixtures.V35)
	s.Judge(workload.Keys{})
	d, ledger, old := page.sit(s), workload.New(4), s.clusterID()
	fixtures.Must(t, ledger.Run(t.Context(), s.Hosts[0].Client(), 100))
	d.follow("Safe check")
	d.follow("Fix")
	if s.Judge(ledger.Acknowledged()); s.clusterID() == old {
		t.Fatal("the old cluster is still running")
	}
	d.paste(d.follow("Undo"))
	s.Judge(ledger.Acknowledged())
	same(t, "the cluster after undo", s.clusterID(), old)
}

func followK3s(t *testing.T, page *runbook) {
	d := page.hosts(t, "probe-crashloop", "/var/lib/rancher/k3s/server/db/etcd")
	d.Boot()
	before := d.members()
	d.follow("Safe check").says("(k3s)", "db-behind-snapshot")
	d.follow("Some servers are broken").says("Data lost: none", "systemctl start --no-block k3s")
	d.follow("Undo")
	same(t, "the members after undo", d.members(), before)
	d.follow("The cluster is lost")
	d.restores("rescued.db")
}

func followOpenShift(t *testing.T, page *runbook) {
	d := page.hosts(t, "probe-crashloop", sshDataDir).set("RESCUE=.")
	for _, h := range d.Hosts {
		fixtures.WriteFile(t, h.Path("/home/core/assets/manifests-stopped/etcd-pod.yaml"),
			readDoc(t, "../internal/node/distro/testdata/openshift-etcd-pod.yaml"))
	}
	d.Boot()
	d.follow("Safe check").says("(OpenShift)", "etcd-rescue export")
	d.follow("Fix").says("cluster-restore.sh")
	d.restores("snapshot_rescued.db")
}

func followBackups(t *testing.T, page *runbook) {
	d, backups := page.systemd(t, "healthy-3.6.18"), fixtures.Incident(t, "backups")
	fixtures.WriteFile(t, backups.Path("page.db"), "<html>403</html>")
	check := d.script(d.take("Safe check")[0].lines(t))
	for name, says := range map[string]string{
		"good.db": "", "good.zip": "", "cut.db": "backup-truncated", "rotten.db": "backup-checksum", "page.db": "it is text",
	} {
		copied := fixtures.Copy(t, backups.Path(name))
		run := check + " " + filepath.Dir(copied) + " 2>&1 || echo failed"
		if o := d.sh(run).says(says); (says == "") != (o.stdout == "") || says != "" && !strings.HasSuffix(o.stdout, "failed\n") {
			t.Errorf("%s: %s", name, o)
		}
		fixtures.Must(t, os.Chtimes(copied, time.Time{}, time.Now().Add(-26*time.Hour)))
		if says == "" {
			d.sh(run).says("backup-stale", "failed")
			d.set("BACKUPS=" + filepath.Dir(copied)).follow("Metrics").says("etcd_rescue_backups_healthy")
		}
	}
	d.sh("systemctl start etcd")
	d.Hosts[0].Served()
	d.follow("Fix")
	d.restores("new.db")
}

func followDataDirGone(t *testing.T, page *runbook) {
	d := page.systemd(t, "healthy-3.6.18")
	image := scatter(t, 256, filesOf(t, d.dirs[0])...)
	fixtures.Remove(t, d.dirs[0])
	d.set("DEVICE=" + image).follow("Safe check")
	d.set("MEMBER=carved/cluster-*/member-*", "DATA_DIR="+d.dirs[0], "NAME=m1", "PEER_URL=http://127.0.0.1:12380").follow("Fix")
	fixtures.Judge(t, d.incident.Judging(), fixtures.Copy(t, d.dirs[0]), d.incident.Acknowledged)
	d.follow("Undo")
}

func followKine(t *testing.T, page *runbook) {
	v := newVanishing(t)
	d := page.sit(&sshScene{Network: fixtures.NewNetwork(t, 1).Boot(), t: t, tool: in(t, t.TempDir())}).set("BACKUP=" + v.Path("before"))
	dir := d.Hosts[0].Path("/var/lib/rancher/k3s/server/db")
	served := func(dir string) workload.Keys {
		k := fixtures.StartKine(t, fixtures.CopyKine(t, dir+"/state.db"))
		defer k.Kill()
		return k.Served()
	}
	want := served(v.Path("before"))
	fixtures.CopyTo(t, v.Path("after"), dir)
	before := fixtures.Tree(t, dir)
	d.follow("Safe check")
	d.follow("A vanished object")
	sameKeys(t, served(dir), want, v.Vanished...)
	d.follow("Undo")
	same(t, "the files after undo", fixtures.Tree(t, dir), before)

	fixtures.CopyTo(t, v.Path("before"), dir)
	d.follow("A damaged or bloated file").says("Repaired")
	sameKeys(t, served(dir), want)
}

func followBundle(t *testing.T, page *runbook) {
	d := page.systemd(t, "diverged-member")
	d.follow("Safe check")
	report := readDoc(t, d.path("etcd-rescue-bundle/report.html"))
	if !strings.Contains(report, "member-divergence") || strings.Contains(report, "/app/") {
		t.Fatalf("the report is:\n%s", report)
	}
	fix := d.take("Fix")
	_, answer, _ := strings.Cut(d.run(fix[0]).says("has diverged").stdout, "44 keys extra:")
	d.set("ANSWER=" + strings.Fields(answer)[0]).run(fix[1]).says("/app/")
}
