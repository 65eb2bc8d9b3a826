//go:build all

package scenarios

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestAllOldReleasesAreAskedAndReplaced(t *testing.T) {
	t.Parallel()
	for _, version := range []string{fixtures.V32, fixtures.V33, fixtures.V34} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			healthyClusterIsLeftAlone(t, version)
			h := serving(t, version, 3)
			h.Members[2].Stop()
			fixtures.Remove(t, fixtures.Segments(t, h.Members[2].Dir)...)
			h.replace(h.Members[2], "--peer", "m1")
			h.requireVoters()
		})
	}
}

// On kubeadm's first node, the manifest founds a cluster of one if etcd finds its data dir empty.
func TestAllFirstKubeadmNodeIsReplacedAsPrinted(t *testing.T) {
	t.Parallel()
	s, ledger := sshControlPlane(t)
	first, cluster := s.Hosts[0], s.clusterID()
	first.Edit(fixtures.Manifests+"/etcd.yaml", s.InitialCluster(), "cp1="+first.PeerURL)
	first.AwaitLog("supervisor: starting etcd.yaml", 2)
	first.Served()
	s.tool.ok(s.onAll("diagnose")...)

	s.rot(0, ledger, "rotten-value")
	found := s.tool.expect(exitFound, s.onAll("diagnose")...).says("member-divergence", "etcd-rescue replace ssh://cp1")
	_, command, _ := strings.Cut(found.stdout, "etcd-rescue replace ssh://cp1")
	command, _, _ = strings.Cut(command, "\n")
	sshPaste(t, "Next: etcd-rescue replace ssh://cp1"+command, "Next:")

	s.Judge(ledger.Acknowledged())
	same(t, "the cluster", s.clusterID(), cluster)
	manifest, err := os.ReadFile(first.Path(fixtures.Manifests + "/etcd.yaml"))
	fixtures.Must(t, err)
	same(t, "whether the manifest joins", strings.Contains(string(manifest), "--initial-cluster-state=existing"), true)
	for _, h := range s.Hosts[1:] {
		same(t, "whether anything was stopped on "+h.Name, strings.Contains(h.Log(), "supervisor: stopping"), false)
	}
	s.tool.ok(s.onAll("diagnose")...)
}

func TestAllReplaceGivesWayIfAnotherMemberStopsMeanwhile(t *testing.T) {
	t.Parallel()
	s, ledger := sshControlPlane(t)
	before := fixtures.Tree(t, s.Hosts[2].Path(fixtures.Manifests))
	command := s.args("replace", "ssh://cp3", "--peer", "ssh://cp1", "--manage-services", "--apply")
	o := s.tool.pauseAt("1 call:stop", s.Hosts[1].PowerOff, command...)
	same(t, "the exit code of "+o.String(), o.exit, exitRefused)
	o.says("lost their quorum", "started again")
	same(t, "the manifests", fixtures.Tree(t, s.Hosts[2].Path(fixtures.Manifests)), before)
	s.Hosts[0].Served()
	s.Boot().Judge(ledger.Acknowledged())
}

func TestAllUndoStartsNoRemovedMemberAndNoEmptyOne(t *testing.T) {
	t.Parallel()
	s, ledger := sshControlPlane(t)
	replace := s.args("replace", "ssh://cp3", "--peer", "ssh://cp1", "--manage-services", "--apply")
	s.tool.ok(append(replace, "--remove-only")...)
	s.tool.expect(exitRefused, s.args("cleanup", "ssh://cp3", "--apply")...).says("etcd-rescue replace ssh://cp3")
	starts := strings.Count(s.Hosts[2].Log(), "supervisor: starting")
	s.tool.ok(s.args("undo", "ssh://cp3", "--manage-services", "--apply")...).says("left stopped", "etcd-rescue replace ssh://cp3")
	same(t, "the starts on cp3", strings.Count(s.Hosts[2].Log(), "supervisor: starting"), starts)

	fixtures.Must(t, os.RemoveAll(s.dirs[2]))
	s.tool.ok(s.args("restore", "ssh://cp3", "--from", fixtures.Incident(t, "backups").Path("good.db"),
		"--initial-cluster", "cp3="+s.Hosts[2].PeerURL, "--apply")...)
	if o := s.tool.ok(s.args("undo", "ssh://cp3", "--apply")...).says("would start an empty cluster"); o.has("mv ") {
		t.Errorf("it offers to start etcd on nothing: %s", o)
	}
	s.tool.ok(replace...)
	s.Judge(ledger.Acknowledged())
}

func TestAllOthersAreJudgedWithAHostDown(t *testing.T) {
	t.Parallel()
	s, _ := sshControlPlane(t)
	s.Hosts[2].PowerOff()
	s.Hosts[0].Served()
	r := s.tool.diagnose("source-unreadable", s.args(s.places...)...)
	same(t, "the finding", fmt.Sprint(r.Findings[0].Source, r.Findings[0].Next), "ssh://cp3[]")
	same(t, "whether the others serve", *r.Members[0].Live.Serves && *r.Members[1].Live.Serves, true)
}
