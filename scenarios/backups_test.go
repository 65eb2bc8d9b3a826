package scenarios

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/kubelife"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// hourly is a stopped member with a purged log, and a folder of its backups. The four newest are of another cluster with
// the same IDs, of an empty store, cut short and rotten.
type hourly struct {
	*fixtures.Cluster
	tool tool
	// held is what each sound backup holds.
	held []workload.Keys
}

const (
	hourlyFolder = "nightly"
	soundBackups = 8
)

var firstHour = time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)

func hourlyName(n int) string {
	return firstHour.Add(time.Duration(n) * time.Hour).Format("etcd-20060102T150405Z.db")
}

func (h *hourly) path(n int) string { return filepath.Join(h.tool.dir, hourlyFolder, hourlyName(n)) }

func newHourly(t *testing.T) *hourly {
	c := fixtures.NewCluster(t, fixtures.V36, 1, 31, "--snapshot-count=50")
	h := &hourly{Cluster: c, tool: in(t, rootOf(c))}
	fixtures.Must(t, os.Mkdir(filepath.Dir(h.path(0)), 0o700))

	twin := fixtures.NewCluster(t, fixtures.V36, 1, 32)
	twin.Members[0].PeerURL = c.Members[0].PeerURL
	fixtures.CopyTo(t, twin.Start().Backup(), h.path(soundBackups+2))
	fixtures.CopyTo(t, twin.Write(420).Backup(), h.path(soundBackups+3))
	twin.Kill()

	c.Start()
	for n := range soundBackups {
		if n == 3 {
			c.CutSegment()
		}
		c.Write(40)
		fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Members[0].Status().Header.Revision))
		c.Write(10)
		fixtures.CopyTo(t, c.Backup(), h.path(n))
		h.held = append(h.held, c.Ledger.Acknowledged())
	}
	c.Write(20)
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/rots", "a value that will rot", 0))
	whole, err := os.ReadFile(c.Backup())
	fixtures.Must(t, err)
	fixtures.WriteFile(t, h.path(soundBackups), string(bytes.ReplaceAll(whole, []byte("will rot"), []byte("has gone"))))
	fixtures.WriteFile(t, h.path(soundBackups+1), string(whole[:len(whole)/3]))
	c.Write(60).Stop()
	fixtures.Remove(t, fixtures.Segments(t, c.Members[0].Dir)[0])

	fixtures.CopyTo(t, h.path(0), h.path(soundBackups+4)+".part")
	fixtures.WriteFile(t, h.path(soundBackups+3)+".sha256", "0 a list of checksums\n")
	fixtures.WriteFile(t, filepath.Join(h.tool.dir, hourlyFolder, "README"), "Kept for two days.\n")
	return h
}

// passesOverTheFour holds a command to taking the fifth newest, and to saying why not the others.
func passesOverTheFour(o outcome) outcome {
	o.t.Helper()
	return o.says(
		"/"+hourlyName(soundBackups-1)+": ", hourlyName(soundBackups)+": its checksum does not match", hourlyName(soundBackups+1)+": it has lost its end",
		hourlyName(soundBackups+2)+": it holds no keys", hourlyName(soundBackups+3)+": it is of another cluster")
}

func (c tool) backups(exit int, args ...string) inspect.BackupReport {
	c.t.Helper()
	return decode[inspect.BackupReport](c.expect(exit, slices.Concat([]string{"backups", "-o", "json"}, args)...))
}

func statuses(r inspect.BackupReport) string {
	return strings.Join(xslices.Map(r.Backups, func(b inspect.Backup) string { return b.Status }), " ")
}

var hourlyStatuses = strings.Repeat("sound ", soundBackups) + "damaged damaged empty foreign"

func TestAFolderOfBackups(t *testing.T) {
	t.Parallel()
	h := newHourly(t)
	fifth := h.held[soundBackups-1]
	for _, part := range []struct {
		name string
		run  func(*testing.T, *hourly, tool)
	}{
		{"is listed", checkListing}, {"reaches what it says", checkReach}, {"mends a member", checkRepairFromFolder},
		{"is restored", checkRestoreFromFolder}, {"is renamed and copied", checkCopiedFolder},
		{"is exported", func(t *testing.T, h *hourly, tool tool) {
			out, before := filepath.Join(t.TempDir(), "out.db"), fixtures.TreeWithTimes(t, filepath.Dir(h.path(0)))
			passesOverTheFour(tool.ok("export", hourlyFolder, "--to", out))
			judgeSnapshot(t, h.Version, out, fifth)
			for _, command := range [][]string{{"inspect"}, {"hashkv"}, {"snapshot", "status"}, {"compare", "m1"}, {"diff", "m1"}} {
				passesOverTheFour(tool.ok(append(command, hourlyFolder)...))
			}
			tool.diagnose("backup-passed-over", hourlyFolder)
			same(t, "the folder after all that", fixtures.TreeWithTimes(t, filepath.Dir(h.path(0))), before)
		}},
		{"has no clock", func(t *testing.T, _ *hourly, tool tool) {
			tool.expect(exitFailed, "export", hourlyFolder, "--to", filepath.Join(t.TempDir(), "out.db"), "--at-time", "2024-03-01T02:30:00Z").
				says("has no clock", "before nightly/"+hourlyName(2)+": 2024-03-01 02:00:00 UTC by its name", "after nightly/"+hourlyName(3))
		}},
	} {
		t.Run(part.name, func(t *testing.T) { part.run(t, h, in(t, h.tool.dir)) })
	}
}

