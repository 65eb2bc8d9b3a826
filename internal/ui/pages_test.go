package ui

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// screen is what a terminal shows of a page and of the notes that came before it, standard error included.
func screen(t *testing.T, write func(*Page), notes ...string) string {
	t.Helper()
	var out strings.Builder
	terminal := NewTerminal(&out)
	terminal.HoldNotes()
	for _, note := range notes {
		terminal.Note(note)
	}
	p := terminal.NewPage(&out)
	write(p)
	if err := p.Flush(); err != nil {
		t.Fatal(err)
	}
	terminal.ReleaseNotes()
	return out.String()
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if want = strings.TrimPrefix(want, "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestDiagnosisStartsWithTheVerdictAndEndsWithTheCommand(t *testing.T) {
	const a, b = "ssh://cp1/var/lib/etcd", "ssh://cp2/var/lib/etcd"
	r := &inspect.Report{Verdict: a + " and " + b + " will not start."}
	for _, name := range []string{a, b} {
		r.Members = append(r.Members, inspect.Member{Source: name, Kind: "data-dir", Starts: new(false), LastIndex: new(uint64(9))})
		r.Findings = append(r.Findings, inspect.Finding{
			ID: "db-missing-or-blank", Severity: inspect.SeverityError, Source: name, Summary: "The db is missing.",
			Evidence: []string{"there is no member/snap/db"},
			Risk:     "Nothing is lost.",
			Next:     []string{"etcd-rescue repair " + name},
		})
	}
	wantText(t, screen(t, func(p *Page) { Diagnosis(p, r) }, "Found etcd in a static pod"), `
ssh://cp1/var/lib/etcd and ssh://cp2/var/lib/etcd will not start.
Nothing is lost.

Found etcd in a static pod

SOURCE  ETCD  STARTS  SNAPSHOT  CONSISTENT  COMMIT  LAST  REVISION  ROWS CHECKED
cp1     -     no      -         -           -       9     -         structure only
cp2     -     no      -         -           -       9     -         structure only

ERROR db-missing-or-blank: cp1 and cp2
  The db is missing.
  Evidence  there is no member/snap/db

Next:
  etcd-rescue repair ssh://cp1/var/lib/etcd
  etcd-rescue repair ssh://cp2/var/lib/etcd
`)
}

func TestComparisonSaysCorruptAndLeavesOutAnUnknownIndex(t *testing.T) {
	c := &inspect.Comparison{
		Verdict: "b is corrupt.", FirstDivergentRevision: new(int64(35)),
		Sources: []inspect.Standing{
			{Member: inspect.Member{Source: "a", Kind: "kine"}, State: inspect.StateAgrees},
			{Member: inspect.Member{Source: "b", Kind: "kine"}, State: inspect.StateCorrupt},
		},
		Differences: []inspect.Difference{{Key: "/app/old", Resource: "/app/", On: map[string]string{"b": "changed"}}},
	}
	wantText(t, screen(t, func(p *Page) { Comparison(p, c) }), `
b is corrupt.

SOURCE  STATE    REVISION
a       agrees   -
b       corrupt  -

The first difference that still shows is at revision 35.

RESOURCE  DIFFERENCE    KEYS  SUCH AS
/app/     changed on b  1     /app/old
1 key in all; -o json lists each.
`)
}

func TestDeletionsGiveCausesInWords(t *testing.T) {
	r := &inspect.DeletionReport{
		Reach: "The sources hold every change.",
		Deletions: []inspect.Deletion{
			{Key: "/registry/pods/shop/web", Cause: inspect.CauseNamespaceDeleted, Cascade: 1},
			{Key: "/other", Cause: inspect.CauseLeaseEnded, Cascade: 2},
			{Key: "/registry/namespaces/shop", Cause: inspect.CauseDirect, Cascade: 1},
		},
		Cascades: []inspect.Cascade{
			{ID: 1, Summary: "shop", Cause: inspect.CauseDirect, LastRevision: new(int64(8)), Keys: 2, StillGone: 1, Undelete: "undelete"},
			{ID: 2},
		},
	}
	wantText(t, screen(t, func(p *Page) { Deletions(p, r, 1) }), `
Found 3 deletions in 2 cascades. The most serious: shop. The sources hold every change.

1. shop
   Likely cause  someone deleted it
   Revision      8
   Time          unknown: etcd records no time, and no nearby value has one
   Deleted       /registry/namespaces/shop
                 /registry/pods/shop/web, because its namespace was deleted
   Since then    1 of 2 keys created again
   Reverse       undelete

and 1 more; --limit 0 shows all, and --prefix or --since narrows them.

Next: to reverse number 1 and keep all that was written since:
  undelete
`)
}

func TestHistoryShowsTheFirstVersionOfEachLifeInFull(t *testing.T) {
	inWAL := []inspect.Part{inspect.InWAL}
	h := &inspect.KeyHistory{Key: "/k", Versions: []inspect.KeyVersion{
		{Revision: new(int64(2)), Index: new(uint64(5)), Created: true, Value: []byte("one"), FoundIn: inWAL, Sources: []string{"m1"}},
		{Index: new(uint64(6)), Value: []byte("two"), Diff: []string{"- one", "+ two"}},
		{Deleted: true},
		{Revision: new(int64(9)), Value: []byte("three")},
	}}
	wantText(t, screen(t, func(p *Page) { History(p, h) }), `
/k exists. The sources hold 4 changes to it.

revision 2, index 5: created, found in wal (m1)
  one

index 6: written
  - one
  + two

at an unknown revision: deleted; no file records it, but the key is gone

revision 9: written
  three
`)
}

func TestPageWrapsProseAndEscapesEverything(t *testing.T) {
	long := strings.Repeat("x", 60)
	for want, write := range map[string]func(*Page){
		"Note: " + long + "\n      " + long + "\n": func(p *Page) { p.Prose("Note: ", long+" "+long) },
		"Run:\n  " + long + " " + long + "\n":      func(p *Page) { p.Commands("Run:", []string{long + " " + long}) },
		"":                                         func(p *Page) { p.Commands("Run:", nil) },
		"A: a\\x1b\n   b\\x0a\n":                   func(p *Page) { p.List("A: ", []string{"a\x1b", "b\n"}) },
		"a\\x09b  c\n":                             func(p *Page) { p.Table([][]string{{"a\tb", "c"}}) },
		"a\n\tb\\x07\n":                            func(p *Page) { p.Block("a\n\tb\a\n") },
	} {
		wantText(t, screen(t, write), want)
	}
}

func TestNotesPrintAtOnceUnlessHeld(t *testing.T) {
	var out strings.Builder
	NewTerminal(&out).Note("Stopping etcd.\x1b")
	wantText(t, out.String(), "Stopping etcd.\\x1b\n")
}

func TestErrorKeepsItsCauseOnOneLine(t *testing.T) {
	var out strings.Builder
	refusal := errs.Refusef(errs.InUse, "etcd is running\non cp1").
		Because("Nothing was changed.").Try(shell.Rescue("diagnose", "ssh://cp1/x"))
	Error(&out, refusal, shell.Remote{Sudo: true})
	wantText(t, out.String(), `
refused: etcd is running; on cp1
  Nothing was changed.
Next:
  etcd-rescue diagnose ssh://cp1/x --sudo
`)
}
