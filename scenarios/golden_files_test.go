package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/golden"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// stored returns the path of a file that an earlier release wrote. With -update, it has write make one that is missing.
// It never replaces one.
func stored(t *testing.T, name string, write func(path string)) string {
	path := golden.Path(name)
	if _, err := os.Stat(path); err != nil && *golden.Update {
		fixtures.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		write(path)
	}
	return path
}

// rewrite copies a file with one folder's name in place of another's.
func rewrite(t *testing.T, from, to, oldDir, newDir string) {
	fixtures.WriteFile(t, to, strings.ReplaceAll(readDoc(t, from), oldDir, newDir))
}

// storedPlan puts a golden plan, and the snapshot beside it if any, into a fresh copy of its incident as plan.json.
func storedPlan(t *testing.T, name, incident, command string) *fixtures.Recorded {
	path := stored(t, name, func(path string) {
		r := fixtures.Incident(t, incident)
		in(t, r.Dir).ok(strings.Fields(command + " --save-plan plan.json")...)
		rewrite(t, r.Path("plan.json"), path, r.Dir, goldenDir)
		runShell(t, r.Dir, "test ! -e plan.json.db || gzip -9nc plan.json.db > "+shell.Quote(path+".db.gz"))
	})
	r := fixtures.Incident(t, incident)
	rewrite(t, path, r.Path("plan.json"), goldenDir, r.Dir)
	runShell(t, r.Dir, fmt.Sprintf("test ! -e %s || gzip -dc %[1]s > plan.json.db", shell.Quote(path+".db.gz")))
	return r
}

func TestGoldenRepairPlanStillApplies(t *testing.T) {
	t.Parallel()
	r := storedPlan(t, "repair-plan-1.json", "stale-db-purged-wal", "repair m1 --with backup.db")
	backup := readDoc(t, r.Path("backup.db"))
	fixtures.FlipBit(t, r.Path("backup.db"), 20000, 0)
	in(t, r.Dir).refuses("apply", "plan.json").says("backup.db has changed")
	fixtures.WriteFile(t, r.Path("backup.db"), backup)
	in(t, r.Dir).ok("apply", "plan.json").says("Repaired", "Data lost: none")
	fixtures.Judge(t, r.Judging(), r.Path("m1"), r.Acknowledged)
}

func TestGoldenRestorePlanStillApplies(t *testing.T) {
	t.Parallel()
	r := storedPlan(t, "restore-plan-1.json", "accidental-delete", "restore m1 --from m1 --from backup.db --at-revision 1253")
	promised := decode[repair.Plan](outcome{t: t, stdout: readDoc(t, r.Path("plan.json"))})
	for dir, args := range map[string]string{"m1": "", "carried": "m1=carried"} {
		done := decode[repair.Plan](in(t, r.Dir).ok(strings.Fields("apply plan.json -o json " + args)...))
		same(t, "the cluster in "+dir, fmt.Sprint(done.ClusterID, done.Data.Hash), fmt.Sprint(promised.ClusterID, promised.Data.Hash))
		fixtures.Judge(t, r.Judging(), r.Path(dir), r.Acknowledged)
	}
}

// goldenJobs are the folders of the stored journals. Each has before/, and after/ as the command left it: killed at
// the operation named, or finished.
var goldenJobs = map[string]struct {
	command, killedAt string
	phase             jobfile.Phase
}{
	"repaired":   {"repair m1 --apply", "", jobfile.Done},
	"staging":    {"repair m1 --apply", "1 chown", jobfile.Begun},
	"installing": {"repair m1 --apply", "2 exchange", jobfile.Installing},
	"restored":   {"restore m1 --apply --wal-dir wal --keep-originals-in kept", "", jobfile.Done},
	"fenced":     {"restore m1 --apply --wal-dir wal --keep-originals-in kept", "1 chown", jobfile.Fenced},
}

