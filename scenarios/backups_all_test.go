//go:build all

package scenarios

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

func TestAllABucketOfBackups(t *testing.T) {
	t.Parallel()
	h, s3 := newHourly(t), fixtures.StartS3(t)
	files, err := filepath.Glob(filepath.Dir(h.path(0)) + "/*")
	fixtures.Must(t, err)
	for _, file := range files {
		s3.Put("s3://backups/etcd/"+filepath.Base(file), file)
	}
	s3.Put("s3://backups/etcd-old/"+hourlyName(99), h.path(0))
	tool := h.tool.with(s3.Env()...)
	downloaded := func(want ...int) {
		t.Helper()
		var keys []string
		for _, n := range want {
			info, err := os.Stat(h.path(n))
			fixtures.Must(t, err)
			key := "etcd/" + hourlyName(n)
			keys = append(keys, key)
			same(t, "the bytes of "+key, s3.Downloaded()[key], info.Size())
		}
		same(t, "what was downloaded", fmt.Sprint(slices.Sorted(maps.Keys(s3.Downloaded()))), fmt.Sprint(keys))
		s3.Reset()
	}

	// With no member to go by, the oldest says whose the folder is.
	passesOverTheFour(tool.ok("export", "s3://backups/etcd", "--to", "out.db"))
	downloaded(0, 7, 8, 9, 10, 11)
	judgeSnapshot(t, h.Version, filepath.Join(tool.dir, "out.db"), h.held[soundBackups-1])
	same(t, "the statuses", statuses(tool.backups(exitFound, "s3://backups/etcd/")), hourlyStatuses)
	s3.Reset()

	fixtures.Remove(t, fixtures.DB(h.Members[0].Dir))
	tool.expect(exitFound, "diagnose", "m1", "s3://backups/etcd").says("etcd-rescue repair m1 --with s3://backups/etcd --apply")
	s3.Reset()
	passesOverTheFour(tool.ok("repair", "m1", "--with", "s3://backups/etcd", "--apply"))
	downloaded(7, 8, 9, 10, 11)
	h.Judge(h.Ledger.Keys)

	s3.Spoil(func(r fixtures.S3Request) (fault fixtures.S3Fault) {
		if strings.HasSuffix(r.Key, hourlyName(soundBackups-1)) {
			fault.Status = http.StatusForbidden
		}
		return fault
	})
	if o := tool.expect(exitFailed, "hashkv", "s3://backups/etcd").says(hourlyName(soundBackups - 1)); o.has("Taking") {
		t.Errorf("a backup that could not be fetched was passed over: %s", o)
	}
}

func TestAllMetricsOfBackups(t *testing.T) {
	t.Parallel()
	r, tool := fixtures.Incident(t, "backups"), in(t, t.TempDir())
	const folder = "a \"folder\\\n\xff"
	fixtures.Must(t, os.Mkdir(filepath.Join(tool.dir, folder), 0o700))
	check := func(exit int, want ...string) {
		t.Helper()
		o := tool.expect(exit, "backups", folder, "-o", "prometheus")
		promtool := exec.Command(fixtures.Promtool(t), "check", "metrics")
		promtool.Stdin = strings.NewReader(o.stdout)
		if out, err := promtool.CombinedOutput(); err != nil {
			t.Fatalf("promtool: %v\n%s%s", err, out, o)
		}
		o.stdout = strings.ReplaceAll(o.stdout, `source="a \"folder\\\\x0a\\xff"`, "")
		o.says(want...)
	}
	check(exitFound, "etcd_rescue_backups_healthy{} 0", "etcd_rescue_backup_timestamp_seconds{} 0")
	fixtures.CopyTo(t, r.Path("good.db"), filepath.Join(tool.dir, folder, hourlyName(0)))
	check(exitOK, "etcd_rescue_backups_healthy{} 1", fmt.Sprint("etcd_rescue_backup_keys{} ", len(r.Acknowledged)),
		fmt.Sprint("etcd_rescue_backup_timestamp_seconds{} ", float64(firstHour.Unix())))
	fixtures.CopyTo(t, r.Path("rotten.db"), filepath.Join(tool.dir, folder, hourlyName(1)))
	check(exitFound, "etcd_rescue_backups_newest_sound{} 0", `etcd_rescue_backups{,status="damaged"} 1`)
}

// followFromBackups has a namespace deleted between two of 48 backups, of which the last before that is corrupt.
func followFromBackups(t *testing.T, page *runbook) {
	c := fixtures.NewCluster(t, fixtures.V36, 1, 34).Start()
	k, tool := fixtures.StartAPIServer(t, c.Members[0].ClientURL), in(t, t.TempDir())
	k.Kubectl("create namespace prod && kubectl create namespace other")
	k.Kubectl("-n prod create configmap settings --from-literal=a=1 && kubectl -n prod create secret generic login --from-literal=b=2")
	k.Kubectl("-n prod create deployment web --image=web && kubectl -n prod create service clusterip web --tcp=80")
	const objects = `-n prod get configmaps,secrets,deployments,services -o jsonpath='{range .items[*]}{.kind} {.metadata.name} {.data} {.spec.template} {.spec.ports}{"\n"}{end}'`
	want := k.Kubectl(objects)

	backups, written := 0, 0
	save := func(until int, pause time.Duration) {
		for ; backups < until; backups++ {
			written++
			if answer, status := k.Send("POST", "/api/v1/namespaces/other/configmaps", fmt.Sprintf(`{"metadata": {"name": "c%d"}}`, written)); status != http.StatusCreated {
				t.Fatalf("%d: %s", status, answer)
			}
			fixtures.Must(t, os.MkdirAll(filepath.Join(tool.dir, "backups"), 0o700))
			fixtures.CopyTo(t, c.Backup(), filepath.Join(tool.dir, "backups", fmt.Sprintf("etcd-%02d.db", backups)))
			time.Sleep(pause) // the data's clock counts whole seconds, and some must pass
		}
	}
	save(40, 150*time.Millisecond)
	fixtures.FlipBit(t, filepath.Join(tool.dir, "backups", "etcd-39.db"), 20000, 0)
	about := time.Now()
	k.Kubectl("delete namespace prod --wait=false && kubectl -n prod delete configmaps,secrets,deployments,services --all")
	k.Kubectl(`get namespace prod -o json | sed 's/^ *"kubernetes"$//' | kubectl replace --raw /api/v1/namespaces/prod/finalize -f -`)
	k.Await("the namespace to go", func() bool { return !k.Has("/api/v1/namespaces/prod") })
	save(48, 0)

	const others = "get configmaps -n other -o jsonpath='{.items[*].metadata.resourceVersion}'"
	untouched, d := k.Kubectl(others), &desk{sshScene: &sshScene{t: t}, page: page}
	script := fmt.Sprintf("BACKUPS=backups NAMESPACE=prod TIME=%s\netcd-rescue() { %s \"$@\" 2>&1 || [ $? = 3 ]; }\n", about.Format(time.RFC3339Nano), program(t))
	story := d.take("From a backup")[0].lines(t)
	same(t, "the commands", strings.Count(story, "\n"), 3)
	outcome{t: t, stdout: k.Shell(tool.dir, "bash -e "+d.script(script+story), "")}.says("Of 48 backups, 47 are sound", "namespace/prod created")
	same(t, "the namespace", k.Kubectl(objects), want)
	same(t, "the other objects", k.Kubectl(others), untouched)
	same(t, "how many those are", len(strings.Fields(untouched)), written)
}
