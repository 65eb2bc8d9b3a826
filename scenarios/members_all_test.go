//go:build all

package scenarios

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// restoredByOldEtcdctl is a stopped cluster of three on 3.4, whose dbs list each member twice.
func restoredByOldEtcdctl(t *testing.T, seed uint64) (c *fixtures.Cluster, laterBackup string) {
	t.Helper()
	c = fixtures.NewCluster(t, fixtures.V34, 3, seed, "--snapshot-count=20").Start().Write(30)
	backup := c.Backup()
	c.Stop()
	etcdctl := filepath.Join(filepath.Dir(fixtures.Etcd(t, fixtures.V34)), "etcdctl")
	for _, m := range c.Members {
		fixtures.Remove(t, m.Dir)
		cmd := exec.Command(etcdctl, "snapshot", "restore", backup, "--name="+m.Name, "--data-dir="+m.Dir,
			"--initial-cluster="+c.InitialCluster(), "--initial-advertise-peer-urls="+m.PeerURL, "--initial-cluster-token=second")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	laterBackup = c.Start().Write(30).Backup()
	c.Stop()
	return c, laterBackup
}

// awaitClusterVersion waits until every member has taken up the version that all of them now run.
func awaitClusterVersion(t *testing.T, c *fixtures.Cluster) {
	t.Helper()
	want := fmt.Sprintf(`"etcdcluster":"%s.0"`, c.Version[:3])
	for _, m := range c.Members {
		fixtures.Retry(t, "the upgrade of "+m.Name, func(ctx context.Context) error {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.ClientURL+"/version", nil)
			fixtures.Must(t, err)
			reply, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if body, _ := io.ReadAll(reply.Body); !strings.Contains(string(body), want) {
				return fmt.Errorf("it answers %s", body)
			}
			return nil
		})
	}
}

func TestAllZombiesOfAnOldRestore(t *testing.T) {
	t.Parallel()
	c, backup := restoredByOldEtcdctl(t, 136)
	tool := in(t, rootOf(c))
	tool.allAgree("zombie-members", "m1", "m2", "m3")
	tool.ok("restore", "m1=new1", "m2=new2", "m3=new3", "--from", backup).says("cluster of 3 members")

	// 3.5.16 carries the zombies along, and 3.6 lists them.
	for _, c.Version = range []string{fixtures.V3516, fixtures.V36} {
		awaitClusterVersion(t, c.Start())
		c.Write(30)
		c.Stop()
	}
	same(t, "the members on 3.6", voterNames(t, c.Start()), "m1 m1 m2 m2 m3 m3")
	c.Stop()
	zombies := finding(t, tool.diagnose("zombie-members", "m1", "m2", "m3"), "zombie-members")
	same(t, "the zombies", len(zombies.Evidence), 3)
	tool.follow(zombies)
	c.Judge(c.Ledger.Keys)
	same(t, "the members", voterNames(t, c), "m1 m2 m3")
}

func TestAllOldClusterThatGrewAndWasForced(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V34, 1, 137, "--strict-reconfig-check=false").Start().Write(10)
	c.Promote(c.Join("m2", true))
	c.Join("m3", true)
	c.Write(10).Stop()
	tool := in(t, rootOf(c))
	tool.compare(exitOK, "", "m1", "m2", "m3")
	tool.ok("restore", "m1", "m2").says("cluster of 2 members", "m3 is left out of the new cluster: it was a learner")

	c.Members = c.Members[:1]
	c.Members[0].Flags = []string{"--force-new-cluster"}
	c.Start().Write(10).Stop()
	c.Members[0].Flags = nil
	tool.ok("export", "m1", "--to", filepath.Join(t.TempDir(), "x.db"))
	tool.ok("restore", "m1").says("cluster of 1 member")
	tool.ok("restore", "m1", "--apply")
	c.Judge(c.Ledger.Keys)
	same(t, "the members", voterNames(t, c), "m1")
}