func writeGoldenJobs(t *testing.T, archive string) {
	scene, top := newCrashScene(t), t.TempDir()
	runShell(t, scene.root, "rm -f m1/member/wal/*.tmp; mkdir kept")
	for name, job := range goldenJobs {
		before, after := filepath.Join(top, name, "before"), filepath.Join(top, name, "after")
		fixtures.CopyTo(t, scene.root, before)
		if strings.Contains(job.command, "--wal-dir") {
			fixtures.Must(t, os.Rename(before+"/m1/member/wal", before+"/wal"))
		}
		fixtures.CopyTo(t, before, after)
		in(t, after).with(faultVariable + "=kill " + job.killedAt).run(strings.Fields(job.command)...)
		record := after + "/m1/etcd-rescue/0001/journal.json"
		rewrite(t, record, record, top, goldenDir)
	}
	// tar finds the holes only where a file really has them.
	runShell(t, fixtures.Copy(t, top), "tar --sort=name --owner=0 --group=0 --numeric-owner -cSzf "+shell.Quote(archive)+" *")
}

func TestGoldenJournalsStillUndoAndFinish(t *testing.T) {
	t.Parallel()
	archive := stored(t, "journals-1.tar.gz", func(path string) { writeGoldenJobs(t, path) })
	unpack := func(name string) tool {
		top := t.TempDir()
		runShell(t, top, "tar -xpzf "+shell.Join(archive, name))
		record := filepath.Join(top, name, "after/m1/etcd-rescue/0001/journal.json")
		rewrite(t, record, record, goldenDir, top)
		return in(t, filepath.Join(top, name, "after"))
	}
	for name, job := range goldenJobs {
		tool := unpack(name)
		record := decode[jobfile.Record](outcome{t: t, stdout: readDoc(t, tool.dir+"/m1/etcd-rescue/0001/journal.json")})
		same(t, "the phase of "+name, record.Phase, job.phase)
		tool.ok("undo", "m1", "--apply").says("Undone")
		same(t, "the files after undoing "+name, fixtures.Tree(t, tool.dir),
			strings.ReplaceAll(fixtures.Tree(t, filepath.Dir(tool.dir)+"/before"), "before", "after"))
	}
	want := unpack("repaired").ok("hashkv", "m1").stdout
	for name, says := range map[string]string{"repaired": "already been done", "staging": "Repaired", "installing": "had stopped half-way"} {
		tool := unpack(name)
		tool.ok(strings.Fields(goldenJobs[name].command)...).says(says)
		same(t, "the hash after finishing "+name, tool.ok("hashkv", "m1").stdout, want)
	}
}

func TestGoldenKinePlanAndJournal(t *testing.T) {
	t.Parallel()
	r := storedPlan(t, "kine-plan-1.json", "kine-vanished", "repair after/state.db --with before/state.db")
	want, original := fixtures.LiveInSQL(t, r.Path(kineBefore)), fixtures.Tree(t, r.Path("after"))
	in(t, r.Dir).ok("apply", "plan.json")
	sameKeys(t, fixtures.LiveInSQL(t, r.Path(kineAfter)), want, newVanishing(t).Vanished...)

	const record = "after/state.db.etcd-rescue/0001/journal.json"
	archive := stored(t, "kine-journal-1.tar.gz", func(path string) {
		rewrite(t, r.Path(record), r.Path(record), r.Dir, goldenDir)
		runShell(t, r.Dir, "tar --sort=name --owner=0 --group=0 --numeric-owner -czf "+shell.Quote(path)+" after")
	})
	dir := t.TempDir()
	runShell(t, dir, "tar -xpzf "+shell.Quote(archive))
	rewrite(t, filepath.Join(dir, record), filepath.Join(dir, record), goldenDir, dir)
	in(t, dir).ok("undo", kineAfter, "--apply").says("Undone")
	same(t, "the files after undo", fixtures.Tree(t, dir+"/after"), original)
}
