package scenarios

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/history/undelete"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/delta"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func (c tool) diff(args ...string) inspect.DiffReport {
	c.t.Helper()
	return decode[inspect.DiffReport](c.ok(append([]string{"diff", "-o", "json"}, args...)...))
}

func changeLines(r inspect.DiffReport) string {
	return strings.Join(xslices.Map(r.Changes, func(c inspect.Change) string { return c.Key + " " + string(c.Change) }), "\n")
}

func writtenKeys(r undelete.Result) []string {
	return slices.Sorted(slices.Values(xslices.Map(r.Written, func(item undelete.Item) string { return item.Key })))
}

// valuesAt is what etcd serves at a revision.
func valuesAt(t *testing.T, c *fixtures.Cluster, revision int64) map[string]string {
	reply, err := c.Client().Get(t.Context(), "\x00", clientv3.WithFromKey(), clientv3.WithRev(revision))
	fixtures.Must(t, err)
	values := map[string]string{}
	for _, kv := range reply.Kvs {
		values[string(kv.Key)] = fmt.Sprint(string(kv.Value), kv.Lease != 0)
	}
	return values
}

func TestDiffEqualsWhatEtcdServes(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 17).Start().Write(200)
	put := func(key, value string) { fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), key, value, 0)) }
	for i := range 7 {
		put(fmt.Sprint("/lost/folder/", i), "x")
	}
	put("/lost/folder-kept", "x")
	put("/same", "x")
	from, backup := c.Ledger.Revision, c.Backup()
	old := valuesAt(t, c, from)
	c.Write(200)
	put("/same", "x")
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/lost/folder/"))
	now := valuesAt(t, c, c.Ledger.Revision)
	var lines []string
	all := maps.Clone(old)
	maps.Copy(all, now)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		switch {
		case old[key] == "":
			lines = append(lines, key+" added")
		case now[key] == "":
			lines = append(lines, key+" removed")
		case old[key] != now[key]:
			lines = append(lines, key+" changed")
		}
	}
	to := fmt.Sprint(c.Ledger.Revision)
	put("/later", "x")
	later := c.Backup() // which also has etcd commit, so that its files now stay as they are
	tool := in(t, rootOf(c))
	same(t, "the diff of a running member", changeLines(tool.diff(backup, "m1", "--to-revision", to)), strings.Join(lines, "\n"))
	c.Stop()

	tool.ok("restore", "restored", "--from", "m1", "--at-revision", to, "--apply")
	for _, args := range [][]string{
		{"m1", "--from-revision", fmt.Sprint(from), "--to-revision", to}, {backup, "m1", "--to-revision", to}, {backup, "restored"},
	} {
		same(t, fmt.Sprint("the diff of ", args), changeLines(tool.diff(args...)), strings.Join(lines, "\n"))
	}
	for _, equal := range []string{"m1", later} {
		tool.ok("diff", later, equal).says("No key differs")
	}
	tool.ok("compare", backup, later).says("different revisions", "etcd-rescue diff "+backup+" "+later)

	r := tool.diff(backup, later, "--prefix", "/lost/")
	same(t, "the summary", fmt.Sprint(r.Summary), fmt.Sprint([]delta.Group{{Prefix: "/lost/folder/", Removed: 7}}))
	same(t, "the ways back", len(r.Extract), 1)
	back := decode[undelete.Result](tool.ok(append(strings.Fields(r.Extract[0])[1:], "-o", "json")...))
	same(t, "what the way back writes", strings.Join(writtenKeys(back), " removed\n")+" removed", changeLines(r))

	tool.ok("diff", backup, later, "--prefix", "/lsot/").says("WARNING: No key in either state fits")
	tool.expect(exitUsage, "diff", "m1").says("needs two states", "etcd-rescue diff m1 --from-time")
	tool.expect(exitUsage, "diff", "m1", "--to-revision", to)
	tool.expect(exitUsage, "diff", "m1", "--from-revision", "2", "--from-time", "1m ago")
	tool.expect(exitFailed, "diff", "m1", "--from-time", "1m ago").says("no clock")
	tool.expect(exitFailed, "diff", "m1", "--from-revision", "999999").says("cannot be reached")
}

