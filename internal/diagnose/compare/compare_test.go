package compare_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/compare"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// backups are a, b and c, at one index and revision.
func backups(proof *recovery.Proof) []*diagnose.Case {
	members := xslices.Map([]string{"a", "b", "c"}, func(name string) *facts.Source {
		db := &facts.DB{Size: 1 << 20, Metas: [2]bolt.Meta{{Valid: true}}, Checksum: source.GoodChecksum, Index: 100, Revision: 50}
		return &facts.Source{Header: source.Header{Name: name, Kind: source.Backup}, DB: db}
	})
	return diagnose.Cases(&facts.Survey{Members: members, Joint: proof}, diagnose.Options{})
}

// proofOf gives the verdicts to a, b and c in turn.
func proofOf(verdicts ...verdict.Verdict) *recovery.Proof {
	for i := range verdicts {
		verdicts[i].Source, verdicts[i].File = string(rune('a'+i)), source.DBName
	}
	return &recovery.Proof{Best: "a", Verdicts: verdicts}
}

func inConflict(p *recovery.Proof) *recovery.Proof {
	p.Conflict = &verdict.Conflict{Dispute: verdict.Differ}
	return p
}

var right = verdict.Verdict{State: verdict.Verified}

func wrongFrom(index etcd.Index, revision etcd.Revision) verdict.Verdict {
	return verdict.Verdict{State: verdict.Diverged, FirstIndex: index, FirstRevision: revision}
}

func TestStandings(t *testing.T) {
	behind := func(in *compare.Input) { in.Cases[2].DB.Index, in.Cases[2].DB.Revision = 60, 30 }
	for _, c := range []struct {
		name   string
		proof  *recovery.Proof
		change func(*compare.Input)
		states string
		best   string
		first  compare.Divergence
	}{
		{name: "all agree", proof: proofOf(right, right, right), states: "[agrees agrees agrees]", best: "a"},
		{name: "one has no verdict", proof: proofOf(right, right), states: "[agrees agrees not compared]", best: "a"},
		{name: "none agrees in a conflict", proof: inConflict(proofOf(right, right, right)), states: "[disputed disputed disputed]"},
		{
			name: "a wrong source is never the best", proof: proofOf(wrongFrom(9, 5)),
			states: "[diverged not compared not compared]", first: compare.Divergence{Index: 9, Revision: 5},
		},
		{
			name: "the earliest revision is first, with or without its index", proof: proofOf(right, wrongFrom(20, 9), wrongFrom(0, 4)),
			states: "[agrees diverged diverged]", best: "a", first: compare.Divergence{Revision: 4},
		},
		{
			name: "a fork of the logs comes earlier still", proof: proofOf(right, right, wrongFrom(20, 9)),
			change: func(in *compare.Input) { in.Fork = compare.Divergence{Index: 7, Entry: "put /a"} },
			states: "[agrees agrees diverged]", best: "a", first: compare.Divergence{Index: 7, Revision: 9, Entry: "put /a"},
		},
		{name: "behind, with no log between", proof: proofOf(right, right, right), change: behind, states: "[agrees agrees unconfirmed]",
			best: "a"},
		{
			name: "behind, with the log between", proof: proofOf(right, right, right), states: "[agrees agrees agrees]", best: "a",
			change: func(in *compare.Input) {
				behind(in)
				in.Cases[0].WAL = &facts.WAL{Runs: []etcd.Span{{First: 61, Last: 100}}}
			},
		},
		{
			name:   "unlinked in its bundle",
			proof:  proofOf(right, right, right),
			change: func(in *compare.Input) { in.Unlinked = []string{"b"} },
			states: "[agrees unconfirmed agrees]", best: "a",
		},
	} {
		in := compare.Input{Cases: backups(c.proof), Proof: c.proof}
		if c.change != nil {
			c.change(&in)
		}
		r := compare.Run(in)
		states := fmt.Sprint(xslices.Map(r.Standings, func(s compare.Standing) compare.State { return s.State }))
		if states != c.states || r.Best != c.best || r.First != c.first {
			t.Errorf("%s: got %s, the best %q, first %+v", c.name, states, r.Best, r.First)
		}
	}
}

func TestWhoHasAKeyThatDiffers(t *testing.T) {
	// c is damaged, so nothing is claimed of it.
	for state, want := range map[verdict.KeyState][]string{verdict.Extra: {"b"}, verdict.Missing: {"a"}, verdict.Changed: {"a", "b"}} {
		wrong := verdict.Verdict{State: verdict.Diverged, Keys: []verdict.KeyDiff{{Key: "/k", State: state}}}
		proof := proofOf(right, wrong, verdict.Verdict{State: verdict.Damaged})
		r := compare.Run(compare.Input{Cases: backups(proof), Proof: proof})
		if len(r.Differences) != 1 || !slices.Equal(r.Differences[0].PresentOn, want) {
			t.Errorf("%s on b: got %+v, want it present on %q", state, r.Differences, want)
		}
	}
}

func TestAComparisonDoesNotAdviseItself(t *testing.T) {
	proof := inConflict(proofOf(right, right, right))
	cases := backups(proof)
	if way := diagnose.Run(cases)[0].WayOut; fmt.Sprintf("%T", way) != fmt.Sprintf("%T", advice.Comparison{}) {
		t.Fatalf("diagnose advises %#v", way)
	}
	findings := compare.Findings(cases, proof)
	if way, ok := findings[0].WayOut.(advice.ChoiceOfSource); !ok || !slices.Equal(way.Sources, []string{"a", "b", "c"}) {
		t.Errorf("compare advises %#v", findings[0].WayOut)
	}
}
