package scenarios

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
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

func TestBackupsOfTwoClustersAreNotRanked(t *testing.T) {
	t.Parallel()
	r, other := fixtures.Incident(t, "backups"), fixtures.Incident(t, "accidental-delete")
	in(t, r.Dir).refuses("export", "good.db", other.Path("backup.db"), "--to", "out.db", "--accept-data-loss").says("--trust")
	in(t, r.Dir).ok("export", "good.db", other.Path("backup.db"), "--to", "out.db", "--trust", other.Path("backup.db")).says("at revision 408")
}

func TestMemberWithOnlyItsRaftSnapshotsLeft(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db-purged-wal")
	fixtures.Remove(t, fixtures.DB(r.Path("m1")), r.Path("m1/member/wal"))
	tool := in(t, r.Dir)
	tool.diagnose("db-missing-or-blank", "m1")
	tool.expect(exitFailed, "repair", "m1").says("nothing to rebuild from")
	tool.refuses("repair", "m1", "--with", "backup.db", "--apply").says("raft snapshot at index 2107")
}

func TestGarbageTailWithoutADBCannotBeShownHarmless(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "wal-bad-length")
	fixtures.Remove(t, fixtures.DB(r.Path("m1")))
	in(t, r.Dir).refuses("repair", "m1", "--apply").says("consistent index lost", "--accept-data-loss")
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

func TestBackupOverTheSameOrOlderDataIsNoLoss(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 4).Start().Write(200)
	c.Stop()
	older := fixtures.Copy(t, c.Members[0].Dir)
	backup := c.Start().Write(50).Backup()
	c.Stop()
	for _, dir := range []string{older, c.Members[0].Dir} {
		in(t, rootOf(c)).ok("restore", dir, "--from", backup, "--apply").says("Data lost: none")
	}
	c.Judge(c.Ledger.Keys)
}

func TestBackupOverNewerRolesIsRefused(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 1, 66).Start()
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/key", "a value", 0))
	before := c.Backup()
	_, err := c.Client().RoleAdd(t.Context(), "reader")
	fixtures.Must(t, err)
	after := c.Backup()
	c.Stop()
	in(t, rootOf(c)).refuses("restore", "m1", "--from", before, "--apply").says("other users or roles", "--accept-data-loss")
	in(t, rootOf(c)).ok("restore", "m1", "--from", after, "--apply")
}

func TestOneMemberOfThreeRestoredAloneIsRefused(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "probe-crashloop")
	tool := in(t, r.Dir)
	alone := []string{"restore", "m1", "--from", "m1", "--from", "m2", "--apply", "--accept-data-loss"}
	tool.refuses(alone...).says("--old-members-stopped")
	tool.refuses(append(alone, "--old-members-stopped")...).says("separate runs must agree")
	tool.refuses(append(alone, "--initial-cluster", "m1=http://127.0.0.1:12380")...).says("m3 and m2 of the old cluster")
	tool.refuses("restore", "m1", "m2", "m3", "--apply", "--initial-cluster-token", "etcd-cluster").says("73841b4a9097c907")
}

func TestUndoAfterEtcdHasRun(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V36, 3, 5).Start().Write(100)
	c.Stop()
	tool, members := in(t, rootOf(c)), []string{}
	for _, dir := range c.Dirs() {
		members = append(members, filepath.Join(dir, "member"))
	}
	before := fixtures.Tree(t, members...)
	tool.ok("restore", "m1", "m2", "m3", "--apply")
	c.Judge(c.Ledger.Keys)
	tool.expect(exitRefused, "undo", "m1", "m2", "m3", "--apply", "--accept-data-loss").says("has not been stopped")
	c.Kill()
	ran := fixtures.Tree(t, filepath.Join(members[0], "snap"))
	tool.refuses("undo", "m1", "m2", "m3", "--apply").says("etcd has run", "--accept-data-loss")
	tool.refuses("undo", "m1", "m2", "--apply", "--accept-data-loss").says("rewind it without m3")
	tool.ok("undo", "m1", "m2", "m3", "--apply", "--accept-data-loss")
	same(t, "the members after undo", fixtures.Tree(t, members...), before)
	same(t, "what undo displaced", fixtures.Tree(t, filepath.Join(c.Members[0].Dir, "etcd-rescue", "0001", "new", "snap")), ran)
	tool.ok("undo", "m1", "m2", "m3", "--apply").says("nothing to undo")
	tool.ok("cleanup", "m1", "m2", "m3", "--apply")
	names, _ := os.ReadDir(c.Members[0].Dir)
	same(t, "entries in the data dir after cleanup", len(names), 1)
	c.Judge(c.Ledger.Keys)
}

