package scenarios

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func rootOf(c *fixtures.Cluster) string { return filepath.Dir(c.Members[0].Dir) }

func TestBackupOfAnotherClusterWithTheSameIDsIsRefused(t *testing.T) {
	t.Parallel()
	ours := fixtures.NewCluster(t, fixtures.V36, 1, 1, "--snapshot-count=50").Start().Write(100)
	stale := ours.Backup()
	ours.CutSegment()
	ours.Write(400).Stop()
	theirs := fixtures.NewCluster(t, fixtures.V36, 1, 2)
	theirs.Members[0].PeerURL = ours.Members[0].PeerURL // equal flags give equal IDs
	foreign := theirs.Start().Write(350).Backup()
	theirs.Stop()

	dir, tool := ours.Members[0].Dir, in(t, rootOf(ours))
	same(t, "the cluster IDs", *tool.diagnose("", theirs.Members[0].Dir).Members[0].ClusterID, *tool.diagnose("", dir).Members[0].ClusterID)
	tool.refuses("export", "m1", theirs.Members[0].Dir, "--to", "out.db", "--accept-data-loss").says("two histories")
	fixtures.Remove(t, fixtures.Segments(t, dir)[0])
	for _, damage := range []func(){func() { fixtures.CopyTo(t, stale, fixtures.DB(dir)) }, func() { fixtures.Remove(t, fixtures.DB(dir)) }} {
		damage()
		tool.refuses("repair", "m1", "--with", foreign, "--apply", "--accept-data-loss").says("histor")
		tool.refuses("restore", "m1", "--from", "m1", "--from", foreign, "--apply", "--accept-data-loss").says("histor")
	}
}

func TestOldBackupOverNewerDataIsRefused(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 3).Start().Write(200)
	backup, then := c.Backup(), c.Ledger.Acknowledged()
	c.Write(50).Kill()
	tool := in(t, rootOf(c))
	tool.refuses("restore", "m1", "--from", backup, "--apply").says(fmt.Sprint("holds revision ", c.Ledger.Revision), "--from m1")
	// A bump gives the same old data a higher revision than the place's.
	tool.ok("restore", "bumped", "--from", backup, "--apply")
	tool.refuses("restore", "m1", "--from", "bumped", "--apply").says("jumped over")
	p := decode[repair.Plan](tool.ok("restore", "m1", "--from", backup, "--apply", "--accept-data-loss", "-o", "json"))
	if int64(p.Data.Revision) < c.Ledger.Revision+1_000_000_000 {
		t.Fatalf("revision %d does not clear the place's %d by a billion", p.Data.Revision, c.Ledger.Revision)
	}
	c.Judge(then)
	if _, err := c.Client().Get(t.Context(), "k", clientv3.WithRev(c.Ledger.Revision)); !errors.Is(err, rpctypes.ErrCompacted) {
		t.Fatalf("a watcher from before must be told to list again, but its revision gives: %v", err)
	}
}

func TestCrashLoopIsSeenBetweenAttempts(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db")
	loop := exec.Command("sh", "-c", "read -r next && etcd --data-dir "+r.Path("m1"))
	waiting, err := loop.StdinPipe()
	fixtures.Must(t, errors.Join(err, loop.Start()))
	in(t, r.Dir).refuses("repair", "m1", "--apply").says(fmt.Sprint("process ", loop.Process.Pid))
	waiting.Close()
	_ = loop.Wait()
	in(t, r.Dir).ok("repair", "m1", "--apply")
}

func TestEtcdThatStartsDuringTheSwapMeetsTheOldFilesWhole(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 7).Start().Write(100)
	c.Stop()
	m := c.Members[0]
	o := in(t, rootOf(c)).pauseAt("1 exchange", func() {
		m.Launch()
		m.AwaitLog("starting an etcd server")
		m.AwaitOpenDB() // the old one, whose lock the tool holds
	}, "restore", "m1", "--apply")
	same(t, "the exit code of "+o.String(), o.exit, exitRefused)
	c.Judge(c.Ledger.Keys)
}

func TestOneMemberOfThreeNeverForgets(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 8, "--snapshot-count=100").Start().Write(350)
	c.Stop()
	sound, tool := c.Members[0].Dir, in(t, rootOf(c))
	frames := fixtures.Frames(t, fixtures.LastSegment(t, sound))
	end := frames[len(frames)-1].End
	for _, damage := range map[string]func(dir string){
		"no log": func(dir string) { fixtures.Remove(t, fixtures.Segments(t, dir)...) },
		"lost tail": func(dir string) {
			fixtures.Overwrite(t, fixtures.LastSegment(t, dir), frames[len(frames)-30].Offset, make([]byte, 64<<10))
		},
		"garbage tail": func(dir string) { fixtures.FlipBit(t, fixtures.LastSegment(t, dir), end-12, 0) },
	} {
		dir := fixtures.Copy(t, sound)
		damage(dir)
		in(t, filepath.Dir(dir)).refuses("repair", dir, "--with", c.Members[1].Dir, "--apply", "--accept-data-loss").
			says("whatever the flags", "etcd-rescue replace "+dir)
	}
	// Damage to entries that it has applied costs it nothing that it has promised.
	fixtures.FlipBit(t, fixtures.LastSegment(t, sound), frames[len(frames)/2].End-16, 0)
	tool.ok("repair", "m1", "--apply")
	c.Judge(c.Ledger.Keys)
}

func TestNewFilesTakeOwnerModeAndLabel(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "wal-bit-flip")
	owner := os.Getuid()
	if owner == 0 {
		owner = 4321
	}
	fixtures.Must(t, filepath.Walk(r.Path("m1"), func(path string, info os.FileInfo, _ error) error {
		return errors.Join(os.Chown(path, owner, -1), os.Chmod(path, info.Mode()&0o700|0o040), unix.Setxattr(path, labelStandIn, []byte("etcd_data_t"), 0))
	}))
	in(t, r.Dir).ok("repair", "m1", "--apply")
	fixtures.Must(t, filepath.Walk(r.Path("m1/member"), func(path string, info os.FileInfo, _ error) error {
		label := make([]byte, 64)
		n, err := unix.Getxattr(path, labelStandIn, label)
		fixtures.Must(t, err)
		same(t, path, fmt.Sprint(info.Sys().(*syscall.Stat_t).Uid, info.Mode()&0o077, string(label[:n])), fmt.Sprint(owner, os.FileMode(0o040), "etcd_data_t"))
		return nil
	}))
}
