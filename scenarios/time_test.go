package scenarios

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/kubetime"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func TestRandomTimesAgreeWithTheRecorder(t *testing.T) {
	t.Parallel()
	judgeRandomTimes(t, kubetime.Recorded(t), 50)
}

// accident is the write that began the namespace's deletion, which is its second.
func accident(l *kubetime.Life) kubetime.Write {
	return slices.DeleteFunc(slices.Clone(l.Writes), func(w kubetime.Write) bool { return w.Key != "/registry/namespaces/"+kubetime.Namespace })[1]
}

func restoreOf(l *kubetime.Life, flags ...string) []string {
	return slices.Concat([]string{"restore", kubetime.Member, "--from", kubetime.Member, "--from", l.Backups[2].File}, flags)
}

func TestASavedPlanPinsTheRevisionOfItsTime(t *testing.T) {
	t.Parallel()
	l := kubetime.Recorded(t)
	c, asked := in(t, l.Dir), accident(l).At.Add(-time.Millisecond)
	elsewhere := asked.In(time.FixedZone("", 5*3600+1800))
	plan := decode[repair.Plan](c.ok(restoreOf(l, "--at-time", stamp(elsewhere), "--save-plan", "plan.json", "-o", "json")...))
	judgePoint(t, l, asked, plan.AtTime)
	var saved struct{ Request repair.Selection }
	file, err := os.ReadFile(l.Path("plan.json"))
	fixtures.Must(t, err)
	fixtures.Must(t, json.Unmarshal(file, &saved))
	if saved.Request.AtRevision != int64(plan.AtTime.Revision) || !saved.Request.AtTime.IsZero() {
		t.Fatalf("the plan asks for %+v", saved.Request)
	}
	c.ok("apply", "plan.json").says(asked.UTC().Format(time.DateTime), fmt.Sprint("revision ", plan.AtTime.Revision), "uncertainty of")
	judgeServed(t, l, fixtures.On(t, fixtures.V36, []string{l.Path(kubetime.Member)}), int64(plan.AtTime.Revision))
}

func TestARelativeTimeStaysWhereItWas(t *testing.T) {
	t.Parallel()
	cluster := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start()
	start := time.Now().Add(-time.Hour)
	for i := range 40 {
		_, err := cluster.Client().Put(t.Context(), fmt.Sprint("/registry/configmaps/n/c", i), fmt.Sprintf(
			`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"creationTimestamp": %q}}`, start.Add(time.Duration(i)*time.Minute).Format(time.RFC3339)))
		fixtures.Must(t, err)
	}
	cluster.Stop()
	c, restore := in(t, rootOf(cluster)), []string{"restore", "m1", "--at-time", "30m ago"}

	printed := c.ok(restore...).stdout
	command := regexp.MustCompile(`To go ahead:\n +etcd-rescue restore m1 --at-time (\S+)T(\S+)Z --apply`).FindStringSubmatch(printed)
	if command == nil || !strings.Contains(printed, command[1]+" "+command[2]+" UTC is taken as") {
		t.Fatalf("the command does not give the time of the plan:\n%s", printed)
	}

	restore = append(restore, "--apply", "-o", "json")
	var journals []string
	for n := 1; journals == nil; n++ { // as soon as it has a journal, so that the second run must start again
		if o := c.with(fmt.Sprint(faultVariable, "=kill ", n)).run(restore...); o.exit >= 0 {
			t.Fatalf("it was not killed: %s", o)
		}
		journals, _ = filepath.Glob(filepath.Join(c.dir, "m1", "etcd-rescue", "0001", "journal.json"))
	}
	var first struct {
		AtTime time.Time `json:"at_time"`
	}
	file, err := os.ReadFile(journals[0])
	fixtures.Must(t, err)
	fixtures.Must(t, json.Unmarshal(file, &first))
	fixtures.Until(t, "the words to mean a later time", func() bool { return time.Since(first.AtTime) > 30*time.Minute+time.Second })
	same(t, "the time of the second run", stamp(decode[repair.Plan](c.ok(restore...)).AtTime.Time), stamp(first.AtTime))
	same(t, "a third run", decode[repair.Plan](c.ok(restore...).says(first.AtTime.Format(time.DateTime))).Status, repair.Unchanged)
}