func TestRepeatedUndoDoesNotReachAnEarlierJob(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db")
	tool, member := in(t, r.Dir), r.Path("m1/member")
	broken := fixtures.Tree(t, member)
	tool.ok("repair", "m1", "--apply")
	repaired := fixtures.Tree(t, member)
	tool.ok("restore", "m1", "--apply")
	tool.ok("undo", "m1", "--apply")
	hint := strings.Fields(tool.ok("undo", "m1", "--apply").says("nothing to undo").stdout)
	same(t, "the member", fixtures.Tree(t, member), repaired)
	tool.ok("undo", "m1", "--apply", "--job", strings.TrimSuffix(hint[len(hint)-1], "."))
	same(t, "the member", fixtures.Tree(t, member), broken)
}

func TestRunningMemberIsNeverChanged(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 6).Start().Write(20)
	tool := in(t, rootOf(c))
	tool.diagnose("db-locked", "m1")
	for _, args := range [][]string{{"repair", "m1", "--apply"}, {"restore", "m1", "--apply"}, {"export", "m1", "--to", "out.db"}} {
		tool.expect(exitRefused, append(args, "--accept-data-loss")...).says("holds the lock")
	}
	c.Judge(c.Ledger.Keys)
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

func TestEtcdCannotStartOnAFencedMember(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "healthy-3.6.18")
	tool := in(t, r.Dir)
	tool.with(faultVariable+"=kill 2 exchange").run("restore", "m1", "--apply").says(faultMark)
	for _, version := range fixtures.Current {
		same(t, "etcd "+version+" starts", fixtures.Try(t, version, r.Path("m1")).Starts, false)
	}
	tool.diagnose("unfinished-job", "m1")
	tool.refuses("cleanup", "m1", "--apply")
	tool.refuses("restore", "m1", "--apply", "--bump-revision", "5").says("stopped half-way")
	tool.ok("restore", "m1", "--apply").says("Finished")
	fixtures.Judge(t, r.Judging(), r.Path("m1"), r.Acknowledged)
}

func TestSavedPlan(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"repair", "restore"} {
		r := fixtures.Incident(t, "stale-db-purged-wal")
		tool, elsewhere := in(t, r.Dir), in(t, t.TempDir())
		sources := map[string][]string{"repair": {"--with", "backup.db"}, "restore": {"--from", "m1", "--from", "backup.db"}}[command]
		tool.ok(append([]string{command, "m1", "--save-plan", "plan.json"}, sources...)...).says("Data lost: none", "etcd-rescue apply plan.json")
		for _, input := range []string{fixtures.LastSegment(t, r.Path("m1")), r.Path("backup.db")} {
			fixtures.FlipBit(t, input, 20000, 0)
			tool.refuses("apply", "plan.json").says("has changed since the plan was made")
			fixtures.FlipBit(t, input, 20000, 0)
		}
		elsewhere.ok("apply", r.Path("plan.json"))
		elsewhere.ok("apply", r.Path("plan.json")).says("already been done")
		fixtures.Judge(t, r.Judging(), r.Path("m1"), r.Acknowledged)
	}
}

func TestOneMemberOfThreeNeverForgets(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 3, 8, "--snapshot-count=100").Start().Write(350)
	c.Stop()
	sound, tool := c.Members[0].Dir, in(t, rootOf(c))
	frames := fixtures.Frames(t, fixtures.LastSegment(t, sound))
	end := frames[len(frames)-1].End
	for name, damage := range map[string]func(dir string){
		"no log": func(dir string) { fixtures.Remove(t, fixtures.Segments(t, dir)...) },
		"lost tail": func(dir string) {
			fixtures.Overwrite(t, fixtures.LastSegment(t, dir), frames[len(frames)-30].Offset, make([]byte, 64<<10))
		},
		"garbage tail": func(dir string) { fixtures.FlipBit(t, fixtures.LastSegment(t, dir), end-12, 0) },
	} {
		dir := fixtures.Copy(t, sound)
		damage(dir)
		id := *tool.diagnose("", sound).Members[0].MemberID
		if name == "no log" {
			id = "MEMBER_ID"
		}
		in(t, filepath.Dir(dir)).refuses("repair", dir, "--with", c.Members[1].Dir, "--apply", "--accept-data-loss").says("whatever the flags", "member remove "+id)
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

func TestReadingChangesNothing(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db-purged-wal")
	scratch := t.TempDir()
	before := fixtures.TreeWithTimes(t, r.Dir)
	for _, args := range []string{
		"inspect m1", "inspect wal m1", "inspect snap m1", "inspect db m1", "inspect keys m1", "inspect space m1", "get m1 /app --prefix", "hashkv m1",
		"snapshot status backup.db", "repair m1 --with backup.db", "restore m1", "undo m1", "cleanup m1", "export m1 backup.db --to " + filepath.Join(t.TempDir(), "out.db"),
	} {
		in(t, r.Dir).ok(slices.Concat(strings.Fields(args), []string{"--scratch-dir", scratch})...)
		same(t, "the files after "+args, fixtures.TreeWithTimes(t, r.Dir), before)
	}
	left, _ := os.ReadDir(scratch)
	same(t, "files left in scratch space", len(left), 0)
}