func checkListing(t *testing.T, h *hourly, tool tool) {
	for _, sources := range [][]string{{hourlyFolder}, {hourlyFolder, "m1"}} {
		r := tool.backups(exitFound, sources...)
		same(t, "the statuses", statuses(r), hourlyStatuses)
		same(t, "the best", *r.Best, filepath.Join(hourlyFolder, hourlyName(soundBackups-1)))
		same(t, "the files that are no backups", len(r.Ignored), 3)
		for n, keys := range h.held {
			b := r.Backups[n]
			same(t, "the keys", *b.Keys, len(keys))
			same(t, "the time", b.TimeFrom+" "+b.Time.String(), "name "+firstHour.Add(time.Duration(n)*time.Hour).String())
		}
	}
	named, err := filepath.Glob(filepath.Dir(h.path(0)) + "/etcd-*")
	fixtures.Must(t, err)
	same(t, "the statuses of the files, as a shell's * names them", statuses(tool.backups(exitFound, named...)), hourlyStatuses)

	sound, keys := named[:soundBackups], len(h.held[soundBackups-1])
	ids := func(exit int, flags ...string) string {
		return fmt.Sprint(xslices.Map(tool.backups(exit, slices.Concat(sound, flags)...).Findings, func(f inspect.Finding) string { return f.ID }))
	}
	same(t, "the findings within the limits", ids(exitOK, "--max-age", "36500d", "--min-keys", fmt.Sprint(keys)), "[]")
	same(t, "the findings past them", ids(exitFound, "--max-age", "25h", "--min-keys", fmt.Sprint(keys+1)), "[backup-stale backup-few-keys]")
	if r := tool.backups(exitFound, t.TempDir()); r.Best != nil || r.Findings[0].ID != "backup-none" {
		t.Errorf("an empty folder gives %+v", r)
	}
}

// checkReach has etcd's own history judge both ends of each span, and requires the revision before each to be refused.
func checkReach(t *testing.T, h *hourly, tool tool) {
	alone, r := tool.backups(exitFound, hourlyFolder), tool.backups(exitFound, hourlyFolder, "m1")
	if len(alone.Reach) != soundBackups || len(r.Reach) != 4 {
		t.Fatalf("each backup is a span, and the log joins those after the third; got %+v and %+v", alone.Reach, r.Reach)
	}
	export := func(revision int64) []string {
		return []string{"export", hourlyFolder, "m1", "--to", filepath.Join(t.TempDir(), "out.db"), "--at-revision", fmt.Sprint(revision)}
	}
	for _, span := range r.Reach {
		for _, revision := range []int64{span.FromRevision, span.ToRevision} {
			same(t, "the revision", int64(decode[repair.Plan](tool.ok(append(export(revision), "-o", "json")...)).Data.Revision), revision)
		}
		tool.expect(exitFailed, export(span.FromRevision-1)...).says("cannot be reached")
	}
	exportIs(t, tool.dir, h.Version, h.held[1], hourlyFolder, "--at-revision", fmt.Sprint(r.Reach[1].ToRevision))
	exportIs(t, tool.dir, h.Version, h.Ledger.Keys, hourlyFolder, "m1", "--at-revision", fmt.Sprint(r.Reach[3].ToRevision))
	tool.expect(exitFailed, "export", hourlyFolder, "--to", "out.db", "--at-revision", fmt.Sprint(r.Reach[1].ToRevision+1)).
		says("before nightly/"+hourlyName(1), "after nightly/"+hourlyName(2))

	for _, command := range []string{"backups", "diagnose"} {
		page := filepath.Join(t.TempDir(), "page.html")
		tool.expect(exitFound, command, hourlyFolder, "m1", "--html", page)
		if want := fmt.Sprintf("<td>%d to %d</td>", r.Reach[3].FromRevision, r.Reach[3].ToRevision); !strings.Contains(readDoc(t, page), want) {
			t.Errorf("the page of %s lacks %s", command, want)
		}
	}
}