func TestWhatATimeCannotGive(t *testing.T) {
	t.Parallel()
	l := kubetime.Recorded(t)
	c := in(t, l.Dir)
	export := func(at string, files ...string) []string {
		return append([]string{"export", "--to", filepath.Join(t.TempDir(), "out.db"), "--at-time", at}, files...)
	}
	first, second := l.Backups[0], l.Backups[1]
	early := c.expect(exitFailed, export(stamp(l.Writes[0].At), first.File)...)
	_, earliest, _ := strings.Cut(strings.Split(early.stderr, "\n")[0], "the earliest time is ")
	c.ok(export(earliest, first.File)...)

	between := stamp(l.TimeOf(first.Revision).Add(4 * time.Second))
	c.ok(export(between, first.File, second.File)...).says(fmt.Sprintf("taken as revision %d,", first.Revision), "falls in a gap")
	c.expect(exitUsage, export("2999-01-01 00:00", first.File)...).says("in the future")
	c.expect(exitUsage, export("five past two", first.File)...).says("a time is RFC 3339")
	c.expect(exitUsage, append(export(between, first.File), "--at-revision", "5")...).says("only one of")
	c.expect(exitUsage, "get", first.File, "key", "--at-time", between, "--rev", "5")
}

func TestGetAtATime(t *testing.T) {
	t.Parallel()
	l := kubetime.Recorded(t)
	asked := l.Last().At.Add(-4 * time.Second)
	o := in(t, l.Dir).with("TZ=UTC").ok("get", kubetime.Member, "lease/kube-node-lease/an-hour-ahead", "-o", "json",
		"--at-time", asked.Format("2006-01-02 15:04:05.999999999")).says("uncertainty of")
	got := decode[struct {
		AtTime *repair.TimePoint `json:"at_time"`
		Kvs    []struct {
			Key string
			Mod int64 `json:"mod_revision"`
		}
	}](o)
	judgePoint(t, l, asked, got.AtTime)
	same(t, "the version", got.Kvs[0].Mod, l.Live(int64(got.AtTime.Revision))[got.Kvs[0].Key].Revision)
}

func TestDeletionsAreDatedAndFilteredByTime(t *testing.T) {
	t.Parallel()
	l := kubetime.Recorded(t)
	c := in(t, l.Dir)
	deletions := func(files []string, flags ...string) inspect.DeletionReport {
		return decode[inspect.DeletionReport](c.ok(slices.Concat([]string{"deletions", "-o", "json"}, files, flags)...))
	}
	deletedAt := map[string]time.Time{}
	for _, w := range l.Writes {
		if w.Deleted {
			deletedAt[w.Key] = w.At
		}
	}
	for _, files := range [][]string{allFilesOf(l), backupsOf(l), {kubetime.Member}} {
		r := deletions(files)
		for _, d := range r.Deletions {
			cascade, began := r.Cascades[d.Cascade-1], deletedAt[d.Key]
			if cascade.FirstRevision != nil {
				began = l.TimeOf(*cascade.FirstRevision)
			} else if cascade.Keys > 1 {
				continue
			}
			if when := cascade.Time; when.After == nil || when.After.After(began) || when.Before != nil && when.Before.Before(began) {
				t.Errorf("from %s: %s went at %s, and not between %v and %v", files, d.Key, began, when.After, when.Before)
			}
		}
	}

	lost := deletions(allFilesOf(l), "--prefix", kubetime.LostInGap).Cascades[0].Time
	held, lacked := l.TimeOf(l.Backups[1].Revision), l.TimeOf(l.Backups[2].Revision)
	if lost.After.Before(held.Add(-2*time.Second)) || lost.Before.After(lacked) {
		t.Errorf("backups at %s and %s hold and lack the key, but it went between %s and %s", held, lacked, lost.After, lost.Before)
	}

	since, until := accident(l).At, accident(l).At.Add(10*time.Second)
	listed := map[string]bool{}
	for _, d := range deletions(allFilesOf(l), "--since", stamp(since), "--until", stamp(until)).Deletions {
		listed[d.Key] = true
	}
	for key, at := range deletedAt {
		inside, far := !at.Before(since) && !at.After(until), at.Before(since.Add(-5*time.Second)) || at.After(until.Add(5*time.Second))
		if inside && !listed[key] || far && listed[key] {
			t.Errorf("%s went at %s, and from %s to %s it is listed: %t", key, at, since, until, listed[key])
		}
	}

	undelete := append([]string{"undelete", "--namespace", kubetime.Namespace, "--to", "back"}, allFilesOf(l)...)
	c.expect(exitFailed, append(undelete, "--until", stamp(since.Add(-5*time.Second)))...)
	c.ok(append(undelete, "--since", stamp(since))...).says("may have come, at or after " + since.Format(time.DateTime))
	c.expect(exitUsage, "deletions", kubetime.Member, "--since", stamp(until), "--until", stamp(since)).says("the earlier one first")
}

