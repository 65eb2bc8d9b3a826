package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// volumes is a cluster that runs through the stand-in for Bitnami's script, with the tool in the folder of its volumes.
type volumes struct {
	*fixtures.Bitnami
	t    *testing.T
	tool tool
}

var allVolumes = []string{"vol0", "vol1", "vol2"}

func onVolumes(t *testing.T, generation fixtures.Generation, size int) volumes {
	version := map[fixtures.Generation]string{fixtures.OldGeneration: fixtures.V3516, fixtures.NewGeneration: fixtures.V36}[generation]
	b := fixtures.NewBitnami(t, generation, version, size, 18).Found()
	b.Write(40)
	for _, m := range b.Members {
		b.CatchUp(m)
	}
	return volumes{b, t, in(t, filepath.Dir(b.Members[0].Volume()))}
}

func bothGenerations(t *testing.T, test func(*testing.T, fixtures.Generation)) {
	t.Parallel()
	for _, generation := range []fixtures.Generation{fixtures.OldGeneration, fixtures.NewGeneration} {
		t.Run(string(generation), func(t *testing.T) { t.Parallel(); test(t, generation) })
	}
}

func (v volumes) run(command string, more ...string) outcome {
	v.t.Helper()
	return v.tool.ok(slices.Concat([]string{command}, allVolumes, more)...)
}

func (v volumes) write(name, content string) {
	fixtures.WriteFile(v.t, filepath.Join(v.tool.dir, name), content)
}

func (v volumes) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(v.tool.dir, name)) // a file that is not there is empty
	return string(data)
}

const (
	removalLine = "Member 8e9e05c52164694d removed from cluster cdf818194e3a8c32\n"
	oldJoin     = "export ETCD_NAME=\"etcd-7\"\nexport ETCD_INITIAL_CLUSTER=\"etcd-7=http://127.0.0.1:1\"\n"
)

// survivesRestart starts every member, and then one again among healthy peers, which is when the script acts on its files.
func (v volumes) survivesRestart(m *fixtures.Member) {
	v.t.Helper()
	v.Judge(v.Ledger.Keys)
	v.Restart(m)
	if log := m.Log(); !strings.Contains(log, "the cluster is healthy") || strings.Contains(log, "ing the data dir") {
		v.t.Fatalf("the script did not keep the data dir among healthy peers:\n%.600s", log)
	}
	v.Judge(v.Ledger.Keys)
}

func TestBitnamiRestoreSurvivesTheStartScript(t *testing.T) {
	bothGenerations(t, func(t *testing.T, generation fixtures.Generation) {
		v := onVolumes(t, generation, 3)
		v.Kill()
		fixtures.LoseMetaPages(t, fixtures.DB(v.Members[0].Dir))
		fixtures.Remove(t, fixtures.DB(v.Members[1].Dir), v.Members[2].Dir)
		v.write("vol0/data/fixtures/peer/cert.pem", "made by etcd")
		if generation == fixtures.OldGeneration {
			v.write("vol1/member_removal.log", removalLine)
			v.write("vol1/data/new_member_envs", oldJoin)
		}
		before := fixtures.Tree(t, v.tool.dir)

		v.run("restore", "--apply").says("ETCD_DISASTER_RECOVERY=no", "vol0/etcd-rescue.data")
		same(t, "etcd's own certificate", v.read("vol0/data/fixtures/peer/cert.pem"), "made by etcd")
		v.run("restore", "--apply").says("already been done")
		v.survivesRestart(v.Members[1])
		if generation == fixtures.OldGeneration {
			for i, m := range v.Members {
				same(t, "member_id", v.read(allVolumes[i]+"/data/member_id"), fmt.Sprintf("%x\n", m.Status().Header.MemberId))
			}
			v.StopWithHook(v.Members[0]) // undo must not leave its log beside the original
		}
		v.Kill()
		v.run("undo", "--apply", "--accept-data-loss")
		v.run("cleanup", "--apply")
		same(t, "the volumes after undo", fixtures.Tree(t, v.tool.dir), before)
	})
}

