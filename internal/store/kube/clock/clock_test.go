package clock

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

var (
	noon     = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	nextYear = noon.AddDate(1, 0, 0)
)

func at(seconds float64) time.Time { return noon.Add(time.Duration(seconds * float64(time.Second))) }

// store stands in for API servers, since the clock of a real one cannot be set. Revision n is its nth put.
type store struct {
	t    *testing.T
	im   *mvcc.Image
	last map[string]mvcc.Row
}

func newStore(t *testing.T) *store {
	pool := mvcc.NewPool(scratch.Dir(t.TempDir()))
	t.Cleanup(pool.Close)
	return &store{t, mvcc.Empty(pool), map[string]mvcc.Row{}}
}

func (s *store) put(key, value string) {
	rev, old := etcd.Revision(len(s.im.Rows)+1), s.last[key]
	if old.Version == 0 {
		old.Create = rev
	}
	row, err := s.im.Pool.Put(mvcc.Row{Main: rev, Create: old.Create, Version: old.Version + 1}, []byte(key), []byte(value))
	if err != nil {
		s.t.Fatal(err)
	}
	s.im.Rows, s.last[key] = append(s.im.Rows, row), row
}

func managedBy(manager string, t time.Time) string {
	return fmt.Sprintf(`"managedFields": [{"manager": %q, "operation": "Update", "time": %q}]`, manager, t.Format(time.RFC3339))
}

func (s *store) lease(name, metadata string, renewed time.Time) {
	s.put("/registry/leases/n/"+name, fmt.Sprintf(`{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {%s}, "spec": {"renewTime": %q}}`,
		metadata, renewed.Format("2006-01-02T15:04:05.000000Z")))
}

