package scenarios

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// forecastHolds checks `starts` against what real etcd did when the incident was recorded.
func forecastHolds(t *testing.T, r *fixtures.Recorded, findings string, args ...string) {
	t.Helper()
	before := fixtures.TreeWithTimes(t, r.Dir)
	report := in(t, r.Dir).diagnose(findings, slices.Concat(r.Names(), []string{"--etcd-version", r.Version}, args)...)
	for _, m := range report.Members {
		same(t, m.Source+" starts", *m.Starts, r.Members[m.Source].Starts)
	}
	same(t, "the files after diagnose", fixtures.TreeWithTimes(t, r.Dir), before)
}

func checkHealthy(t *testing.T, version string) {
	t.Parallel()
	r := fixtures.Incident(t, "healthy-"+version)
	tool := in(t, r.Dir)
	forecastHolds(t, r, "")
	forecastHolds(t, r, "", "--deep")
	before := fixtures.Tree(t, r.Dir)
	tool.ok("repair", "m1", "--apply").says("needs no repair")
	same(t, "the files after repair", fixtures.Tree(t, r.Dir), before)

	var truth struct {
		HashKV *struct {
			Hash      uint32
			Compacted int64 `json:"compact_revision"`
		}
	}
	if fixtures.Truth(r, &truth); truth.HashKV != nil { // 3.2 has no HashKV
		got := decode[mvcc.KVHash](tool.ok("hashkv", "m1", "--replay", "-w", "json"))
		same(t, "the hash and compact revision", fmt.Sprint(got.Hash, got.CompactRevision), fmt.Sprint(truth.HashKV.Hash, truth.HashKV.Compacted))
	}
	tool.ok("restore", "m1", "--apply")
	tool.diagnose("", "m1", "--deep")
	fixtures.Judge(t, r.Judging(), r.Path("m1"), r.Acknowledged)
	tool.diagnose("", "m1", "--deep")
}

func TestHealthy(t *testing.T) {
	t.Parallel()
	for _, version := range append([]string{"3.5.0"}, fixtures.Current...) {
		t.Run(version, func(t *testing.T) { checkHealthy(t, version) })
	}
}

type loneIncident struct {
	name, findings string
	// lossy incidents are refused without --accept-data-loss.
	lossy    bool
	diagnose []string
}

func (c loneIncident) check(t *testing.T, judge string) {
	t.Parallel()
	r := fixtures.Incident(t, c.name)
	tool := in(t, r.Dir)
	forecastHolds(t, r, c.findings, c.diagnose...)
	before := fixtures.Tree(t, r.Dir)
	tool.ok("repair", "m1")
	same(t, "the files after a plan", fixtures.Tree(t, r.Dir), before)
	command := []string{"repair", "m1", "--apply"}
	if c.lossy {
		tool.refuses(command...).says("--accept-data-loss")
		command = append(command, "--accept-data-loss")
	}
	tool.ok(command...)
	tool.diagnose("", "m1", "--deep")
	repaired := fixtures.Tree(t, r.Dir)
	tool.ok(command...).says("already been done")
	same(t, "the files after a repeat", fixtures.Tree(t, r.Dir), repaired)

	ran := fixtures.Copy(t, r.Path("m1"))
	if judge == "" {
		judge = r.Judging()
	}
	fixtures.Judge(t, judge, ran, r.Acknowledged, r.Flags()...)
	tool.diagnose("", ran, "--deep")
	tool.ok("undo", "m1", "--apply")
	same(t, "the files after undo", fixtures.Tree(t, r.Dir), before)
}

var dbMissing = loneIncident{name: "db-missing", findings: "db-missing-or-blank"}

func TestRepairIsExact(t *testing.T) {
	t.Parallel()
	for _, c := range []loneIncident{
		{name: "stale-db", findings: "db-behind-snapshot"},
		{name: "db-leaf-zeroed", findings: "bolt-tree-damage"},
		{name: "db-truncated", findings: "db-truncated"},
		{name: "db-value-rot", findings: "mvcc-invalid", diagnose: []string{"--deep"}},
		{name: "wal-bit-flip", findings: "wal-crc"},
		{name: "wal-bad-length", findings: "wal-torn-tail"},
		{name: "wal-torn-tail", findings: "wal-torn-tail"},
		{name: "wal-tail-lost", findings: "db-ahead-of-log", lossy: true},
		{name: "wal-missing", findings: "wal-missing", lossy: true},
		{name: "snap-missing", findings: "snap-file-lost"},
		{name: "nospace", findings: "nospace"},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, "") })
	}
	// Its own etcd, 3.4, judges it under test-all.
	t.Run(dbMissing.name, func(t *testing.T) { dbMissing.check(t, fixtures.V35) })
}

