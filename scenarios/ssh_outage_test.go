//go:build all

package scenarios

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// rot writes a key, and changes its value in one host's db. That member goes on serving.
func (s *sshScene) rot(host int, ledger *workload.Ledger, value string) {
	s.t.Helper()
	fixtures.Must(s.t, ledger.Put(s.t.Context(), s.Hosts[host].Client(), "/"+value[:4], value, 0))
	db := fixtures.DB(s.dirs[host])
	var content []byte
	fixtures.Eventually(s.t, "the commit of the value", func() (err error) {
		if content, err = os.ReadFile(db); err == nil && !bytes.Contains(content, []byte(value)) {
			return errors.New("the db lacks it")
		}
		return err
	})
	for at := 0; bytes.Contains(content[at:], []byte(value)); at++ {
		at += bytes.Index(content[at:], []byte(value))
		fixtures.Overwrite(s.t, db, int64(at), []byte("?"))
	}
}

func TestAllOneMemberIsRepairedOnlyIfItsClusterCanSpareIt(t *testing.T) {
	t.Parallel()
	s, ledger := sshControlPlane(t)
	alone := s.args("repair", "ssh://cp1", "--manage-services", "--apply")
	s.tool.ok(alone...).says("needs no repair", "as of revision")

	s.rot(0, ledger, "rotten-value-1")
	s.tool.expect(exitRefused, alone...).says("only if 2 of cp", "shown for 0", "etcd-rescue replace ssh://cp1")
	s.tool.expect(exitRefused, append(alone, "--with", "ssh://cp2")...).says("shown for 1")
	if o := s.tool.ok(s.args("repair", "ssh://cp1")...).says("Blocked:"); o.has("To go ahead") || o.has("manifests-stopped") {
		t.Fatalf("it offers to stop a member that may hold the quorum:\n%s", o)
	}
	if o := s.tool.expect(exitRefused, s.args("export", "ssh://cp2", "--to", "out.db")...).says("snapshot save"); o.has("manifests-stopped") {
		t.Fatalf("it offers to stop a source that serves:\n%s", o)
	}
	s.nothingStopped()

	plan := s.tool.ok(s.args("repair", "ssh://cp1", "--with", "ssh://cp2", "--with", "ssh://cp3")...).says("Needs --manage-services")
	sshPaste(t, plan.stdout, "To go ahead:")
	s.Judge(ledger.Acknowledged())
	s.tool.ok(alone...).says("needs no repair")
	s.tool.expect(exitRefused, s.args("undo", "ssh://cp1", "--manage-services", "--apply", "--accept-data-loss")...).says("rewind it without")
	for i, want := range []int{1, 0, 0} {
		same(t, "the stops on "+s.Hosts[i].Name, strings.Count(s.Hosts[i].Log(), "supervisor: stopping"), want)
	}

	// With its peers down it serves nobody, and cannot come to.
	s.rot(0, ledger, "second-rotten-value")
	s.Hosts[1].PowerOff()
	s.Hosts[2].PowerOff()
	if o := s.tool.ok(append(alone, "--wait", "10m")...).says("Repaired", "has no leader"); o.has("To go back") {
		t.Fatalf("it offers an undo that would be refused:\n%s", o)
	}
	s.Boot().Judge(ledger.Acknowledged())
}

func TestAllManagedRepairAndUndoSurviveKills(t *testing.T) {
	t.Parallel()
	s := &sshScene{Network: fixtures.NewNetwork(t, 1).Kubeadm().Boot(), t: t, tool: in(t, t.TempDir()), places: []string{"ssh://cp1"}}
	h, ledger := s.Hosts[0], workload.New(3)
	s.dirs = []string{h.Path(fixtures.KubeadmDataDir)}
	s.Judge(workload.Keys{})
	s.rot(0, ledger, "rotten-value-1")
	rotten, manifests := h.Served(), s.manifests()

	command := s.onAll("repair", "--manage-services", "--apply")
	for _, at := range []string{"2 call:stop", "2 call:step", "1 call:start"} {
		s.tool.with(faultVariable + "=kill " + at).run(command...).says(faultMark)
	}
	s.tool.ok(command...).says("Finished the repair", "serves", "The API server answers")
	s.Judge(ledger.Acknowledged())
	same(t, "the manifests", s.manifests(), manifests)
	same(t, "whether the API server, whose cache held the wrong value, was stopped", strings.Contains(h.Log(), "stopping kube-apiserver"), true)
	s.tool.ok(command...).says("needs no repair")

	stops := strings.Count(h.Log(), "supervisor: stopping")
	command = s.onAll("undo", "--manage-services", "--apply")
	s.tool.expect(exitRefused, command...).says("--accept-data-loss")
	same(t, "the stops after a refusal", strings.Count(h.Log(), "supervisor: stopping"), stops)
	command = append(command, "--accept-data-loss")
	for _, at := range []string{"2 call:stop", "3 call:step", "1 call:start"} {
		s.tool.with(faultVariable + "=kill " + at).run(command...).says(faultMark)
	}
	s.tool.ok(command...).says("Undone", "serves", "The API server answers")
	s.Judge(rotten)
	same(t, "the manifests after undo", s.manifests(), manifests)
	s.tool.ok(command...).says("nothing to undo")
	same(t, "the status", decode[repair.Plan](s.tool.ok(append(command, "-o", "json")...)).Status, repair.Unchanged)
}