func (s *store) config(name, metadata, data string) {
	s.put("/registry/configmaps/n/"+name, fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {%s}, "data": {%s}}`, metadata, data))
}

func created(t time.Time) string {
	return fmt.Sprintf(`"creationTimestamp": %q`, t.Format(time.RFC3339))
}

func (s *store) reach() Reach { return Reach{{1, s.im.Revision()}} }

func (s *store) clock() *Clock {
	c, err := Read(s.t.Context(), s.im.Pool, nil, WritesOf(s.im.Rows, s.reach()))
	if err != nil {
		s.t.Fatal(err)
	}
	return c
}

// writer renews a Lease through an API server whose clock is off by skew.
type writer struct{ every, skew float64 }

// simulate has writers work for ten minutes, and returns when each revision was committed.
func simulate(random *rand.Rand, writers []writer, write func(name string, stamp time.Time)) (commits []time.Time) {
	type request struct {
		writer        int
		taken, commit float64
	}
	var all []request
	for i, w := range writers {
		for t := random.Float64() * w.every; t < 600; {
			delay := random.Float64() * min(w.every/2, 0.95)
			all = append(all, request{i, t, t + delay})
			t += w.every * (0.9 + random.Float64()/5)
		}
	}
	slices.SortFunc(all, func(a, b request) int { return at(a.commit).Compare(at(b.commit)) })
	for _, r := range all {
		write(fmt.Sprint("node-", r.writer), at(r.taken+writers[r.writer].skew))
		commits = append(commits, at(r.commit))
	}
	return commits
}

// judge holds the choices for 200 times to the commits, and returns the worst uncertainty.
func judge(t *testing.T, s *store, random *rand.Rand, commits []time.Time) (worst int64) {
	t.Helper()
	c := s.clock()
	for range 200 {
		asked := at(100 + 450*random.Float64())
		p, err := c.Choose(asked, nextYear, s.reach())
		if _, early := errors.AsType[*TooEarlyError](err); early && c.Skew.Unsettled > time.Minute {
			continue
		}
		switch {
		case err != nil:
			t.Fatal(err)
		case commits[p.Revision-1].After(asked):
			t.Fatalf("revision %d is from %s: %s", p.Revision, commits[p.Revision-1], p)
		case p.CompleteUntil == nil:
			t.Fatal(p)
		case int(p.Revision) < len(commits) && commits[p.Revision].Before(*p.CompleteUntil):
			t.Fatalf("the next revision is from %s: %s", commits[p.Revision], p)
		}
		worst = max(worst, *p.UncertaintySeconds)
	}
	if latest, ok := Latest(s.im, nil); !ok || latest.After(commits[len(commits)-1]) {
		t.Fatalf("the last write is from %s, and not %s", commits[len(commits)-1], latest)
	}
	return worst
}

func TestASkewedAPIServerNeverBreaksTheBounds(t *testing.T) {
	for _, c := range []struct {
		name         string
		right, wrong int
		// outvoted is set if the skew must not widen the uncertainty.
		outvoted bool
	}{
		{"one busy voice", 3, 1, true},
		{"one of three servers", 6, 3, true},
		{"one of two servers", 4, 4, false},
		{"the busier of two servers", 4, 5, false},
	} {
		for seed, skew := range []float64{-3600, -30, -5, 5, 30, 3600} {
			t.Run(fmt.Sprint(c.name, " by ", skew), func(t *testing.T) {
				writers := slices.Concat([]writer{{every: 2}}, slices.Repeat([]writer{{every: 10}}, c.right-1),
					[]writer{{0.5, skew}}, slices.Repeat([]writer{{10, skew}}, c.wrong-1))
				s, random := newStore(t), rand.New(rand.NewPCG(uint64(seed), 0))
				commits := simulate(random, writers, func(name string, stamp time.Time) { s.lease(name, managedBy("kubelet", stamp), stamp) })
				worst := judge(t, s, random, commits)
				if far := skew < -10 || skew > 10; c.outvoted && far && worst > 6 {
					t.Errorf("the uncertainty is up to %d s", worst)
				}
			})
		}
	}
}

// Before Kubernetes 1.18, a renewal bears only the client's own time.
func TestASkewedClientIsOutvotedWithoutManagedFields(t *testing.T) {
	for seed, skew := range []float64{-3600, -4, 4, 3600} {
		s, random := newStore(t), rand.New(rand.NewPCG(uint64(seed), 0))
		commits := simulate(random, []writer{{2, 0}, {2, 0}, {10, 0}, {0.2, skew}}, func(name string, stamp time.Time) { s.lease(name, "", stamp) })
		if worst := judge(t, s, random, commits); worst > 6 {
			t.Errorf("with a skew of %v s, the uncertainty is up to %d s", skew, worst)
		}
	}
}

func TestAClientCannotOutvoteTheAPIServerWithManyLeases(t *testing.T) {
	s, random := newStore(t), rand.New(rand.NewPCG(0, 0))
	writers := append([]writer{{every: 2}}, slices.Repeat([]writer{{1, -600}}, 8)...)
	commits := simulate(random, writers, func(name string, stamp time.Time) {
		if name == "node-0" {
			s.lease(name, managedBy("kubelet", stamp), stamp)
		} else {
			s.lease(name, "", stamp)
		}
	})
	if worst := judge(t, s, random, commits); worst > 6 {
		t.Errorf("the uncertainty is up to %d s", worst)
	}
}

func TestWhichWritesBearTheirOwnTime(t *testing.T) {
	first := created(at(0)) + ", " + managedBy("app", at(0))
	for name, c := range map[string]struct {
		metadata, data string
		want           Span
	}{
		"an update":                  {created(at(0)) + ", " + managedBy("app", at(9)), `"a": "2"`, Span{at(9), at(11)}},
		"an edit in the same second": {first, `"a": "2", "b": "1"`, Span{at(0), at(2)}},
		"a removal":                  {first, `"a": "1"`, Span{After: at(0)}},
		"a renamed manager":          {created(at(0)) + ", " + managedBy("other", at(0)), `"a": "1", "b": "1"`, Span{After: at(0)}},
		"a deletion with grace": {
			first + `, "deletionTimestamp": "2026-03-01T13:00:20Z", "deletionGracePeriodSeconds": 3600`, `"a": "1", "b": "1"`, Span{at(20), at(22)},
		},
	} {
		s := newStore(t)
		s.config("x", first, `"a": "1", "b": "1"`)
		s.config("x", c.metadata, c.data)
		if got := s.clock().Of(2); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestLatestLooksPastABusyClient(t *testing.T) {
	s := newStore(t)
	s.config("x", created(at(5))+", "+managedBy("restorer", at(9000)), "")
	for i := range 2 * sampleSize {
		s.lease("wrong", "", at(7200+float64(i)))
	}
	if got, _ := Latest(s.im, nil); !got.Equal(at(5)) {
		t.Errorf("got %s", got)
	}
}

func TestStampsFromLongAgoDoNotCount(t *testing.T) {
	s := newStore(t)
	for i := range 9 {
		s.config(fmt.Sprint("old-", i), created(nextYear)+", "+managedBy(fmt.Sprint("manager-", i), nextYear), "")
	}
	for i := range sampleSize + 50 {
		s.config(fmt.Sprint("new-", i), created(at(float64(i))), "")
	}
	reach := Reach{{s.im.Revision() - 20, s.im.Revision()}}
	c, err := Read(t.Context(), s.im.Pool, nil, WritesOf(s.im.Rows, reach))
	if want := (Span{at(sampleSize + 49), at(sampleSize + 51)}); err != nil || c.Of(s.im.Revision()) != want {
		t.Errorf("got %v, want %v: %v", c.Of(s.im.Revision()), want, err)
	}
}

func TestChooseSaysWhatLimitsIt(t *testing.T) {
	s := newStore(t)
	for i := range 9 {
		s.config(fmt.Sprint(i), created(at(float64(10*(i+1)))), "")
	}
	s.put("/plain", "x")
	c, whole, holed := s.clock(), s.reach(), Reach{}.With(7, 9).With(2, 3).With(3, 4)
	for _, want := range []struct {
		reach       Reach
		asked       float64
		revision    etcd.Revision
		uncertainty int64
		limit       Limit
		says        string
	}{
		{whole, 25, 2, 0, NextWrite, "every write up to then"},
		{whole, 21.5, 1, 2, NextWrite, "uncertainty of 2s"},
		{whole, 22, 2, 0, NextWrite, "uncertainty of 0s"},
		{whole, 200, 9, 110, Unstamped, "from 2026-03-01 12:01:30 UTC on"},
		{holed, 45, 4, 0, NextWrite, "every write up to then"},
		{holed, 65, 4, 15, Gap, "The next is that of 2026-03-01 12:01:12 UTC"},
		{holed, 200, 9, 110, End, "after the last write"},
	} {
		p, err := c.Choose(at(want.asked), nextYear, want.reach)
		if err != nil || p.Revision != want.revision || *p.UncertaintySeconds != want.uncertainty || p.Limit != want.limit ||
			!strings.Contains(p.String(), want.says) {
			t.Errorf("want %v, got %s (%s): %v", want, p, p.Limit, err)
		}
	}
	_, err := c.Choose(at(21), nextYear, holed)
	if early, ok := errors.AsType[*TooEarlyError](err); !ok || !early.Earliest.Equal(at(22)) {
		t.Errorf("before the reach: %v", err)
	}
	if _, err := c.Choose(at(300), at(200), whole); err == nil || !strings.Contains(err.Error(), "in the future") {
		t.Errorf("in the future: %v", err)
	}
	if _, err := c.Choose(at(25), noon.AddDate(-5, 0, 0), whole); err != nil {
		t.Errorf("on a machine whose clock is behind the data: %v", err)
	}
}

func TestAFilesTimeDatesOnlyItsUnstampedEnd(t *testing.T) {
	s := newStore(t)
	s.config("x", created(at(10)), "")
	s.put("/plain", "x")
	for modified, want := range map[float64]etcd.Revision{-500: 1, 9: 1, 15: 2, 29: 1, 5000: 1} {
		c := s.clock()
		c.Saved(2, at(modified))
		if p, err := c.Choose(at(30), nextYear, s.reach()); err != nil || p.Revision != want {
			t.Errorf("with a file from %v: %s: %v", modified, p, err)
		}
	}
}

func TestDataWithoutAClock(t *testing.T) {
	s := newStore(t)
	s.put("/app/config", `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {`+created(noon)+`}}`)
	s.put("/registry/secrets/n/x", "k8s:enc:aescbc:v1:key1:sealed")
	_, err := s.clock().Choose(noon, nextYear, s.reach())
	if _, none := errors.AsType[*NoClockError](err); !none {
		t.Errorf("got %v", err)
	}
	if _, ok := Latest(s.im, nil); ok {
		t.Error("it has a latest time")
	}
}

func TestALastStampThatLeapsPastTheHeartbeats(t *testing.T) {
	for name, c := range map[string]struct {
		last func(s *store)
		want time.Time
	}{
		"a forged update": {func(s *store) { s.config("x", created(at(0))+", "+managedBy("app", at(700)), "") }, at(100)},
		"two of them": {func(s *store) {
			s.config("x", created(at(0))+", "+managedBy("app", at(86400)), "")
			s.config("x", created(at(0))+", "+managedBy("app", at(86401)), "")
		}, at(100)},
		"a new Lease's renewal":   {func(s *store) { s.lease("fast", managedBy("app", at(700)), at(700)) }, at(100)},
		"an update between beats": {func(s *store) { s.config("x", created(at(0))+", "+managedBy("app", at(109)), "") }, at(109)},
		"a creation":              {func(s *store) { s.config("y", created(at(700)), "") }, at(700)},
		"a slower Lease that goes on": {func(s *store) {
			for second := 150.0; second <= 300; second += 50 {
				s.lease("slow", managedBy("app", at(second)), at(second))
			}
		}, at(300)},
	} {
		s := newStore(t)
		s.config("x", created(at(0))+", "+managedBy("app", at(0)), "")
		for second := 0; second <= 100; second += 10 {
			stamp := at(float64(second))
			if s.lease("node", managedBy("kubelet", stamp), stamp); second%50 == 0 {
				s.lease("slow", managedBy("app", stamp), stamp)
			}
		}
		beat := s.im.Revision()
		c.last(s)
		if got, _ := Latest(s.im, nil); !got.Equal(c.want) {
			t.Errorf("%s: the latest time is %s", name, got)
		}
		if !c.want.Equal(at(100)) {
			continue
		}
		if got := Around(s.im, nil, beat+1); got != (Span{After: at(100)}) {
			t.Errorf("%s: it is dated %v", name, got)
		}
		// A later backup, whose stamps have caught up with the wrong one, does not vouch for it.
		reach := s.reach()
		s.put("/plain", "x")
		s.config("z", created(at(90000)), "")
		reach = reach.With(s.im.Revision(), s.im.Revision())
		clock, err := Read(t.Context(), s.im.Pool, nil, WritesOf(s.im.Rows, reach))
		if err != nil {
			t.Fatal(err)
		}
		if p, err := clock.Choose(at(600), nextYear, reach); err != nil || p.Revision != beat || *p.UncertaintySeconds != 500 {
			t.Errorf("%s: %s: %v", name, p, err)
		}
	}
}