func TestBitnamiRestoreBringsBackWhatTheStopHookRemoved(t *testing.T) {
	t.Parallel()
	v := onVolumes(t, fixtures.OldGeneration, 3)
	// etcd-2 is restarted as a pod is. After a restore it then rejoins by a raft snapshot, which lacks its name.
	v.Kill()
	v.run("restore", "--apply")
	v.Start()
	v.StopWithHook(v.Members[2])
	v.Restart(v.Members[2])
	v.AwaitID(v.Members[2])
	fixtures.Remove(t, v.Members[2].Dir+"/new_member_envs")

	v.StopWithHook(v.Members[2])
	v.StopWithHook(v.Members[1])
	v.Swap("/after", "the others have left")
	v.Stop()

	named := decode[repair.Plan](v.tool.ok("restore", "vol2/data", "vol1/data", "vol0/data", "--initial-cluster", v.InitialCluster(), "-o", "json"))
	for i, place := range named.Places {
		same(t, "the member of "+place.Place, place.Name, fmt.Sprint("etcd-", 2-i))
	}
	next := finding(t, v.tool.diagnose("bitnami-removal-log member-removed", allVolumes...), "bitnami-removal-log").Next
	words, err := shell.Split(next[0])
	fixtures.Must(t, err)
	v.tool.ok(words[1:]...).says("Restored vol0, vol1 and vol2")
	v.survivesRestart(v.Members[2])
}

func TestBitnamiStaleFilesAreFoundAndMended(t *testing.T) {
	t.Parallel()
	v := onVolumes(t, fixtures.OldGeneration, 3)
	m, id := v.Members[1], v.read("vol1/data/member_id")
	v.tool.diagnose("", allVolumes...)

	v.write("vol1/member_removal.log", removalLine)
	runLine(t, v.tool, finding(t, v.tool.diagnose("bitnami-removal-log", allVolumes...), "bitnami-removal-log").Next[0])
	same(t, "the log, renamed while etcd runs", v.read("vol1/member_removal.log.stale"), removalLine)

	m.Stop()
	v.write("vol1/member_removal.log", removalLine)
	v.write("vol1/data/member_id", "8e9e05c52164694d\n")
	v.write("vol1/data/new_member_envs", oldJoin)
	const stale = "bitnami-join-settings bitnami-member-id bitnami-removal-log"
	next := finding(t, v.tool.diagnose(stale+" member-stopped", allVolumes...), "bitnami-member-id").Next[0]
	same(t, "the way out, "+next+", is a repair", strings.HasPrefix(next, "etcd-rescue repair vol1 "), true)
	bundle := filepath.Join(t.TempDir(), "bundle.tar.gz")
	v.tool.ok("bundle", "vol1", "--to", bundle)
	v.tool.diagnose(stale, bundle)

	v.tool.ok("repair", "vol1", "--apply")
	same(t, "member_id", v.read("vol1/data/member_id"), id)
	v.Restart(m)
	v.survivesRestart(m)
	v.tool.diagnose("", allVolumes...)
}