// With its db gone, only the member's log can tell the twin's backup from its own.
func checkRepairFromFolder(t *testing.T, h *hourly, _ tool) {
	tool := in(t, t.TempDir())
	dir := filepath.Join(tool.dir, "m1")
	fixtures.CopyTo(t, h.Members[0].Dir, dir)
	fixtures.Remove(t, fixtures.DB(dir))
	tool.expect(exitFound, "diagnose", "m1").says("Data may be lost")

	fixtures.CopyTo(t, filepath.Dir(h.path(0)), filepath.Join(tool.dir, "backups"))
	r := tool.diagnose("backup-passed-over db-missing-or-blank", "m1")
	same(t, "the way out", finding(t, r, "db-missing-or-blank").Next[0], "etcd-rescue repair m1 --with backups --apply")
	same(t, "the members", len(r.Members), 1)
	p := decode[repair.Plan](passesOverTheFour(tool.ok("repair", "m1", "--with", "backups", "--apply", "-o", "json")))
	same(t, "the backups that the plan passed over", len(p.Backups[0].PassedOver), 4)
	fixtures.Judge(t, h.Version, dir, h.Ledger.Keys)
	tool.expect(exitFailed, "repair", "backups").says("no member/ in it")
}

func checkRestoreFromFolder(t *testing.T, h *hourly, _ tool) {
	tool := in(t, t.TempDir())
	fixtures.CopyTo(t, filepath.Dir(h.path(0)), filepath.Join(tool.dir, hourlyFolder))
	restore := []string{"restore", "m1=m1", "--from", hourlyFolder}
	passesOverTheFour(tool.ok(restore...)).says("etcd-rescue restore m1=m1 --from nightly --apply")
	tool.ok(append(restore, "--apply")...)
	same(t, "a repeat", decode[repair.Plan](tool.ok(append(restore, "--apply", "-o", "json")...)).Status, repair.Unchanged)
	fixtures.Judge(t, h.Version, filepath.Join(tool.dir, "m1"), h.held[soundBackups-1])

	// A backup that arrives between a plan and its apply does not move it.
	late := filepath.Join(tool.dir, hourlyFolder, hourlyName(soundBackups-1))
	fixtures.Remove(t, late)
	tool.ok("restore", "m1=planned", "--from", hourlyFolder, "--save-plan", "plan.json")
	fixtures.CopyTo(t, h.path(soundBackups-1), late)
	tool.ok("apply", "plan.json")
	fixtures.Judge(t, h.Version, filepath.Join(tool.dir, "planned"), h.held[soundBackups-2])
}

// Names that count backwards, and files' times that do too, leave only the data to tell which is the newest.
func checkCopiedFolder(t *testing.T, h *hourly, _ tool) {
	tool := in(t, t.TempDir())
	for n := range soundBackups {
		copied := filepath.Join(tool.dir, fmt.Sprintf("snapshot.%d", soundBackups-n))
		fixtures.CopyTo(t, h.path(n), copied)
		fixtures.Must(t, os.Chtimes(copied, time.Time{}, firstHour.Add(-time.Duration(n)*time.Hour)))
	}
	tool.ok("hashkv", ".").says("Taking ./snapshot.1: ")
	runShell(t, tool.dir, "gzip snapshot.*; : > snapshot.9.gz; echo hunter2 > snapshot.10.gz")
	tool.ok("hashkv", ".").says("Taking ./snapshot.1.gz: ")
	r := tool.backups(exitFound, ".")
	if strings.Contains(fmt.Sprint(r.Backups, r.Findings), "hunter2") {
		t.Errorf("a file that was not named is quoted: %+v", r.Backups)
	}
	same(t, "the best", *r.Best, "./snapshot.1.gz")
	for _, b := range r.Backups {
		if want := map[string]string{"./snapshot.9.gz": "empty", "./snapshot.10.gz": "unreadable"}[b.Source]; want != "" && (b.Status != want || b.Keys != nil) {
			t.Errorf("got %+v, want it %s", b, want)
		}
	}
}

