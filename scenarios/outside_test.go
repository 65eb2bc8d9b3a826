package scenarios

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// These tests are of causes outside the data, and of what surrounds a run of the tool.

func TestLogNamesTheEtcdThatIsToStart(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "v2-content")
	m := fixtures.On(t, fixtures.V36, []string{fixtures.Copy(t, r.Path("m1"))}).Members[0]
	m.Launch()
	fixtures.Until(t, "the death of etcd", m.Exited)
	tool := in(t, r.Dir)
	for _, args := range [][]string{{"m1", "--log", m.LogFile()}, {tool.bundleTo(t.TempDir(), "m1", "--log", m.LogFile())}} {
		same(t, "the verdict", tool.diagnose("v2-content", args...).Verdict, "m1 will not start.")
	}
	in(t, fixtures.Incident(t, "stale-db").Dir).expect(exitFound, "diagnose", "m1", "--etcd-version", "3.7.1").says("repair m1 --etcd-version 3.7.1 --apply")
}

func TestLogShowsAMemberOfAnotherCluster(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 2, 0, "--heartbeat-interval=10", "--election-timeout=100")
	odd, other := c.Members[0], c.Members[1]
	// Each founds a cluster of its own, and they meet only once both have.
	for _, m := range c.Members {
		m.Flags = []string{"--initial-cluster-token=" + m.Name}
		m.Launch()
		m.AwaitLog("starting a new election")
		m.Stop()
	}
	other.Launch()
	odd.Launch()
	awaitRepeats(t, odd, "cluster ID mismatch")
	c.Kill()
	found := in(t, rootOf(c)).diagnose("cluster-id-mismatch", "m1", "--log", odd.LogFile())
	same(t, "the verdict", found.Verdict, "m1 will not be let into the cluster.")
}

// awaitRepeats waits until a member's log shows a line, and its elections, to be lasting.
func awaitRepeats(t *testing.T, m *fixtures.Member, line string) {
	fixtures.Until(t, line, func() bool {
		return min(strings.Count(m.Log(), line), strings.Count(m.Log(), "starting a new election")) > 3
	})
}

// expiredPeers has two members of kubeadm's, whose peer certificate has expired. The first is on the node at root.
func expiredPeers(t *testing.T) (c *fixtures.Cluster, root string) {
	root = t.TempDir()
	const pki, year = "/etc/kubernetes/pki/etcd", 365 * 24 * time.Hour
	ca := fixtures.NewIssuer(t, root+pki+"/ca", -year, 5*year)
	ca.Issue(root+pki+"/server", -time.Hour, year)
	ca.Issue(root+pki+"/peer", -year, -time.Hour)
	flags := func(dir string) []string {
		return []string{"--peer-cert-file=" + dir + "/peer.crt", "--peer-key-file=" + dir + "/peer.key", "--peer-trusted-ca-file=" + dir + "/ca.crt"}
	}
	fixtures.WriteFile(t, root+"/etc/kubernetes/manifests-stopped/etcd.yaml", fmt.Sprintf(`spec:
  containers:
  - name: etcd
    command: [etcd, --data-dir=/var/lib/etcd, --cert-file=%s/server.crt, %s]
    volumeMounts: [{name: data, mountPath: /var/lib/etcd}]
  volumes: [{name: data, hostPath: {path: /var/lib/etcd}}]
`, pki, strings.Join(flags(pki), ", ")))
	c = fixtures.NewCluster(t, fixtures.V36, 2, 0, append(flags(root+pki), "--heartbeat-interval=10", "--election-timeout=200")...)
	c.Members[0].Dir = root + "/var/lib/etcd"
	for _, m := range c.Members {
		m.PeerURL = strings.Replace(m.PeerURL, "http:", "https:", 1)
	}
	for _, m := range c.Members {
		m.Launch()
	}
	awaitRepeats(t, c.Members[0], "x509: certificate has expired")
	return c, root
}

// renewal is the first link of the way out.
func renewal(t *testing.T, r inspect.Report) string {
	first, _, _ := strings.Cut(finding(t, r, "certificate-expired").Next[0], " &&\n")
	return first
}