func TestADeletionWithoutAClockIsDatedByBackupNames(t *testing.T) {
	t.Parallel()
	cluster, dir := fixtures.NewCluster(t, fixtures.V36, 1, 1).Start(), t.TempDir()
	args := []string{"deletions", "-o", "json"}
	for hour, op := range []clientv3.Op{clientv3.OpPut("/doomed", "x"), clientv3.OpPut("/a", "x"), clientv3.OpDelete("/doomed"), clientv3.OpPut("/b", "x")} {
		_, err := cluster.Client().Do(t.Context(), op)
		fixtures.Must(t, err)
		done, err := cluster.Client().Put(t.Context(), "/tick", "x")
		fixtures.Must(t, err)
		_, err = cluster.Client().Compact(t.Context(), done.Header.Revision, clientv3.WithCompactPhysical())
		fixtures.Must(t, err)
		_, err = cluster.Client().Defragment(t.Context(), cluster.Members[0].ClientURL) // so that no free page has the tombstone
		fixtures.Must(t, err)
		args = append(args, fmt.Sprintf("etcd-20200301T1%d0000Z.db", hour))
		fixtures.CopyTo(t, cluster.Backup(), filepath.Join(dir, args[len(args)-1]))
	}
	when := decode[inspect.DeletionReport](in(t, dir).ok(args...)).Cascades[0].Time
	same(t, "the time", fmt.Sprint(when.After, when.Before, when.FromNames), "2020-03-01 11:00:00 +0000 UTC 2020-03-01 12:00:01 +0000 UTC true")
	in(t, dir).expect(exitFailed, append(args, "--since", "14:05")...).says("has no clock", "etcd-20200301T110000Z.db")
}

func TestATimeOnAMemberThatHasLostItsDB(t *testing.T) {
	t.Parallel()
	l := kubetime.Recorded(t)
	fixtures.Remove(t, fixtures.DB(l.Path(kubetime.Member)))
	c, asked := in(t, l.Dir), accident(l).At.Add(-time.Millisecond)
	export := func(backup int) repair.Plan {
		plan := decode[repair.Plan](c.ok("export", kubetime.Member, l.Backups[backup].File, "-o", "json", "--at-time", stamp(asked),
			"--to", filepath.Join(t.TempDir(), "out.db")))
		judgePoint(t, l, asked, plan.AtTime)
		return plan
	}
	within := export(2)
	same(t, "the limit with a backup from within the log", within.AtTime.Limit, clock.NextWrite)
	same(t, "the last revision given up", int64(within.AtTime.Revision+within.GivenUp.Revisions), l.Last().Revision)
	same(t, "the limit with one from before the log", export(1).AtTime.Limit, clock.Gap)
	c.expect(exitFailed, "export", kubetime.Member, "--at-time", stamp(asked), "--to", "out.db").says("no exact state")
}