func TestProbeCrashloopIsOneDiagnoseAndOneRestore(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "probe-crashloop")
	tool := in(t, r.Dir)
	forecastHolds(t, r, "db-behind-snapshot nospace")
	o := tool.expect(exitFound, "diagnose", "m1", "m2", "m3").says("state a", "3.5.5", "exclude=NOSPACE", "--quota-backend-bytes")
	lines := strings.Split(strings.TrimSpace(o.stdout), "\n")
	command := strings.Fields(lines[len(lines)-1])
	same(t, "the last line", strings.Join(command, " "), "etcd-rescue restore m1 m2 m3 --apply")
	tool.ok(command[1:]...)
	restored := fixtures.Tree(t, r.Dir)
	tool.ok(command[1:]...).says("already been done")
	same(t, "the files after a repeat", fixtures.Tree(t, r.Dir), restored)
	r.Cluster().Judge(r.Acknowledged)
}

func TestProbeCrashloopRepairKeepsTheAlarm(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "probe-crashloop")
	for _, name := range r.Names() {
		in(t, r.Dir).ok("repair", name, "--apply").says("NOSPACE alarm stays")
	}
	c := r.Cluster().Start()
	for _, m := range c.Members {
		same(t, "wrong keys on "+m.Name, len(r.Acknowledged.Diff(m.Served())), 0)
	}
	if _, err := c.Client().Put(t.Context(), "k", "v"); err == nil || !strings.Contains(err.Error(), "database space exceeded") {
		t.Fatalf("a repair of one member must not clear an alarm, but a put gave: %v", err)
	}
	c.Kill()
	in(t, r.Dir).refuses("repair", "m1", "--apply", "--accept-data-loss").says("all members at once")
}

func TestStaleDBWithPurgedWALNeedsItsBackup(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db-purged-wal")
	tool := in(t, r.Dir)
	forecastHolds(t, r, "db-behind-snapshot")
	tool.expect(exitFound, "diagnose", "m1").says("state c")
	tool.expect(exitFound, "diagnose", "m1", "backup.db").says("etcd-rescue repair m1 --with backup.db --apply")
	tool.refuses("repair", "m1", "--apply").says("498 to 860")
	tool.ok("repair", "m1", "--with", "backup.db", "--apply")
	fixtures.Judge(t, r.Judging(), r.Path("m1"), r.Acknowledged)
}

func TestQuorumLost(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "quorum-lost")
	tool := in(t, r.Dir)
	forecastHolds(t, r, "")
	c := fixtures.NewCluster(t, r.Judging(), 3, 0)
	restore := slices.Concat([]string{"restore", "--apply", "-o", "json", "--initial-cluster", c.InitialCluster()}, c.Dirs())
	tool.refuses(append(restore, "--from", "m3")...).says("only 1 of 3 voters")
	same(t, "the best source", decode[repair.Plan](tool.ok(append(restore, "--from", "m1", "--from", "m3")...)).Data.Source, "m3")
	c.Judge(r.Acknowledged)
}

func TestBackups(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "backups")
	tool := in(t, r.Dir)
	var truth struct {
		Status mvcc.Status `json:"etcdutl_status"`
		Hash   mvcc.KVHash `json:"etcdutl_hashkv"`
	}
	fixtures.Truth(r, &truth)
	for name, id := range map[string]string{"cut.db": "backup-truncated", "rotten.db": "backup-checksum"} {
		tool.diagnose(id, name)
		tool.refuses("restore", "new", "--from", name, "--apply", "--accept-data-loss")
		tool.refuses("restore", "new", "--from", name, "--apply", "--skip-hash-check")
		tool.refuses("snapshot", "restore", name)
		tool.refuses("export", name, "--to", "out.db")
		tool.expect(exitFailed, "snapshot", "status", name)
	}
	tool.refuses("restore", "new", "--from", "raw.db", "--apply").says("--skip-hash-check")
	for _, from := range [][]string{{"good.db"}, {"good.db.gz"}, {"good.zip"}, {"raw.db", "--skip-hash-check"}} {
		tool.diagnose("", from[0])
		same(t, "hashkv", decode[mvcc.KVHash](tool.ok("hashkv", from[0], "-o", "json")), truth.Hash)
		if len(from) == 1 {
			same(t, "status", decode[mvcc.Status](tool.ok("snapshot", "status", from[0], "-w", "json")), truth.Status)
		}
		dir := t.TempDir()
		tool.ok(append([]string{"restore", dir, "--apply", "--from"}, from...)...).says("Data lost: none")
		fixtures.Judge(t, r.Judging(), dir, r.Acknowledged)
	}
}