func TestExpiredCertificate(t *testing.T) {
	t.Parallel()
	c, root := expiredPeers(t)
	c.Kill()
	m, tool := c.Members[0], in(t, root).with(distro.RootVariable+"="+root)
	renew := "kubeadm certs renew etcd-peer --cert-dir " + root + "/etc/kubernetes/pki"
	for _, args := range [][]string{nil, {"--log", m.LogFile()}, {tool.bundleTo(t.TempDir(), "--log", m.LogFile())}} {
		same(t, "the first command", renewal(t, tool.diagnose("certificate-expired", args...)), renew)
	}
	// Away from its node, only the log tells.
	in(t, root).diagnose("tls-rejected", m.Dir, "--log", m.LogFile())
}

func TestBundleHasThePlanThatRepairPrints(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"stale-db", "wal-torn-tail", "db-root-lost-no-wal", "wal-tail-lost"} {
		tool := in(t, fixtures.Incident(t, name).Dir)
		files := bundleFiles(t, tool.bundleTo(t.TempDir(), "m1"))
		var plans []report.RepairPlan
		fixtures.Must(t, json.Unmarshal([]byte(files["plans.json"]), &plans))
		printed := decode[repair.Plan](tool.ok("repair", "m1", "-o", "json"))
		same(t, name+": the steps", strings.Join(plans[0].Steps, "\n"), strings.Join(printed.Steps, "\n"))
		same(t, name+": the claim", plans[0].Claim, printed.Data.Claim)
		same(t, name+": the losses", len(plans[0].Losses), len(printed.Losses))
		same(t, name+": the page has it", strings.Contains(files["report.html"], "What repair would do"), true)
	}
	files := bundleFiles(t, in(t, fixtures.Incident(t, "healthy-3.5.37").Dir).bundleTo(t.TempDir(), "m1"))
	same(t, "the plans of a sound member", files["plans.json"], "")
}

func TestTablesAndGlobalFlagsAreEtcdutls(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "backups")
	tool := in(t, r.Dir)
	for _, command := range []string{"snapshot status", "hashkv"} {
		args := append(strings.Fields(command), fixtures.Copy(t, r.Path("good.db")), "-w", "table", "--timeout", "5s")
		same(t, command, tool.ok(args...).stdout, etcdutl(t, args...).stdout)
	}
	const restore = "snapshot restore --bump-revision 0x100 --mark-compacted --data-dir"
	tool.ok(strings.Fields("--endpoints=https://127.0.0.1:1 --cacert ca.crt " + restore + " ours good.db --cert c --key k --debug")...)
	etcdutl(t, append(strings.Fields(restore), r.Path("theirs"), r.Path("good.db"))...)
	revision := func(dir string) string { return strings.Split(tool.ok("hashkv", dir).stdout, ",")[1] }
	same(t, "the revision", revision("ours"), revision("theirs"))
}

func TestHangupInterruptsUnlessItIsIgnored(t *testing.T) {
	t.Parallel()
	for script, exit := range map[string]int{`trap "" HUP; exec "$@"`: exitOK, `exec env --default-signal=HUP "$@"`: exitInterrupted} {
		r, resume := fixtures.Incident(t, "stale-db"), filepath.Join(t.TempDir(), "resume")
		cmd := exec.Command("sh", "-c", script, "sh", program(t), "repair", "m1", "--apply")
		cmd.Dir, cmd.Env = r.Dir, append(os.Environ(), distro.RootVariable+"="+programDir, faultVariable+"=pause 1 mkdir", resumeVariable+"="+resume)
		fixtures.Must(t, cmd.Start())
		fixtures.Eventually(t, "the pause", func() error { _, err := os.Stat(resume + ".paused"); return err })
		fixtures.Must(t, cmd.Process.Signal(syscall.SIGHUP))
		fixtures.WriteFile(t, resume, "")
		_ = cmd.Wait() // the code is checked
		same(t, "the exit code under "+script, cmd.ProcessState.ExitCode(), exit)
	}
}