// runLine runs the first command of a printed chain in a shell.
func runLine(t *testing.T, tool tool, chain string) {
	t.Helper()
	line, _, _ := strings.Cut(chain, " &&\n")
	cmd := exec.Command("sh", "-c", line)
	cmd.Dir = tool.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func TestBitnamiDisasterRecoveryIsRefusedOrOutlasted(t *testing.T) {
	t.Parallel()
	v := onVolumes(t, fixtures.OldGeneration, 3)
	v.Kill()
	before := fixtures.Tree(t, v.tool.dir)
	restore := slices.Concat([]string{"restore", "--apply"}, allVolumes)

	// The tool has the script's variables after an exec into its container.
	v.Env = []string{"ETCD_DISASTER_RECOVERY=yes"}
	inside := v.tool.with(v.Variables(v.Members[0])...)
	inside.refuses(restore...).says("ETCD_DISASTER_RECOVERY=no")
	inside.diagnose("wiped-at-start", "vol0")

	// From outside it can only warn. The script then deletes one result for a snapshot, which turns out to be no use.
	v.tool.ok(restore...).says("cannot be seen", "ETCD_DISASTER_RECOVERY=no")
	fixtures.WriteFile(t, filepath.Join(v.Snapshots, "db-2026-01-01_00-00"), "cut short")
	v.Members[0].Launch()
	fixtures.Until(t, "the script to fail", v.Members[0].Exited)
	if _, err := os.Stat(v.Members[0].Dir + "/member"); err == nil {
		t.Fatalf("the script has kept the data dir:\n%s", v.Members[0].Log())
	}
	v.tool.expect(exitFailed, "diagnose", "vol0").says("vol0/etcd-rescue.data")
	v.tool.refuses("cleanup", "vol0", "--apply").says("may be the only copy")
	v.run("undo", "--apply")
	same(t, "the volumes after undo", fixtures.Tree(t, v.tool.dir), before)
}

func TestBitnamiReplaceJoinsThroughTheScript(t *testing.T) {
	bothGenerations(t, func(t *testing.T, generation fixtures.Generation) {
		v := onVolumes(t, generation, 3)
		m := v.Members[2]
		v.MoveLeader(v.Members[0])
		m.Stop()
		fixtures.Remove(t, fixtures.Segments(t, m.Dir)...)
		if generation == fixtures.OldGeneration {
			v.write("vol2/member_removal.log", removalLine)
		}
		original := fixtures.Tree(t, fixtures.DB(m.Dir))

		replace := []string{"replace", "vol2", "--peer", "vol0", "--name", m.Name, "--apply", "--wait=2m"}
		v.tool.ok(replace...).says("ready to join")
		v.LaunchAmongPeers(m)
		m.AwaitLog("start script: starting etcd")
		m.AwaitLog("serving client traffic")
		v.tool.ok(replace...).says("Replaced vol2")
		if generation == fixtures.OldGeneration {
			same(t, "member_id", v.read("vol2/data/member_id"), fmt.Sprintf("%x\n", m.Status().Header.MemberId))
		}
		v.survivesRestart(m)
		same(t, "the original", fixtures.Tree(t, m.Volume()+"/etcd-rescue.data/0001/old/snap/db"), original)
	})
}

// loneVolume is a stopped member in vol0, with a stale file of each kind.
func loneVolume(t *testing.T) volumes {
	v := onVolumes(t, fixtures.OldGeneration, 1)
	v.Stop()
	v.write("vol0/member_removal.log", removalLine)
	v.write("vol0/data/new_member_envs", oldJoin)
	return v
}

func TestBitnamiRestoreSurvivesAKillAtEveryRename(t *testing.T) {
	t.Parallel()
	v := loneVolume(t)
	before := fixtures.Tree(t, v.tool.dir)
	restore, undo := []string{"restore", "vol0", "--apply", "-o", "json"}, []string{"undo", "vol0", "--apply"}
	killedAt := func(n int) tool { return v.tool.with(fmt.Sprintf("%s=kill %d rename", faultVariable, n)) }
	const beforeInstalling = 6 // these renames are those of any job
	for n, cut := 1, true; cut; n++ {
		cut = killedAt(beforeInstalling + n).run(restore...).has(faultMark)
		v.tool.ok(restore...)
		id := decode[struct {
			ID string `json:"member_id"`
		}](v.tool.ok("inspect", "vol0", "-o", "json")).ID
		same(t, fmt.Sprint("the side files after kill ", n),
			v.read("vol0/data/member_id")+v.read("vol0/member_removal.log")+v.read("vol0/data/new_member_envs"), id+"\n")
		cut = killedAt(n).run(undo...).has(faultMark) || cut
		v.tool.ok(undo...)
		same(t, fmt.Sprint("the volume after kill ", n), fixtures.Tree(t, v.tool.dir), before)
		if !cut && n < 6 {
			t.Fatalf("only %d renames were seen", n-1)
		}
	}
}

func TestJournalsOpenWhereverTheyWereBegun(t *testing.T) {
	t.Parallel()
	v := loneVolume(t)
	move := func(from, to string) {
		fixtures.Must(t, os.Rename(filepath.Join(v.tool.dir, from), filepath.Join(v.tool.dir, to)))
	}
	before := fixtures.Tree(t, v.tool.dir+"/vol0")

	// With nothing to recognise, the job begins inside the data dir, as it did in earlier releases.
	fixtures.Must(t, os.Mkdir(v.tool.dir+"/plain", 0o700))
	move("vol0/data/member", "plain/member")
	v.tool.with(faultVariable+"=kill 2 exchange").run("restore", "plain", "--apply").says(faultMark)
	move("plain/member", "vol0/data/member")
	move("plain/etcd-rescue", "vol0/data/etcd-rescue")
	v.tool.ok("restore", "vol0", "--apply").says("Finished")
	same(t, "the removal log after that job", v.read("vol0/member_removal.log"), "")

	v.tool.ok("restore", "vol0", "--apply", "--bump-revision=7").says("vol0/etcd-rescue.data")
	first := decode[struct{ ID string }](outcome{t: t, stdout: v.read("vol0/data/etcd-rescue/0001/journal.json")}).ID

	// The second job is still found once nothing shows whose the volume is.
	move("vol0/data/member_id", "member_id")
	v.write("vol0/notes", "not on Bitnami's volume")
	v.tool.ok("undo", "vol0/data", "--apply")
	v.tool.ok("undo", "vol0/data", "--apply", "--job", first)
	fixtures.Remove(t, v.tool.dir+"/vol0/notes")
	same(t, "the volume after both are undone", fixtures.Tree(t, v.tool.dir+"/vol0"), before)
}
