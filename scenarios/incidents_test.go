package scenarios

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// checkForecast checks `starts` against what real etcd did when the incident was recorded.
func checkForecast(t testing.TB, r *fixtures.Recorded, findings string, args ...string) {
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
	checkForecast(t, r, "")
	checkForecast(t, r, "", "--deep")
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
	checkForecast(t, r, c.findings, c.diagnose...)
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

func TestSalvageWhenTheTreeIsGone(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "db-root-lost-no-wal")
	tool := in(t, r.Dir)
	checkForecast(t, r, "db-missing-or-blank")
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
	checkForecast(t, r, "")
	report := tool.diagnose("v2-content", "m1", "--etcd-version", "3.6")
	same(t, "starts on 3.6", *report.Members[0].Starts, fixtures.Try(t, fixtures.V36, r.Path("m1")).Starts)
	same(t, "the keys named", strings.Join(finding(t, report, "v2-content").Evidence, ","), "v2 key /net.example/config")
	tool.refuses("restore", "m1", "--apply").says("/net.example/config")
	tool.ok("restore", "m1", "--apply", "--accept-data-loss")
	fixtures.Judge(t, fixtures.V36, r.Path("m1"), r.Acknowledged)
}