func TestSalvageWhenTheTreeIsGone(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "db-root-lost-no-wal")
	tool := in(t, r.Dir)
	forecastHolds(t, r, "db-missing-or-blank")
	tool.refuses("export", "m1", "--to", "out.db")
	tool.ok("export", "m1", "--to", "out.db", "--accept-data-loss").says("cannot be proven", "inferred")
	c := fixtures.NewCluster(t, r.Judging(), 1, 0)
	etcdutl(t, "snapshot", "restore", r.Path("out.db"), "--data-dir", c.Members[0].Dir)
	if wrong := r.Acknowledged.Diff(c.Start().Members[0].Served()); len(wrong)*1000 > len(r.Acknowledged)*5 {
		t.Fatalf("%d of %d keys are wrong: %v", len(wrong), len(r.Acknowledged), wrong)
	}
}

func etcdutl(t testing.TB, args ...string) outcome {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(fixtures.Etcdutl(t), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return outcome{t: t, args: args, stdout: string(out)}
}

func TestV2Content(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "v2-content")
	tool := in(t, r.Dir)
	forecastHolds(t, r, "")
	report := tool.diagnose("v2-content", "m1", "--etcd-version", "3.6")
	same(t, "starts on 3.6", *report.Members[0].Starts, fixtures.Try(t, fixtures.V36, r.Path("m1")).Starts)
	same(t, "the keys named", strings.Join(finding(t, report, "v2-content").Evidence, ","), "v2 key /net.example/config")
	tool.refuses("restore", "m1", "--apply").says("/net.example/config")
	tool.ok("restore", "m1", "--apply", "--accept-data-loss")
	fixtures.Judge(t, fixtures.V36, r.Path("m1"), r.Acknowledged)
}

func TestMemberRemoved(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "member-removed")
	tool := in(t, r.Dir)
	forecastHolds(t, r, "member-removed")
	tool.diagnose("", "m3")
	f := finding(t, tool.diagnose("member-removed", "m1", "m2", "m3"), "member-removed")
	same(t, "the removed member", f.Source, "m3")
	if next := strings.Join(f.Next, "\n"); !strings.Contains(next, "member add m3 --peer-urls=http://127.0.0.1:32380") || strings.Contains(next, "member remove") {
		t.Fatalf("the advice is:\n%s", next)
	}
	tool.refuses("repair", "m3", "--with", "m1", "--apply").says("removed")
}

func TestRestoreNeverBuildsOnADivergedDB(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "diverged-member")
	tool := in(t, r.Dir)
	forecastHolds(t, r, "member-divergence")
	c := fixtures.NewCluster(t, fixtures.V35, 1, 0)
	p := decode[repair.Plan](tool.ok("restore", c.Members[0].Dir, "--from", "m3", "--from", "m1", "--initial-cluster", c.InitialCluster(), "--apply", "-o", "json"))
	same(t, "the best source", p.Data.Source, "m1")
	c.Judge(r.Acknowledged)
}

func TestPointInTime(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "accidental-delete")
	var truth struct {
		Index    int `json:"delete_index"`
		Revision int `json:"delete_revision"`
	}
	fixtures.Truth(r, &truth)
	for flag, last := range map[string]int{"--at-revision": truth.Revision - 1, "--at-index": truth.Index - 1} {
		for _, backup := range [][]string{nil, {"--from", r.Path("backup.db")}} {
			dir := fixtures.Copy(t, r.Path("m1"))
			in(t, r.Dir).ok(slices.Concat([]string{"restore", dir, "--from", dir, flag, fmt.Sprint(last), "--apply"}, backup)...).says("Data lost: none")
			fixtures.Judge(t, r.Judging(), dir, r.Acknowledged)
		}
	}
	in(t, r.Dir).expect(exitFailed, "export", "backup.db", "--at-revision", "1253", "--to", "out.db").says("cannot be reached", "to 408")
	in(t, r.Dir).expect(exitUsage, "export", "m1", "--at-revision", "0", "--to", "out.db")
}

func TestDrill(t *testing.T) {
	t.Parallel()
	tool := in(t, t.TempDir())
	tool.ok("drill", "--keep", "practice").says("failed to recover v3 backend from snapshot", "db-behind-snapshot", "Passed in")
	tool.diagnose("db-behind-snapshot", "practice/m1", "practice/m2", "practice/m3")
	tool.refuses("drill", "--keep", "practice")
}