// beforeShop is the last revision at which the recorded incident's namespace is whole.
const beforeShop = "247"

func TestDiffShowsTheRecordedLosses(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	r := tool.diff("m1", "--from-revision", beforeShop, "--namespace", truth.Namespace.Name, recordedKeys)
	same(t, "the namespace's changes", changeLines(r), strings.Join(slices.Sorted(slices.Values(truth.Namespace.Keys)), " removed\n")+" removed")
	tool.ok("diff", "m1", "--from-revision", beforeShop).
		says("The namespace "+truth.Namespace.Name+" is gone", "extract m1 --namespace "+truth.Namespace.Name+" --to extracted --at-revision "+beforeShop)

	whole := tool.diff("m1", "--from-revision", beforeShop, recordedKeys)
	plan := decode[repair.Plan](tool.ok("restore", "m1", "--at-revision", beforeShop, recordedKeys, "-o", "json"))
	same(t, "the plan's summary", fmt.Sprint(plan.GivenUp.Summary, plan.GivenUp.Heartbeats), fmt.Sprint(whole.Summary, whole.Heartbeats))
	tool.ok("export", "m1", "--at-revision", beforeShop, "--to", "before.db").says("is undone", truth.Namespace.Name+" Deployment 1")
}

func TestDiffAcrossStoresAndClusters(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "kine-vanished")
	var truth struct{ Vanished []string }
	fixtures.Truth(r, &truth)
	tool := in(t, r.Dir)
	tool.ok("export", "before/state.db", "--to", "etcd.db")
	same(t, "kine against its export", changeLines(tool.diff("before/state.db", "etcd.db")), "")
	for _, from := range []string{"before/state.db", "etcd.db"} {
		same(t, "what is lost since "+from, changeLines(tool.diff(from, "after/state.db", "--kind", "deploy")), truth.Vanished[0]+" removed")
	}
	back := decode[undelete.Result](tool.ok("extract", "before/state.db", "--key", truth.Vanished[0], "--to", "back", "-o", "json"))
	same(t, "what is extracted from kine", fmt.Sprint(writtenKeys(back)), fmt.Sprint(truth.Vanished))

	other := tool.diff("etcd.db", fixtures.Incident(t, "kubernetes").Path("m1"), "--kind", "ns")
	same(t, "whether the clusters are unrelated", other.Unrelated, true)
	same(t, "whether a namespace that both have differs", strings.Contains(changeLines(other), "kube-system"), false)
}

func TestDamagedBackupIsNeverReadSilently(t *testing.T) {
	t.Parallel()
	tool := in(t, fixtures.Incident(t, "backups").Dir)
	for _, command := range [][]string{{"diff", "good.db", "rotten.db"}, {"extract", "rotten.db", "--all", "--to", "out"}} {
		tool.refuses(command...).says("rotten.db is damaged", "--skip-hash-check")
		tool.ok(append(command, "--skip-hash-check")...).says("WARNING: rotten.db is damaged")
	}
	tool.refuses("diff", "cut.db", "good.db").says("cut.db is damaged")
	tool.ok("diff", "good.db.gz", "good.zip").says("No key differs")
}

