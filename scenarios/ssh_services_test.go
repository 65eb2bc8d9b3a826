//go:build all

package scenarios

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// sshControlPlane is three kubeadm hosts whose etcd runs, with TLS, and has had some writes.
func sshControlPlane(t *testing.T) (*sshScene, *workload.Ledger) {
	s := &sshScene{Network: fixtures.NewNetwork(t, 3).Kubeadm().Boot(), t: t, tool: in(t, t.TempDir())}
	for _, h := range s.Hosts {
		s.places, s.dirs = append(s.places, "ssh://"+h.Name), append(s.dirs, h.Path(fixtures.KubeadmDataDir))
	}
	s.Judge(workload.Keys{})
	ledger := workload.New(3)
	fixtures.Must(t, ledger.Run(t.Context(), s.Hosts[0].Client(), 200))
	return s, ledger
}

func (s *sshScene) manifests() (trees string) {
	for _, h := range s.Hosts {
		trees += fixtures.Tree(s.t, h.Path(fixtures.Manifests))
	}
	return trees
}

func (s *sshScene) nothingStopped() {
	s.t.Helper()
	for _, h := range s.Hosts {
		if strings.Contains(h.Log(), "supervisor: stopping") {
			s.t.Fatalf("a service on %s was stopped by a command that could not go ahead", h.Name)
		}
	}
}

func (s *sshScene) clusterID() uint64 {
	s.Hosts[0].Served()
	reply, err := s.Hosts[0].Client().Get(s.t.Context(), "k")
	fixtures.Must(s.t, err)
	return reply.Header.ClusterId
}

func TestAllKubeadmControlPlaneIsRestoredInOneCommand(t *testing.T) {
	t.Parallel()
	s, ledger := sshControlPlane(t)
	client, manifests, old := s.Hosts[0].Client(), s.manifests(), s.clusterID()

	s.tool.expect(exitRefused, s.onAll("restore", "--apply")...).says("is in use", "manifests-stopped")
	s.tool.ok(s.onAll("restore", "--manage-services")...).says("Stop the API server", "Found "+s.dirs[1]+" (kubeadm)")
	s.tool.expect(exitFailed, s.onAll("restore", "--manage-services", "--apply", "--from", "mistyped.db")...).says("mistyped.db")
	s.tool.expect(exitUsage, s.onAll("restore", "--manage-services", "--apply", "--trust", "mistyped")...).says("--trust mistyped")
	s.tool.expect(exitUsage, s.onAll("restore", "--manage-services", "--apply", "--initial-advertise-peer-urls", "http://cp1:2380")...).
		says("is for one place")
	s.tool.expect(exitUsage, s.onAll("restore", "--manage-services", "--apply", "--drop-prefix", "/mistyped")...).says("matches no key")
	s.tool.expect(exitFailed, s.onAll("restore", "--manage-services", "--apply", "--at-revision", "99999")...).says("cannot be reached")
	backup := fixtures.Incident(t, "backups").Path("good.db")
	fromBackup := s.onAll("restore", "--manage-services", "--apply", "--from", backup, "--initial-cluster", s.InitialCluster())
	s.tool.expect(exitRefused, fromBackup...).says("--accept-data-loss")
	s.nothingStopped()
	s.Judge(ledger.Acknowledged())
	same(t, "the cluster after a refusal", s.clusterID(), old)
	same(t, "the manifests after a refusal", s.manifests(), manifests)

	want := ledger.Acknowledged()
	deleted, err := client.Delete(t.Context(), "/", clientv3.WithPrefix())
	fixtures.Must(t, err)
	if deleted.Deleted == 0 {
		t.Fatal("the accident deleted nothing")
	}
	began := time.Now()
	done := s.tool.ok(s.onAll("restore", "--manage-services", "--apply", "--at-revision", fmt.Sprint(deleted.Header.Revision-1))...)
	t.Log("the restore took", time.Since(began))
	done.says("has a leader, and every member has hash", "Data lost: only what is given up", fmt.Sprintf("the deletion of %d keys", deleted.Deleted))
	for _, h := range s.Hosts {
		same(t, "whether the API server on "+h.Name+" was waited for", strings.Contains(h.Log(), "apiserver: answered"), true)
	}
	s.Judge(want)
	same(t, "the manifests", s.manifests(), manifests)
	if s.clusterID() == old {
		t.Fatal("the old cluster is still running")
	}
	fixtures.Must(t, ledger.Put(t.Context(), client, "/after", "restore", 0))
}

func TestAllClusterThatDoesNotComeUpSaysWhyAndHowToGoBack(t *testing.T) {
	t.Parallel()
	s, ledger := sshControlPlane(t)
	old, manifests := s.clusterID(), s.manifests()
	// Nothing listens on the new addresses, since nobody has changed the manifests.
	moved := strings.Join([]string{"cp1=" + fixtures.FreeURL(t), "cp2=" + fixtures.FreeURL(t), "cp3=" + fixtures.FreeURL(t)}, ",")
	o := s.tool.expect(exitFailed, s.onAll("restore", "--manage-services", "--apply", "--initial-cluster", moved, "--wait", "5s")...)
	o.says("the cluster is not up after 5s", "etcd.yaml, set --initial-advertise-peer-urls=")
	if _, err := os.Stat(s.Hosts[0].Path(fixtures.Manifests + "/kube-apiserver.yaml")); err == nil {
		t.Fatal("an API server was started on a cluster that is not sound")
	}
	sshPaste(t, o.stderr, "Next:")
	same(t, "the manifests after undo", s.manifests(), manifests)
	s.Judge(ledger.Acknowledged())
	same(t, "the cluster after undo", s.clusterID(), old)
}

