package advice_test

import (
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// host is a node's files under a folder. The printed commands run on them in a real shell, with stand-ins for the
// distribution's programs.
type host struct {
	*testing.T
	root, dataDir string
}

// standIn logs its call, fails if that starts with $FAIL, and prints what the real program would. Nothing runs through ssh.
const standIn = `#!/bin/sh
call="${0##*/} $*"
echo "$call" >> calls
case $call in
"$FAIL"*) exit 1 ;;
*cat*token | *"token create"*) echo the-token ;;
"etcd-rescue export"*) echo the-export > rescued.db ;;
"systemctl show"*) cat etc/systemd/system/k0scontroller.service ;;
esac
`

func newHost(t *testing.T, dataDir string, files map[string]string) host {
	h := host{t, t.TempDir(), dataDir}
	for name, content := range files {
		fixtures.WriteFile(t, h.root+name, content)
	}
	for name := range strings.FieldsSeq("ssh systemctl rke2-killall.sh crictl oc talosctl etcdctl etcd-rescue aws etcd-manager-ctl cluster-restore.sh") {
		fixtures.WriteFile(t, h.root+"/bin/"+name, standIn)
		fixtures.Must(t, os.Chmod(h.root+"/bin/"+name, 0o700))
	}
	t.Setenv(distro.RootVariable, h.root)
	return h
}

func (h host) withData() host {
	fixtures.WriteFile(h, h.root+h.dataDir+"/member/snap/db", "old")
	return h
}

func (h host) node() *distro.Node { return distro.Discover("").At(h.root + h.dataDir) }

func (h host) has(name string) bool {
	_, err := os.Stat(h.root + name)
	return err == nil
}

func (h host) hasData() bool { return h.has(h.dataDir + "/member") }

func (h host) read(name string) string {
	content, err := os.ReadFile(h.root + name)
	fixtures.Must(h, err)
	return strings.ReplaceAll(string(content), h.root, "")
}

// three is a cluster whose first member is this host's.
func three() etcd.Membership {
	c := cluster("cp%s")
	c.Members[0].Name = "cp1-0badc0de"
	return c
}

func (h host) source() *facts.Source {
	return member(three(), func(m *facts.Source) {
		m.Name, m.Dir, m.Node, m.Version = h.root+h.dataDir, h.root+h.dataDir, h.node(), etcd.Latest(5)
		if !h.hasData() {
			m.WAL = nil
		}
	})
}

func (h host) replacement() advice.DistroReplacement {
	return advice.DistroReplacement{Member: h.source(), Self: three().Members[0], Peers: three().Members[1:]}
}

// run pastes commands as one chain, and reports whether it got to its end. The call that starts with fail fails.
func (h host) run(commands []shell.Command, fail string) bool {
	line := strings.ReplaceAll(shell.Chain(commands...).String(), "/usr/local/bin/", "")
	cmd := exec.Command("sh", "-c", line)
	cmd.Dir, cmd.Env = h.root, []string{"PATH=" + h.root + "/bin:/usr/bin:/bin", "FAIL=" + fail}
	out, err := cmd.CombinedOutput()
	h.Logf("%s\n%s", line, out)
	return err == nil
}

// follow runs a way out, which must make these calls in this order.
func (h host) follow(way advice.WayOut, calls ...string) {
	h.Helper()
	if !h.run(way.Spell().Commands, "nothing") {
		h.Fatal("the commands failed")
	}
	rest := ""
	if h.has("/calls") {
		rest = h.read("/calls")
	}
	for _, call := range calls {
		var found bool
		if _, rest, found = strings.Cut(rest, call); !found {
			h.Fatalf("%q is missing or out of order in:\n%s", call, h.read("/calls"))
		}
	}
}

const (
	k3sDir    = "/var/lib/rancher/k3s/server/db/etcd"
	k3sUnit   = "/etc/systemd/system/k3s.service"
	k0sUnit   = "/etc/systemd/system/k0scontroller.service"
	manifests = "/etc/kubernetes/manifests/"
)

func firstK3s(t *testing.T) host {
	return newHost(t, k3sDir, map[string]string{
		k3sUnit: "[Service]\nExecStart=/usr/local/bin/k3s server --cluster-init\n", filepath.Dir(k3sDir) + "/snapshots/s": "",
	})
}

func firstK0s(t *testing.T) host {
	return newHost(t, "/var/lib/k0s/etcd", map[string]string{
		k0sUnit: "[Service]\nExecStart=/usr/local/bin/k0s controller\n", "/var/lib/k0s/pki/ca.key": "",
	})
}

func openShift(t *testing.T) host {
	pod, err := os.ReadFile("../node/distro/testdata/openshift-etcd-pod.yaml")
	fixtures.Must(t, err)
	return newHost(t, "/var/lib/etcd", map[string]string{
		manifests + "etcd-pod.yaml": string(pod), "/var/lib/etcd/etcd-rescue/1/job.json": "", "/var/lib/etcd/revision.json": "",
		"/home/core/assets/backup/snapshot_2026.db": "stale", "/home/core/assets/backup/static_kuberesources_9.tar.gz": "older",
		"/home/core/assets/backup/static_kuberesources_10.tar.gz": "newer",
	}).withData()
}

func kOps(t *testing.T) host {
	return newHost(t, "/mnt/master-1/data/token", map[string]string{
		"/mnt/master-1/state": "https://cp1:2381",
		manifests + "etcd-events.manifest": `{kind: Pod, spec: {containers: [{name: etcd-manager, command: ` +
			`[/etcd-manager, "--backup-store=s3://b/backups/etcd/events", "--peer-urls=https://__name__:2381"]}]}}`,
	}).withData()
}

func TestK3sJoinsAgain(t *testing.T) {
	h := firstK3s(t).withData()
	h.follow(h.replacement(), "ssh cp2 k3s kubectl get node/cp1", "systemctl stop k3s",
		"annotate --overwrite node/cp1 etcd.k3s.cattle.io/remove=true", "removed-node-name}=cp1-0badc0de", "systemctl start k3s")
	search := distro.Discover("")
	if s := h.node().Server; s.JoinURL != "https://cp2:6443" || !s.HasToken || h.read("/etc/rancher/k3s/join-token") != "the-token\n" {
		t.Errorf("it would start with %+v", s)
	}
	if h.hasData() || !h.has(k3sDir+"-old-1/member/snap/db") || !h.has(filepath.Dir(k3sDir)+"/snapshots/s") || search.Problems != nil {
		t.Errorf("the data is not set aside, the snapshots are gone, or there are problems: %q", search.Problems)
	}
}

func TestRKE2GrowsOntoAWipedServer(t *testing.T) {
	h := newHost(t, "/var/lib/rancher/rke2/server/db/etcd", map[string]string{
		"/etc/systemd/system/rke2-server.service": "[Service]\nExecStart=/usr/local/bin/rke2 server\n",
		"/etc/rancher/rke2/config.yaml":           "token: t\nserver: https://gone:9345\n",
	})
	peer := member(three(), func(m *facts.Source) { m.Name, m.WAL.Member = "ssh://me@far/data", 3 })
	h.follow(advice.DistroReplacement{Member: h.source(), Peers: three().Members[1:], Peer: peer},
		"ssh me@far /var/lib/rancher/rke2/bin/kubectl", "systemctl start rke2-server")
	if got := h.node().Server.JoinURL; got != "https://cp3:9345" || strings.Contains(h.read("/calls"), "annotate") {
		t.Errorf("it would join %s, after:\n%s", got, h.read("/calls"))
	}
}

func TestK0sJoinsAgain(t *testing.T) {
	h := firstK0s(t).withData()
	h.follow(h.replacement(), "ssh cp2 k0s token create --role=controller", "daemon-reload", "systemctl stop k0scontroller",
		"ssh cp2 k0s etcd leave --peer-address=cp1", "systemctl start k0scontroller")
	if file := strings.TrimPrefix(h.node().Server.TokenFile, h.root); h.read(file) != "the-token\n" || h.hasData() || h.has("/var/lib/k0s/pki/ca.key") {
		t.Error("it would not join")
	}
}

// A reboot may come after any of the commands.
func TestDataNeverGoesBeforeTheSettingsJoin(t *testing.T) {
	for _, first := range []func(*testing.T) host{firstK3s, firstK0s} {
		h := first(t).withData()
		for _, command := range h.replacement().Spell().Commands {
			if !h.run([]shell.Command{command}, "nothing") {
				t.Fatal("the command failed")
			}
			if s := h.node().Server; !h.hasData() && s.TokenFile == "" && (s.JoinURL == "" || !s.HasToken) {
				t.Fatalf("after %s, it would found a cluster", command)
			}
		}
	}
}

func TestAReplacementThatCannotGoOnKeepsTheData(t *testing.T) {
	k3s, k0s := func(t *testing.T) host { return firstK3s(t).withData() }, func(t *testing.T) host { return firstK0s(t).withData() }
	for fail, lay := range map[string]func(*testing.T) host{
		"ssh cp2 k3s kubectl get": k3s, "ssh cp2 cat": k3s, "ssh cp2 k3s kubectl wait": k3s, "systemctl stop": k3s,
		"ssh cp2 k0s token": k0s, "systemctl show": k0s, "ssh cp2 k0s etcd leave": k0s, "oc": openShift, "etcdctl": kOps,
	} {
		if h := lay(t); h.run(h.replacement().Spell().Commands, fail) || !h.hasData() {
			t.Errorf("it went on after %s had failed", fail)
		}
	}
}

func TestOperatorsAddAnEmptiedMemberAgain(t *testing.T) {
	h := openShift(t)
	h.follow(h.replacement(), "crictl ps", "exec etcd-m2 -c etcdctl -- etcdctl member remove 1", "oc adm wait-for-stable-cluster")
	if left, _ := os.ReadDir(h.root + h.dataDir); len(left) > 0 || !h.has(manifests+"etcd-pod.yaml") {
		t.Errorf("OpenShift's pod is not back, or its data dir holds %v", left)
	}

	h = kOps(t)
	h.follow(h.replacement(), "--endpoints=https://cp2:2379", "member remove 1")
	if h.has("/mnt/master-1/state") || h.has("/mnt/master-1/data") || !h.has(manifests+"etcd-events.manifest") {
		t.Error("etcd-manager is not back on an empty volume")
	}

	h = newHost(t, "/var/lib/etcd", map[string]string{"/etc/os-release": "ID=talos\n"}).withData()
	h.follow(h.replacement(), "etcd remove-member 1 --nodes cp2", "--system-labels-to-wipe=EPHEMERAL --nodes cp1")
}

func (h host) newCluster() advice.NewCluster {
	return advice.NewCluster{Sources: []*facts.Source{h.source()}, Cluster: three()}
}

func TestOpenShiftRestoresTheExport(t *testing.T) {
	const folder = "/home/core/assets/rescued"
	h := openShift(t)
	h.follow(h.newCluster(), "etcd-rescue export", "ssh cp2", "ssh cp3", "cluster-restore.sh "+folder+"\n", "ssh cp2 mv", "oc adm")
	names := func(dir string) []string {
		found, err := filepath.Glob(h.root + dir + "/*")
		fixtures.Must(t, err)
		for i, name := range found {
			found[i] = filepath.Base(name)
		}
		return found
	}
	if got := names(folder); !slices.Equal(got, []string{"snapshot_rescued.db", "static_kuberesources.tar.gz"}) ||
		h.read(folder+"/"+got[0]) != "the-export\n" || h.read(folder+"/"+got[1]) != "newer" {
		t.Errorf("the script is given %q", got)
	}
	if got := names(h.dataDir); !slices.Equal(got, []string{"revision.json"}) || len(names("/home/core/assets/backup")) != 3 {
		t.Errorf("the backups' folder has changed, or the data dir holds %q", got)
	}
}

func TestKOpsRestoresTheExport(t *testing.T) {
	h := kOps(t)
	h.follow(h.newCluster(), "aws s3 cp --recursive rescued.backup s3://b/backups/etcd/events/rescued\n",
		"etcd-manager-ctl --backup-store=s3://b/backups/etcd/events restore-backup rescued\n", "ssh cp2", "ssh cp3", "crictl ps")
	packed, err := gzip.NewReader(strings.NewReader(h.read("/rescued.backup/etcd.backup.gz")))
	fixtures.Must(t, err)
	data, err := io.ReadAll(packed)
	if meta := h.read("/rescued.backup/_etcd_backup.meta"); err != nil || string(data) != "the-export\n" || meta != `{"etcdVersion": "3.5.0"}`+"\n" {
		t.Errorf("the backup is %q, with %s: %v", data, meta, err)
	}
}

func TestTalosIsNotWipedFromTheNodeThatHoldsTheExport(t *testing.T) {
	h := newHost(t, "/var/lib/etcd", map[string]string{"/etc/os-release": "ID=talos\n"}).withData()
	if h.run(h.newCluster().Spell().Commands, "nothing") || !h.has("/rescued.db") || strings.Contains(h.read("/calls"), "talosctl") {
		t.Fatal(h.read("/calls"))
	}
}

func TestUnshadow(t *testing.T) {
	const unit, service = "/etc/systemd/system/etcd.service", "[Service]\nEnvironment=ETCD_NAME=a ETCD_DATA_DIR=/d\nExecStart=/usr/bin/etcd "
	const pod = `{kind: Pod, spec: {volumes: [{name: v, hostPath: {path: /d}}], containers: [{name: etcd, volumeMounts: [{name: v, mountPath: /d}], ` +
		`env: [{name: ETCD_NAME, value: b}], command: [etcd, --data-dir=/d, "--name=$(ETCD_NAME)"]}]}}`
	shadowed := func(h host) []distro.Variable {
		return slices.DeleteFunc(h.node().Variables, func(v distro.Variable) bool { return !v.Shadowed })
	}
	for file, content := range map[string]string{unit: service + "--name=b --data-dir=/d\n", manifests + "etcd.yaml": pod} {
		h := newHost(t, "/d", map[string]string{file: content})
		h.follow(advice.Unshadow(h.source(), shadowed(h)))
		if len(shadowed(h)) > 0 || h.node().Name != "b" {
			t.Errorf("%s now gives %+v", file, h.node())
		}
	}
	// Without the variable, either of these would start etcd on an empty folder.
	for dataDir, flag := range map[string]string{"/d": "--data-dir=${ETCD_DATA_DIR}", "/other": "--data-dir=/other"} {
		h := newHost(t, dataDir, map[string]string{unit: service + flag + "\n"})
		if way := advice.Unshadow(h.source(), shadowed(h)); way.Commands != nil || way.Text == "" {
			t.Errorf("%s: %+v", flag, way)
		}
	}
}