func TestExtractWritesWhatUndeleteDoes(t *testing.T) {
	tool, truth := kubernetesIncident(t)
	shop := truth.Namespace.Name
	tool.ok("export", "m1", "--at-revision", beforeShop, "--to", "before.db")
	tool.ok("undelete", "m1", "-n", shop, "--to", "undeleted", recordedKeys)
	files := func(dir string) (all string) {
		paths, err := filepath.Glob(filepath.Join(tool.dir, dir, "*"))
		fixtures.Must(t, err)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			fixtures.Must(t, err)
			info, err := os.Stat(path)
			fixtures.Must(t, err)
			all += fmt.Sprintln(info.Name(), info.Mode(), string(data))
		}
		return all
	}
	// follow runs the command that an error ends with, and returns the folder that it wrote.
	follow := func(o outcome) string {
		output := o.stderr + o.stdout
		command, _, _ := strings.Cut(output[strings.LastIndex(output, "etcd-rescue extract"):], "\n")
		return decode[undelete.Result](tool.ok(append(strings.Fields(command)[1:], "-o", "json")...)).Dir
	}
	for what, o := range map[string]outcome{
		"undelete on a backup": tool.expect(exitFailed, "undelete", "before.db", "-n", shop, "--to", "a", recordedKeys).says("still exists in the backup"),
		"extract too late":     tool.expect(exitFailed, "extract", "m1", "-n", shop, "--to", "b", recordedKeys).says("It was deleted", "kube-system"),
		"extract half way":     tool.expect(exitFailed, "extract", "m1", "-n", shop, "--to", "c", "--at-revision", "252", recordedKeys).says("HALF DELETED"),
	} {
		same(t, "the files after "+what, files(follow(o)), files("undeleted"))
	}

	r := decode[undelete.Extraction](tool.ok("extract", "before.db", "-n", shop, "--kind", "Secret,deploy.v1.apps", "--to", "d", recordedKeys, "-o", "json"))
	same(t, "the kinds", fmt.Sprint(xslices.Map(writtenKeys(r.Result), func(key string) string { return strings.Split(key, "/")[2] })), "[deployments secrets]")
	same(t, "what is created only if missing", fmt.Sprint(len(r.IfMissing), r.IfMissing[0].Key), "1/registry/namespaces/"+shop)
	tool.ok("extract", "m1", "--kind", "CassandraCluster", "--to", "e").says("cassandracluster-", "kubectl wait")
	tool.ok("extract", "before.db", "--kind", "rs", "--to", "f").says("only because its kind was asked for")
	tool.expect(exitFailed, "extract", "before.db", "-n", shop, "--to", "g").says("incomplete", "--encryption-config")
	tool.expect(exitFailed, "extract", "before.db", "--kind", "Gizmo", "--to", "h").says("no object of the kind Gizmo", "LimitRange")
	tool.expect(exitFailed, "extract", "m1", "-n", shop, "--kind", "pvc", "--at-revision", "252", "--to", "h").
		says("HALF DELETED", "--at-revision "+beforeShop)
	tool.refuses("extract", "before.db", "--all", "--to", "d").says("not empty")
	for _, flags := range [][]string{{}, {"--all", "-n", shop}, {"-n", ""}, {"--prefix", ""}, {"--all", "--at-index=3", "--at-revision=3"}} {
		tool.expect(exitUsage, append([]string{"extract", "m1", "--to", "h"}, flags...)...)
	}
}

func TestUndeleteOnABackupFromBeforeWritesNothing(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V37, 1, 0).Start()
	for key, kind := range map[string]string{"namespaces/shop": "Namespace", "configmaps/shop/live": "ConfigMap", "configmaps/shop/old": "ConfigMap"} {
		value := fmt.Sprintf(`{"apiVersion":"v1","kind":%q,"metadata":{"name":%q}}`, kind, filepath.Base(key))
		fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/registry/"+key, value, 0))
	}
	_, err := c.Client().Delete(t.Context(), "/registry/configmaps/shop/old")
	fixtures.Must(t, err)
	backup := c.Backup()
	c.Stop()
	tool := in(t, rootOf(c))
	tool.expect(exitFailed, "undelete", backup, "-n", "shop", "--to", "a").says("etcd-rescue extract "+backup+" --namespace shop --to a", "--since 1")
	for _, args := range [][]string{{backup, "--since", "1", "--to", "a"}, {"m1", "--to", "b"}} {
		r := decode[undelete.Result](tool.ok(append([]string{"undelete", "-n", "shop", "-o", "json"}, args...)...))
		same(t, "what is written", fmt.Sprint(writtenKeys(r)), "[/registry/configmaps/shop/old]")
		same(t, "whether it points to extract", r.Extract != "", args[0] == "m1")
	}
}