// One voter's log may end in writes that the others never had.
func TestATimeStopsAtTheCommitIndexOfOneVoterOfThree(t *testing.T) {
	t.Parallel()
	cluster := fixtures.NewCluster(t, fixtures.V36, 3, 1).Start()
	const object = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"creationTimestamp": "2020-03-01T12:00:00Z"}}`
	put, err := cluster.Client().Put(t.Context(), "/registry/configmaps/n/committed", object)
	fixtures.Must(t, err)
	cluster.Stop()
	dir := cluster.Members[0].Dir
	request, err := proto.Marshal(&etcdserverpb.InternalRaftRequest{
		Header: &etcdserverpb.RequestHeader{ID: 1},
		Put:    &etcdserverpb.PutRequest{Key: []byte("/registry/configmaps/n/proposed"), Value: []byte(object)},
	})
	fixtures.Must(t, err)
	last := decode[struct {
		Index uint64 `json:"last_index"`
	}](in(t, "").ok("inspect", dir, "-o", "json")).Index
	fixtures.AppendToLog(t, dir, func(s *raftpb.HardState) []*raftpb.Entry {
		return []*raftpb.Entry{{Term: s.Term, Index: new(last + 1), Data: request}}
	})
	plan := decode[repair.Plan](in(t, t.TempDir()).ok("export", dir, "--at-time", "2020-03-01T12:00:05Z", "--to", "out.db", "-o", "json"))
	same(t, "the revision", int64(plan.Data.Revision), put.Header.Revision)
}

func TestATimeThatTheSourcesFallShortOf(t *testing.T) {
	t.Parallel()
	l := kubetime.Recorded(t)
	c, backup, asked := in(t, l.Dir), l.Backups[2], accident(l).At.Add(-time.Millisecond)
	exact := decode[repair.Plan](c.ok(restoreOf(l, "--at-time", stamp(asked), "-o", "json")...))
	if len(exact.Losses) > 0 || int64(exact.AtTime.Revision) <= backup.Revision {
		t.Fatalf("with the member as a source: %s, and the losses %v", exact.AtTime, exact.Losses)
	}
	short := []string{"restore", kubetime.Member, "--from", backup.File, "--at-time", stamp(asked)}
	c.ok(append(short, "--save-plan", "plan.json")...).says("Data lost: m1 holds writes after revision", "--from m1")
	c.refuses(append(short, "--apply")...).says("--accept-data-loss")
	c.refuses("apply", "plan.json").says("--accept-data-loss")
	c.ok("restore", kubetime.Member, "--from", backup.File, "--at-revision", fmt.Sprint(backup.Revision)).says("only what is given up by choice")

	same(t, "the revision of a diff with the member", c.diff(backup.File, kubetime.Member, "--from-time", stamp(asked)).From.Revision,
		int64(exact.AtTime.Revision))
}

func TestAQuietGapLosesNothingButByChoice(t *testing.T) {
	t.Parallel()
	d := &diary{fixtures.NewCluster(t, fixtures.V36, 1, 1).Start(), t, firstHour}
	c := in(t, rootOf(d.Cluster))
	d.endHour(c.dir)
	d.endHour(c.dir)
	d.Stop()
	restore := func(after time.Duration) outcome {
		return c.ok("restore", "m1", "--from", hourlyName(0), "--at-time", stamp(firstHour.Add(after)))
	}
	restore(59 * time.Minute).says("only what is given up by choice")
	restore(61 * time.Minute).says("make it a source: --from m1")
}

func TestARangeKeepsACascadeThatBeganInIt(t *testing.T) {
	t.Parallel()
	l := kubetime.Recorded(t)
	asked := accident(l).At
	keys := func(flags ...string) (keys []string) {
		r := decode[inspect.DeletionReport](in(t, l.Dir).ok(slices.Concat([]string{"deletions", "-o", "json"}, allFilesOf(l), flags)...))
		for _, d := range r.Deletions {
			if d.Cause == "namespace-deleted" || d.Key == accident(l).Key {
				keys = append(keys, d.Key)
			}
		}
		return keys
	}
	all := keys()
	if got := keys("--since", stamp(asked.Add(-time.Second)), "--until", stamp(asked)); len(all) < 2 || !slices.Equal(got, all) {
		t.Errorf("got %q, want %q", got, all)
	}
	same(t, "those of a range that ends before it", len(keys("--until", stamp(asked.Add(-5*time.Second)))), 0)
}
