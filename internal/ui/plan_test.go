package ui

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func printPlan(t *testing.T, pl *repair.Plan) string {
	var out strings.Builder
	page := NewPage(&out)
	page.Plan(pl, []string{"restore", "--apply", "--", "m1"}, shell.Remote{})
	if err := page.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestPlanOffersToApplyOnlyWhatCanGoAhead(t *testing.T) {
	const apply = "  etcd-rescue restore --apply -- m1\n"
	for name, c := range map[string]struct {
		blocker repair.Blocker
		ending  string
	}{
		"a flag lifts it":      {repair.Blocker{Flag: "--yes"}, "To go ahead:\n  etcd-rescue restore --apply --yes -- m1\n"},
		"a command lifts it":   {repair.Blocker{Commands: []string{"stop"}}, "To go ahead:\n  stop &&\n" + apply},
		"a command of our own": {repair.Blocker{Commands: []string{"etcd-rescue undo"}}, "  etcd-rescue undo &&\n" + apply},
		"another way":          {repair.Blocker{Commands: []string{"other"}, Instead: true}, "Instead:\n  other\n"},
		"nothing lifts it":     {repair.Blocker{Reason: "it is full"}, "Blocked: it is full.\n"},
	} {
		if got := printPlan(t, &repair.Plan{Status: repair.Planned, Blockers: []repair.Blocker{c.blocker}}); !strings.HasSuffix(got, c.ending) {
			t.Errorf("%s:\n%s", name, got)
		}
	}
}

func TestPlanSaysOnceWhatIsTheSameOnAll(t *testing.T) {
	const cp1, cp2 = "ssh://root@cp1/var/lib/etcd", "ssh://root@cp2/var/lib/etcd"
	got := printPlan(t, &repair.Plan{
		Status: repair.Planned, Summary: "Restore them.",
		Data:   &repair.Data{Source: cp1, Why: "it reaches 9; " + cp2 + " reaches 8"},
		Losses: []repair.Loss{{Kind: repair.LossTooFewLogs, Text: "one log is missing"}},
		Steps:  []string{"Take the db of " + cp1 + "."},
		Places: []repair.Place{{Place: cp1, Kept: cp1 + "/etcd-rescue"}, {Place: cp2, Kept: cp2 + "/etcd-rescue"}},
	})
	for _, want := range []string{
		"Data lost: possibly", "Source:    cp1, since it reaches 9; cp2 reaches 8.", "1. Take the db of cp1.",
		"The originals are kept in etcd-rescue/ in each place.",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func TestManyRisksOfOneSortDoNotHideTheNext(t *testing.T) {
	pl := &repair.Plan{Status: repair.Planned, Data: &repair.Data{}, Outlook: "Much is missing."}
	for range 100 {
		pl.AtRisk = append(pl.AtRisk, repair.Risk{Effect: repair.EffectRequestsFail, Why: "A namespace"})
	}
	pl.AtRisk = append(pl.AtRisk, repair.Risk{Effect: repair.EffectPodsCannotStart, Why: "A Secret"},
		repair.Risk{Effect: repair.EffectRemade, Why: "A ReplicaSet"})
	out := printPlan(t, pl)
	for phrase, want := range map[string]int{"A namespace": 2, "A Secret": 1, "And 98 more": 1, "A ReplicaSet": 0, "replace 1 missing owner": 1} {
		if got := strings.Count(out, phrase); got != want {
			t.Errorf("%q is there %d times, not %d:\n%s", phrase, got, want, out)
		}
	}
}
