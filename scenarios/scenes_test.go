package scenarios

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// copyOfCluster lays out a stopped cluster again on copies of its dirs. Copies share their peer URLs, so only one can
// run at a time. The copy has no Ledger.
func copyOfCluster(t *testing.T, c *fixtures.Cluster) *fixtures.Cluster {
	t.Helper()
	root := t.TempDir()
	copied := fixtures.On(t, c.Version, nil, c.Flags...)
	for _, m := range c.Members {
		fixtures.CopyTo(t, m.Dir, copied.Add(m.Name, filepath.Join(root, m.Name), m.PeerURL).Dir)
	}
	return copied
}

// purgeLogs removes each stopped member's first WAL segment, as etcd does once a raft snapshot lies past it.
func purgeLogs(t *testing.T, members ...*fixtures.Member) {
	t.Helper()
	for _, m := range members {
		segments := fixtures.Segments(t, m.Dir)
		same(t, "the WAL segments of "+m.Name, len(segments), 2)
		fixtures.Remove(t, segments[0])
	}
}

func peersOf(c *fixtures.Cluster, m *fixtures.Member) []*fixtures.Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(other *fixtures.Member) bool { return other == m })
}

// startOnly starts some members, and waits until they serve.
func startOnly(t *testing.T, members ...*fixtures.Member) {
	t.Helper()
	for _, m := range members {
		m.Launch()
	}
	awaitQuorum(t, members...)
}

func awaitQuorum(t *testing.T, members ...*fixtures.Member) {
	t.Helper()
	for _, m := range members {
		if !m.Await(time.Minute) {
			t.Fatalf("%s does not serve:\n%s", m.Name, m.Log())
		}
	}
}

// putKeys writes n keys under a prefix, one revision each, and returns the last revision. It keeps no Ledger, and bears
// with an election.
func putKeys(t *testing.T, m *fixtures.Member, prefix string, n int) (revision int64) {
	t.Helper()
	for i := range n {
		fixtures.Retry(t, "writing under "+prefix, func(ctx context.Context) error {
			reply, err := m.Client().Put(ctx, fmt.Sprint(prefix, i), "acknowledged")
			if err == nil {
				revision = reply.Header.Revision
			}
			return err
		})
	}
	return revision
}

// moveOn writes and compacts, so that the member's db cannot be wound back to where a stopped peer's log ends.
func moveOn(t *testing.T, m *fixtures.Member) {
	t.Helper()
	_, err := m.Client().Compact(t.Context(), putKeys(t, m, "/later/", 10)-2)
	fixtures.Must(t, err)
}

// strandLeader kills the followers, has the leader log n puts that it can never commit, and kills it too. It returns
// that member and the last revision that was committed.
func strandLeader(t *testing.T, c *fixtures.Cluster, n int) (leader *fixtures.Member, revision int64) {
	t.Helper()
	// A leader without followers soon steps down, and on a busy machine may do so before it has logged every put.
	for attempt := range 10 {
		leader = c.Leader()
		revision = putKeys(t, leader, "/last-committed/", 1)
		for _, m := range peersOf(c, leader) {
			m.Kill()
		}
		prefix, client := fmt.Sprintf("/uncommitted/%d/", attempt), leader.Client()
		ctx, cancel := context.WithCancel(t.Context())
		var puts sync.WaitGroup
		for i := range n {
			puts.Go(func() { _, _ = client.Put(ctx, fmt.Sprint(prefix, i), "never acknowledged") })
		}
		logged := 0
		fixtures.Retry(t, "logging without a quorum", func(context.Context) error {
			data, _ := fixtures.ReadData(t, fixtures.LastSegment(t, leader.Dir))
			logged = bytes.Count(data, []byte(prefix))
			if status := leader.Status(); logged < n && status.Leader == status.Header.MemberId {
				return fmt.Errorf("the leader has logged %d of %d puts", logged, n)
			}
			return nil
		})
		cancel()
		puts.Wait()
		leader.Kill()
		if logged >= n {
			return leader, revision
		}
		c.Start()
	}
	t.Fatal("the leader always stepped down too soon")
	return nil, 0
}

// judgeSnapshot restores a snapshot with etcdutl, and holds real etcd on the result to want.
func judgeSnapshot(t *testing.T, version, path string, want workload.Keys) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "restored")
	etcdutl(t, "snapshot", "restore", path, "--data-dir", dir)
	fixtures.Judge(t, version, dir, want)
}

// exportIs requires an export to succeed, and etcd to serve exactly want from it.
func exportIs(t *testing.T, root, version string, want workload.Keys, args ...string) {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out.db")
	in(t, root).ok(slices.Concat([]string{"export", "--to", out}, args)...)
	judgeSnapshot(t, version, out, want)
}

// exportIsOrRefuses is exportIs for sources that may be refused, as long as nothing is written.
func exportIsOrRefuses(t *testing.T, root, version string, want workload.Keys, args ...string) {
	t.Helper()
	out := filepath.Join(t.TempDir(), "out.db")
	o := in(t, root).run(slices.Concat([]string{"export", "--to", out}, args)...)
	if o.exit == exitOK {
		judgeSnapshot(t, version, out, want)
	} else if _, err := os.Stat(out); o.exit != exitRefused || !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("want a snapshot, or a refusal and no file, from %s", o)
	}
}

func runShell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// discoveredNode has a damaged member in /var/lib/etcd, and these files.
func discoveredNode(t *testing.T, incident string, files map[string]string) (tool, *fixtures.Recorded) {
	r, root := fixtures.Incident(t, incident), t.TempDir()
	fixtures.CopyTo(t, r.Path("m1"), root+"/var/lib/etcd")
	for path, content := range files {
		fixtures.WriteFile(t, root+path, content)
	}
	return in(t, root).with(distro.RootVariable + "=" + root), r
}