func TestAllUndoStartsNoEmptyClusterAndNoBrokenOriginal(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start().Write(20)
	backup := c.Backup()
	c.Stop()
	for name, prepare := range map[string]func(dir string){
		"empty cluster": func(dir string) { fixtures.Must(t, os.MkdirAll(dir, 0o700)) },
		"would not run": func(dir string) {
			fixtures.CopyTo(t, c.Members[0].Dir, dir)
			fixtures.LoseMetaPages(t, fixtures.DB(dir))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &sshScene{Network: fixtures.NewNetwork(t, 1).Kubeadm(), t: t, tool: in(t, t.TempDir())}
			s.NeedIsolation()
			h := s.Hosts[0]
			s.places = []string{"cp1=" + h.Address(fixtures.KubeadmDataDir)}
			prepare(h.Path(fixtures.KubeadmDataDir))
			command := s.onAll("restore", "--from", backup, "--initial-cluster", s.InitialCluster(), "--accept-data-loss", "--manage-services")

			h.Supervisor = ""
			s.Boot()
			manifests := s.manifests()
			s.tool.expect(exitRefused, append(command, "--apply")...).says("no kubelet is running", "systemctl start kubelet")
			same(t, "the manifests with no kubelet", s.manifests(), manifests)
			h.PowerOff()

			h.Supervisor = fixtures.Kubelet
			fixtures.Must(t, os.Rename(h.Path(fixtures.Manifests+"/etcd.yaml"), h.Path("/etc/kubernetes/etcd.yaml")))
			s.Boot()
			s.tool.ok(append(command, "--apply")...).says("To go back: etcd-rescue undo", "--manage-services")
			s.Judge(c.Ledger.Acknowledged())
			s.tool.ok(s.onAll("undo", "--manage-services", "--apply", "--accept-data-loss")...).says("Undone", name)
			if _, err := os.Stat(h.Path(fixtures.Manifests + "/etcd.yaml")); err == nil {
				t.Fatal("etcd was started")
			}
		})
	}
}

func TestAllManagedRepairOfKineUnderK3s(t *testing.T) {
	t.Parallel()
	const server = "/var/lib/rancher/k3s/server"
	v := newVanishing(t)
	s := &sshScene{Network: fixtures.NewNetwork(t, 1), t: t, tool: in(t, t.TempDir()), places: []string{"ssh://cp1"}}
	h := s.Hosts[0]
	db, address := h.Path(server+"/db/state.db"), strings.TrimPrefix(h.ClientURL, "https://")
	fixtures.CopyTo(t, filepath.Dir(v.Path(kineAfter)), filepath.Dir(db))
	fixtures.WriteFile(t, h.Path("/etc/systemd/system/k3s.service"), "[Service]\nExecStart=/usr/local/bin/k3s server\n")
	fixtures.Must(t, os.WriteFile(h.Path("/k3s"), fmt.Appendf(nil, "#!/bin/sh\nexec %s\n", shell.Join(fixtures.KineCommand(t, db, address)...)), 0o755))
	h.Supervisor, h.Programs["k3s"], h.ClientURL = fixtures.Systemd, h.Path("/k3s"), "http://"+address
	h.StartUnit("k3s")
	s.Boot()
	present := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		reply, err := h.Client().Get(ctx, v.Vanished[0])
		fixtures.Must(t, err)
		return len(reply.Kvs) > 0
	}
	same(t, "whether kine serves the key at first", present(), false)

	command := s.onAll("repair", "--with", v.Path(kineBefore), "--manage-services")
	s.tool.ok(command...).says("all of k3s is stopped", "kine is running, so this is as of revision")
	s.nothingStopped()
	s.tool.ok(append(command, "--apply")...).says("Repaired", "kine stays up")
	same(t, "whether kine serves the key", present(), true)
}
