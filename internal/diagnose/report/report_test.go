package report

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/compare"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func TestBriefNames(t *testing.T) {
	for sources, want := range map[string]string{
		"m1 backup.db /var/lib/etcd":                                  "m1 backup.db /var/lib/etcd",
		"/var/lib/etcd ssh://cp2/var/lib/etcd ssh://root@cp3:22/data": "/var/lib/etcd cp2 cp3",
		"/mnt/incident-2026/copies/m1/ /mnt/incident-2026/copies/m2":  ".../m1 .../m2",
		"/mnt/incident/cp1/lib/etcd /mnt/incident/cp2/lib/etcd":       ".../cp1/lib/etcd .../cp2/lib/etcd",
		"ssh://cp1/var/lib/etcd ssh://cp1/var/backups/nightly.db":     "cp1:.../etcd cp1:.../nightly.db",
		"ssh://cp1:22/var/lib/etcd ssh://cp1:23/var/lib/etcd":         "ssh://cp1:22/var/lib/etcd ssh://cp1:23/var/lib/etcd",
		"cp2 ssh://cp2/etcd":             "cp2 ssh://cp2/etcd",
		"a-backup-with-a-long-name.db":   "a-backup-with-a-long-name.db",
		"./a-backup-with-a-long-name.db": "./a-backup-with-a-long-name.db",
	} {
		full := strings.Fields(sources)
		if got := strings.Join(xslices.Map(full, BriefNames(full).Of), " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", sources, got, want)
		}
	}
}

func TestEveryOutlookHasWords(t *testing.T) {
	for outlook := diagnose.Running; outlook <= diagnose.StartsSound; outlook++ {
		if outlookWords[outlook].one == "" {
			t.Errorf("outlook %d has none", outlook)
		}
	}
}

func TestVerdictPutsBadNewsFirst(t *testing.T) {
	// A name that holds the word "sound" must not affect the order.
	members := xslices.Map([]string{"a", "sound.db", "b"}, func(name string) *facts.Source {
		return &facts.Source{Header: source.Header{Name: name, Kind: source.Backup}}
	})
	findings := []diagnose.Finding{{Source: "sound.db", Problem: diagnose.Problem{Severity: diagnose.Error}}}
	got := Verdict(diagnose.Cases(&facts.Survey{Members: members}, diagnose.Options{}), findings)
	if want := "sound.db is damaged. a and b are sound."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestComparisonVerdict(t *testing.T) {
	a, b := compare.Standing{Source: "a", State: compare.Agrees}, compare.Standing{Source: "b", State: compare.Agrees}
	c := func(state compare.State, grounds verdict.Grounds) compare.Standing {
		return compare.Standing{Source: "c", State: state, Grounds: grounds}
	}
	for want, r := range map[string]compare.Result{
		"a and b agree. The best source is a": {Standings: []compare.Standing{a, b}, Best: "a"},
		"c is corrupt, as shown by replaying the log. The best": {Standings: []compare.Standing{a, c(verdict.Corrupt, verdict.ByReplay)},
			Best: "a"},
		"that is a vote and not a proof. a and b agree.": {Standings: []compare.Standing{a, b,
			c(verdict.Diverged, verdict.ByMajority)}},
		"The keys of c could not be compared. No source is right": {Standings: []compare.Standing{c(verdict.Damaged, "")}},
	} {
		if got := ComparisonVerdict(r, &recovery.Proof{}); !strings.Contains(got, want) {
			t.Errorf("want %q in %q", want, got)
		}
	}
}

func TestRisksNameSourcesOnlyWhereTheyDiffer(t *testing.T) {
	at := func(source string, severity diagnose.Severity, risk string) Finding {
		return Finding{Source: source, Severity: severity, Risk: risk}
	}
	for want, findings := range map[string][]Finding{
		"safe":                  {at("a", diagnose.Error, "safe"), at("b", diagnose.Error, "safe"), at("c", diagnose.Info, "lost")},
		"safe|lost":             {at("a", diagnose.Error, "safe"), at("a", diagnose.Warning, "lost"), at("a", diagnose.Error, "")},
		"a and c: safe|b: lost": {at("a", diagnose.Error, "safe"), at("b", diagnose.Error, "lost"), at("c", diagnose.Error, "safe")},
	} {
		if got := strings.Join(NewDigest(findings, nil).Risks, "|"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestGroupsSayOnceWhatIsShared(t *testing.T) {
	stale := func(source, summary string, evidence ...string) Finding {
		return Finding{
			ID: "stale", Severity: diagnose.Error, Source: source, Summary: summary, Evidence: evidence, Prevent: []string{"fsync"},
		}
	}
	last := stale("ssh://c/x", "It is blank.", "index 0", "snapshot 9")
	last.Consequences = []string{"it dies"}
	got := NewDigest([]Finding{
		stale("a", "It is behind.", "index 5", "snapshot 9"),
		{ID: "full", Severity: diagnose.Error, Source: "a", Summary: "It is full.", Prevent: []string{"fsync", "quota"}},
		stale("b", "It is behind.", "index 5", "snapshot 9"),
		last,
	}, Names{"ssh://c/x": "c"}).Groups
	want := []Group{{
		ID: "stale", Severity: diagnose.Error, Sources: "a, b and c",
		Summaries:    []string{"a and b: It is behind.", "c: It is blank."},
		Evidence:     []string{"snapshot 9", "a and b: index 5", "c: index 0"},
		Consequences: []string{"c: it dies"},
		Prevent:      []string{"fsync"},
	}, {
		ID: "full", Severity: diagnose.Error, Sources: "a", Summaries: []string{"It is full."}, Prevent: []string{"quota"},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestStepsGiveEachCommandOnce(t *testing.T) {
	got := NewDigest([]Finding{
		{Severity: diagnose.Error, Next: []string{"stop a", "repair a"}},
		{Severity: diagnose.Error, Next: []string{"stop a", "repair a"}},
		{Severity: diagnose.Warning, Advice: "Upgrade."},
		{Severity: diagnose.Warning, Next: []string{"repair b"}},
		{Severity: diagnose.Info, Next: []string{"cleanup a"}},
	}, nil).Steps
	want := []Step{{Next: []string{"stop a", "repair a", "repair b"}}, {Advice: "Upgrade."}}
	if !slices.EqualFunc(got, want, func(a, b Step) bool { return a.Advice == b.Advice && slices.Equal(a.Next, b.Next) }) {
		t.Errorf("got %q, want %q", got, want)
	}
}
