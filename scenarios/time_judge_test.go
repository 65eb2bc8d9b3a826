package scenarios

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/kubetime"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
	"github.com/etcdrescue/etcd-rescue/repair"
)

const randomTimes = 200

func stamp(t time.Time) string { return t.Format(time.RFC3339Nano) }

func backupsOf(l *kubetime.Life) (files []string) {
	for _, b := range l.Backups {
		files = append(files, b.File)
	}
	return files
}

func allFilesOf(l *kubetime.Life) []string { return append(backupsOf(l), kubetime.Member) }

// judgePoint holds a choice to the recorder.
func judgePoint(t *testing.T, l *kubetime.Life, asked time.Time, p *repair.TimePoint) {
	t.Helper()
	if p == nil || !p.Time.Equal(asked) || p.UncertaintySeconds == nil {
		t.Fatalf("for %s: %v", asked, p)
	}
	if written := l.TimeOf(int64(p.Revision)); written.After(asked) {
		t.Errorf("that revision is from %s: %s", written, p)
	}
	if int64(p.Revision) == l.Last().Revision {
		return
	}
	lacked := l.TimeOf(int64(p.Revision) + 1)
	if lacked.Before(asked.Add(-time.Duration(*p.UncertaintySeconds)*time.Second)) || lacked.Before(*p.CompleteUntil) {
		t.Errorf("the next revision is from %s: %s", lacked, p)
	}
}

// judgeExport has real etcd serve an export, which must be the recorder's state at a revision.
func judgeExport(t *testing.T, l *kubetime.Life, file string, revision int64) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "m1")
	c := fixtures.On(t, fixtures.V36, []string{dir})
	in(t, "").ok("snapshot", "restore", file, "--data-dir", dir, "--name", "m1", "--initial-cluster", c.InitialCluster(),
		"--initial-advertise-peer-urls", c.Members[0].PeerURL)
	judgeServed(t, l, c, revision)
}

func judgeServed(t *testing.T, l *kubetime.Life, c *fixtures.Cluster, revision int64) {
	t.Helper()
	defer c.Start().Kill()
	served, err := c.Client().Get(t.Context(), "", clientv3.WithPrefix())
	fixtures.Must(t, err)
	got, want := map[string]string{}, map[string]string{}
	for _, kv := range served.Kvs {
		got[string(kv.Key)] = fmt.Sprint(kv.ModRevision, crc32.ChecksumIEEE(kv.Value))
	}
	for key, w := range l.Live(revision) {
		want[key] = fmt.Sprint(w.Revision, w.Sum)
	}
	if !maps.Equal(got, want) {
		t.Errorf("etcd serves %d keys, which are not the %d of revision %d", len(got), len(want), revision)
	}
}

// timetableOf spares a run of the engine for each time.
func timetableOf(t *testing.T, l *kubetime.Life, files []string) *session.Timetable {
	s := session.Open(session.Options{Root: t.TempDir()})
	t.Cleanup(s.Close)
	var paths []string
	for _, file := range files {
		paths = append(paths, l.Path(file))
	}
	sites, err := s.Connect(t.Context(), paths...)
	fixtures.Must(t, err)
	sources, err := s.ExamineAll(t.Context(), sites, session.Check{ReadOptions: source.Whole, Verify: session.VerifyNever})
	fixtures.Must(t, err)
	timetable, err := s.Timetable(t.Context(), sites, sources, "")
	fixtures.Must(t, err)
	return timetable
}

// judgeRandomTimes tries random times on several sets of a life's files. It also has the program export every nth of them,
// and has etcd serve the first.
func judgeRandomTimes(t *testing.T, l *kubetime.Life, nth int) {
	for name, files := range map[string][]string{
		"the member and its backups": allFilesOf(l), "the backups": backupsOf(l), "the member": {kubetime.Member},
	} {
		t.Run(name, func(t *testing.T) {
			timetable, random := timetableOf(t, l, files), rand.New(rand.NewPCG(1, 2))
			_, err := timetable.At(l.Writes[0].At)
			early, ok := errors.AsType[*clock.TooEarlyError](err)
			if !ok || early.Earliest.IsZero() {
				t.Fatalf("at the first write: %v", err)
			}
			// The last seconds are left out, since on a machine whose clock is behind the record they would be the future.
			end := l.Last().At
			if !slices.Contains(files, kubetime.Member) {
				end = l.TimeOf(l.Backups[len(l.Backups)-1].Revision)
			}
			span := end.Add(-3 * time.Second).Sub(early.Earliest)
			var within, inGap []int64
			for n := range randomTimes {
				asked := early.Earliest.Add(time.Duration(random.Int64N(int64(span))))
				p, err := timetable.At(asked)
				fixtures.Must(t, err)
				judgePoint(t, l, asked, &p)
				if p.Limit == clock.Gap {
					inGap = append(inGap, *p.UncertaintySeconds)
				} else {
					within = append(within, *p.UncertaintySeconds)
				}
				if n%nth != 0 {
					continue
				}
				to := filepath.Join(t.TempDir(), "out.db")
				plan := decode[repair.Plan](in(t, l.Dir).ok(append([]string{"export", "-o", "json", "--to", to, "--at-time", stamp(asked)}, files...)...))
				judgePoint(t, l, asked, plan.AtTime)
				same(t, "the revision exported", plan.Data.Revision, p.Revision)
				if n == 0 {
					judgeExport(t, l, to, int64(p.Revision))
				}
				fixtures.Must(t, os.Remove(to))
			}
			slices.Sort(within)
			median, worst := within[len(within)/2], within[len(within)-1]
			t.Logf("%d times within reach, with a median uncertainty of %d s and a worst of %d s; %d in a gap, with up to %d s",
				len(within), median, worst, len(inGap), slices.Max(append(inGap, 0)))
			if median > 4 || worst > 15 {
				t.Error("that is too wide for a store that is written several times a second")
			}
		})
	}
}
