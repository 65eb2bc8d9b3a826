package decide_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// Each file in testdata is a list of scenes, with the decision that each should give. Repair names a member whose
// repair is described too.
func TestTables(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.yaml")
	if len(files) == 0 {
		t.Fatal("there are no tables")
	}
	for _, file := range files {
		var rows []struct {
			scene
			Case, Repair string
			Want         []string
		}
		content, err := os.ReadFile(file)
		if err == nil {
			err = yaml.UnmarshalStrict(content, &rows)
		}
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		for _, row := range rows {
			t.Run(filepath.Base(file)+"/"+row.Case, func(t *testing.T) {
				d := row.decide()
				got := describe(d)
				for _, r := range d.Repairs {
					if r.Source == row.Repair {
						got = append(got, describeRepair(r))
					}
				}
				if !slices.Equal(got, row.Want) {
					t.Errorf("got\n\t%s\nwant\n\t%s", strings.Join(got, "\n\t"), strings.Join(row.Want, "\n\t"))
				}
			})
		}
	}
}

// end is the last acknowledged entry of every drawn cluster.
const end = 100

// cluster draws what a cluster has left behind, with no fault: each member's dir, of which a majority reach the end, and
// some backups.
func cluster(t *rapid.T) scene {
	s := scene{Voters: rapid.SampledFrom([]int{1, 3, 5}).Draw(t, "voters"), Learners: rapid.IntRange(0, 1).Draw(t, "learners")}
	index := func(low, high etcd.Index, label string) etcd.Index {
		return etcd.Index(rapid.IntRange(int(low), int(high)).Draw(t, label))
	}
	for n := 1; n <= s.Voters+s.Learners; n++ {
		last := etcd.Index(end)
		if n > etcd.Quorum(s.Voters) {
			last = index(30, end, "last")
		}
		first := index(20, last, "first")
		s.Sources = append(s.Sources, given{Name: fmt.Sprint("m", n), Of: n, Log: [2]etcd.Index{first, last}, DB: index(first, last, "db")})
	}
	for n := range rapid.IntRange(0, 2).Draw(t, "backups") {
		s.Sources = append(s.Sources, given{Name: fmt.Sprint("backup", n), DB: index(5, end, "db")})
	}
	return s
}

// incident draws some of a cluster's sources with faults, and returns the others as they were.
func incident(t *rapid.T) (s scene, spare []given) {
	s = cluster(t)
	all := rapid.Permutation(s.Sources).Draw(t, "order")
	n := rapid.IntRange(1, len(all)).Draw(t, "given")
	s.Sources, spare = all[:n:n], all[n:]
	for i := range s.Sources {
		switch g := &s.Sources[i]; rapid.IntRange(0, 9).Draw(t, "fault") {
		case 0:
			g.Odd = 3
		case 1:
			g.Damaged = true
		case 2:
			g.Skipped = g.DB * etcd.Index(min(g.Of, 1))
		case 3:
			g.DB *= etcd.Index(1 - min(g.Of, 1))
		case 4:
			g.Ending = wal.Truncated
		}
	}
	if rapid.IntRange(0, 4).Draw(t, "trusts") == 0 {
		s.Trust = s.Sources[0].Name
	}
	return s, spare
}

func TestTheOrderOfTheSourcesDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, _ := incident(t)
		want := s.decide()
		s.Sources = rapid.Permutation(s.Sources).Draw(t, "again")
		if got := s.decide(); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %q, and before %q", describe(got), describe(want))
		}
	})
}

// outcome is what an operator would act on: whether there is a result, how far it reaches and whether it is whole.
type outcome struct {
	conflict, odd, complete bool
	index                   etcd.Index
}

func outcomeOf(s scene, d decide.Decision) outcome {
	o := outcome{conflict: d.Conflict != nil, index: d.End.Index}
	o.complete = !o.conflict && !d.Nothing && len(d.Losses)+len(d.ClusterLosses) == 0
	o.odd = slices.ContainsFunc(s.Sources, func(g given) bool { return g.Name == d.Replica.Source && g.Odd != 0 })
	return o
}

func TestADuplicateChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, _ := incident(t)
		before := s.decide()
		twin := rapid.SampledFrom(s.Sources).Draw(t, "twin")
		twin.Name = rapid.SampledFrom([]string{"a copy", "the copy"}).Draw(t, "name")
		more := s
		more.Sources = append(slices.Clip(s.Sources), twin)
		after := more.decide()
		if got, want := outcomeOf(more, after), outcomeOf(s, before); got != want {
			t.Fatalf("got %q, and before %q", describe(after), describe(before))
		}
		for _, v := range before.Verdicts {
			same := func(other verdict.Verdict) bool { return other.Source == v.Source && other.State == v.State }
			if !slices.ContainsFunc(after.Verdicts, same) {
				t.Fatalf("the verdict on %s has changed: got %q, and before %q", v.Source, describe(after), describe(before))
			}
		}
	})
}

func TestAFurtherSoundSourceNeverMakesTheResultWorse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, spare := incident(t)
		s.Trust = ""
		if len(spare) == 0 {
			t.Skip()
		}
		more := s
		more.Sources = append(slices.Clip(s.Sources), spare[0])
		before, after := s.decide(), more.decide()
		was, is := outcomeOf(s, before), outcomeOf(more, after)
		anyOdd := slices.ContainsFunc(s.Sources, func(g given) bool { return g.Odd != 0 })
		anyDir := slices.ContainsFunc(s.Sources, func(g given) bool { return g.Of != 0 })
		switch {
		case is.odd && is.complete && !was.odd:
			t.Fatalf("it makes the result wrong: got %q, and before %q", describe(after), describe(before))
		case anyOdd || was.conflict:
			// It may bring to light a difference that nothing decides.
		case is.conflict && after.Conflict.Dispute == verdict.NoLink && !was.complete:
			// Safety rule 9: a backup that nothing ties to the log cannot be told from another cluster's.
		case is.conflict, is.index < was.index, anyDir && was.complete && !is.complete:
			t.Fatalf("got %q, and before %q", describe(after), describe(before))
		}
	})
}

func TestWhatIsCalledCompleteIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, _ := incident(t)
		s.Trust = ""
		d := s.decide()
		o, odd := outcomeOf(s, d), 0
		for _, g := range s.Sources {
			if g.Odd != 0 && g.Of != 0 && g.Of <= s.Voters {
				odd++
			}
		}
		if anyDir := slices.ContainsFunc(s.Sources, func(g given) bool { return g.Of != 0 }); o.complete && anyDir && o.index != end {
			t.Fatalf("it ends early: %q", describe(d))
		}
		for _, g := range s.Sources {
			sound := g.DB != 0 && g.Odd == 0 && g.Skipped == 0 && !g.Damaged
			blamed := slices.ContainsFunc(d.Verdicts, func(v verdict.Verdict) bool { return v.Source == g.Name && v.State.Wrong() })
			if outvoted := odd >= max(2, etcd.Quorum(s.Voters)); sound && !outvoted && (blamed || o.odd && !o.conflict) {
				t.Fatalf("%s is overruled: %q", g.Name, describe(d))
			}
		}
	})
}