// underSystemd boots the hosts with a unit that keeps starting this etcd, without TLS.
func (s *sshScene) underSystemd(version string) {
	for i, h := range s.Hosts {
		h.PeerURL, h.ClientURL = strings.Replace(h.PeerURL, "https", "http", 1), strings.Replace(h.ClientURL, "https", "http", 1)
		s.places[i] = h.Name + "=ssh://" + h.Name
	}
	for _, h := range s.Hosts {
		fixtures.WriteFile(s.t, h.Path("/etc/systemd/system/etcd.service"),
			fmt.Sprintf("[Service]\nRestart=always\nExecStart=/usr/bin/etcd --name=%s --data-dir=%s "+
				"--listen-peer-urls=%s --initial-advertise-peer-urls=%[3]s --listen-client-urls=%s --advertise-client-urls=%[4]s --initial-cluster=%s\n",
				h.Name, sshDataDir, h.PeerURL, h.ClientURL, s.InitialCluster()))
		h.Supervisor, h.Programs["etcd"] = fixtures.Systemd, fixtures.Etcd(s.t, version)
		h.StartUnit("etcd")
	}
	s.Boot()
}

func TestAllManagedRestoreWithAuthClaimsNoHash(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start().Write(20)
	c.EnableAuth()
	c.Stop()
	s := &sshScene{Network: fixtures.NewNetwork(t, 1), t: t, tool: in(t, t.TempDir()), places: []string{""}}
	fixtures.CopyTo(t, c.Members[0].Dir, s.Hosts[0].Path(sshDataDir))
	s.underSystemd(fixtures.V36)
	s.tool.ok(s.onAll("restore", "--manage-services", "--apply", "--initial-cluster", s.InitialCluster())...).
		says("auth is on, so their hashes could not be compared")
}

func TestAllManagedRestoreOfACrashLoopSurvivesKills(t *testing.T) {
	t.Parallel()
	s := newSSHScene(t, "probe-crashloop")
	s.underSystemd(fixtures.V354)
	for _, h := range s.Hosts {
		h.AwaitLog("panic: failed to recover v3 backend from snapshot", 1)
	}
	command := s.onAll("restore", "--apply", "-o", "json", "--initial-cluster", s.InitialCluster())
	s.tool.expect(exitRefused, command...).says("systemctl stop etcd")
	command = append(command, "--manage-services")

	// Each run gets further than the last: into stopping, fencing, installing, starting and checking.
	var token string
	for _, at := range []string{"5 call:stop", "2 call:step", "5 call:step", "2 call:start", "1 answer:health"} {
		s.tool.with(faultVariable + "=kill " + at).run(command...).says(faultMark)
		if journals, _ := filepath.Glob(s.dirs[0] + "/etcd-rescue/*/journal.json"); token == "" && journals != nil {
			content, err := os.ReadFile(journals[0])
			fixtures.Must(t, err)
			token = decode[struct{ Token string }](outcome{t: t, stdout: string(content)}).Token
		}
	}
	s.tool.ok(slices.DeleteFunc(slices.Clone(command), func(arg string) bool { return arg == "--apply" })...).
		says("have not been seen to come up")
	p := decode[repair.Plan](s.tool.ok(command...).says("Finished the restore", "has a leader"))
	same(t, "the token", p.Token, token)
	s.Judge(s.incident.Acknowledged)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := s.Hosts[2].Client().Put(ctx, "k", "v")
	fixtures.Must(t, err)
}

func TestAllServicesStayStoppedIfTheClusterWouldDestroyAVolume(t *testing.T) {
	t.Parallel()
	s := &sshScene{Network: fixtures.NewNetwork(t, 1).Kubeadm(), t: t, tool: in(t, t.TempDir()), places: []string{"ssh://cp1"}}
	h := s.Hosts[0]
	fixtures.WriteFile(t, h.Path(fixtures.Manifests+"/kube-controller-manager.yaml"), "kind: Pod")
	s.Boot().Judge(workload.Keys{})
	other := fixtures.NewCluster(t, fixtures.V36, 1, 0).Start()
	const volume = `{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"},
		"spec": {"persistentVolumeReclaimPolicy": "Delete", "claimRef": {"namespace": "shop", "name": "data", "uid": "1"}}}`
	fixtures.Must(t, other.Ledger.Put(t.Context(), other.Client(), "/registry/persistentvolumes/disk", volume, 0))
	_, err := h.Client().Put(t.Context(), "/newer", "")
	fixtures.Must(t, err)

	command := s.onAll("restore", "--manage-services", "--apply", "--accept-data-loss", "--from", other.Backup(), "--initial-cluster", s.InitialCluster())
	s.tool.with(faultVariable + "=kill 2 call:step").run(command...).says(faultMark)
	p := decode[repair.Plan](s.tool.ok(append(command, "-o", "json")...).says("Finished the restore", "left stopped"))
	s.tool.ok(command...).says("already been done", "left stopped", "Stop kube-controller-manager", "persistentvolume")
	sshPaste(t, "#\n"+strings.Join(p.HoldBack[0].Commands, "\n"), "#")
	left, err := os.ReadDir(h.Path(fixtures.Manifests))
	fixtures.Must(t, err)
	same(t, "the static pods that are still in place", len(left), 0)
	sshPaste(t, "#\n"+strings.Join(p.Next, "\n"), "#")
	s.Judge(other.Ledger.Acknowledged())
}