func TestBackupsAcrossAnAccidentAndARestore(t *testing.T) {
	t.Parallel()
	c := fixtures.NewCluster(t, fixtures.V35, 1, 33).Start()
	tool, folder := in(t, rootOf(c)), filepath.Join(rootOf(c), "b")
	fixtures.Must(t, os.Mkdir(folder, 0o700))
	save := func(n int) { fixtures.CopyTo(t, c.Backup(), filepath.Join(folder, hourlyName(n))) }
	put := func(prefix string, n int) {
		for i := range n {
			fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), fmt.Sprint(prefix, i), c.Ledger.Value(20), 0))
		}
	}
	put("/kept/", 10)
	put("/prod/", 30)
	save(0)
	put("/kept/", 3)
	save(1)
	whole := c.Ledger.Acknowledged()
	fixtures.Must(t, c.Ledger.DeletePrefix(t.Context(), c.Client(), "/prod/"))
	fixtures.Must(t, c.Ledger.Compact(t.Context(), c.Client(), c.Members[0].Status().Header.Revision))
	put("/later/", 2)
	save(2)

	r := tool.backups(exitFound, "b")
	same(t, "the statuses", statuses(r), "sound sound sound")
	same(t, "which shrank", fmt.Sprint(xslices.Map(r.Backups, func(b inspect.Backup) bool { return b.Shrank })), "[false false true]")
	same(t, "the command", r.Findings[0].Next[0], "etcd-rescue diff b/"+hourlyName(1)+" b/"+hourlyName(2))
	tool.ok("hashkv", "b").says("it is much smaller than " + hourlyName(0))
	tool.ok("extract", "b", "--prefix", "/prod/", "--to", "prod").says("Taking b/"+hourlyName(1), "Wrote 30 keys")
	tool.ok("deletions", "b").says("30 deletions", "etcd-rescue undelete b ")

	// The revisions go back, and the backup from after that is still the newest.
	c.Stop()
	tool.ok("restore", "m1", "--from", "b/"+hourlyName(1), "--bump-revision", "0", "--accept-data-loss", "--apply")
	c.Start()
	save(3)
	c.Stop()
	for _, sources := range [][]string{{"b"}, {"b", "m1"}} {
		same(t, "the best", *tool.backups(exitFound, sources...).Best, "b/"+hourlyName(3))
	}
	exportIs(t, tool.dir, c.Version, whole, "b")
	tool.ok("deletions", "b").says("it is from before the cluster was restored")
}

func TestAFolderWithAnotherKubernetesClusterOfTheSameIDs(t *testing.T) {
	t.Parallel()
	life, tool := kubelife.Recorded(t), in(t, t.TempDir())
	fixtures.CopyTo(t, life.Path(kubelife.Member), filepath.Join(tool.dir, "m1"))
	fixtures.Must(t, os.Mkdir(filepath.Join(tool.dir, "b"), 0o700))
	fixtures.CopyTo(t, life.Path(kubelife.Backup), filepath.Join(tool.dir, "b", hourlyName(0)))
	fixtures.CopyTo(t, life.Path(kubelife.Foreign), filepath.Join(tool.dir, "b", hourlyName(1)))
	tool.refuses("hashkv", "b").says("as many backups of one cluster as of another")
	for range 2 {
		r := tool.backups(exitFound, "b", "m1")
		same(t, "the statuses", statuses(r), "sound foreign")
		same(t, "the clock", r.Backups[0].TimeFrom, "data")
		fixtures.Remove(t, fixtures.DB(filepath.Join(tool.dir, "m1")))
	}
}

func TestAnEncryptedBackupBesideAMemberIsFound(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db-purged-wal")
	identity, err := age.GenerateHybridIdentity()
	fixtures.Must(t, err)
	plain, err := os.ReadFile(r.Path("backup.db"))
	fixtures.Must(t, err)
	var sealed strings.Builder
	w, err := age.Encrypt(&sealed, identity.Recipient())
	fixtures.Must(t, err)
	_, err = w.Write(plain)
	fixtures.Must(t, errors.Join(err, w.Close()))
	fixtures.Remove(t, r.Path("backup.db"))
	fixtures.WriteFile(t, r.Path("backups/nightly.db.age"), sealed.String())
	fixtures.WriteFile(t, r.Path("key.txt"), identity.String()+"\n")
	in(t, r.Dir).expect(exitFound, "diagnose", "m1", "--age-identity", "key.txt").says("nightly.db.age")
}

// A repair replays while the checksum is being verified, and here the replay finds nothing wrong.
func TestARepairTakesNoBackupWithABadChecksum(t *testing.T) {
	t.Parallel()
	r := fixtures.Incident(t, "stale-db-purged-wal")
	backup, err := os.ReadFile(r.Path("backup.db"))
	fixtures.Must(t, err)
	last := int64(len(backup) - 1)
	fixtures.Overwrite(t, r.Path("backup.db"), last, []byte{^backup[last]})
	before, tool := fixtures.Tree(t, r.Dir), in(t, r.Dir)
	tool.refuses("repair", "m1", "--with", "backup.db", "--apply").says("its checksum does not match")
	same(t, "the files", fixtures.Tree(t, r.Dir), before)
	tool.ok("repair", "m1", "--with", "backup.db", "--apply", "--skip-hash-check", "--accept-data-loss")
	fixtures.Judge(t, r.Version, r.Path("m1"), r.Acknowledged)
}
