package diagnose

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// run applies one rule to a data dir that is the only source.
func run(id string, m facts.Source) *Problem {
	m.Kind = source.DataDir
	c := &Case{Source: &m}
	c.Cases = []*Case{c}
	return All()[slices.IndexFunc(All(), func(r Rule) bool { return r.ID == id })].Run(c)
}

func want(t *testing.T, got []string, lines ...string) {
	t.Helper()
	if !slices.Equal(got, lines) {
		t.Fatalf("got %q, want %q", got, lines)
	}
}

func commands(p *Problem) []string { return shell.Remote{}.FormatAll(advice.Spell(p.WayOut).Commands) }

func TestV2KeyInBothSnapshotAndLog(t *testing.T) {
	want(t, run("v2-content", facts.Source{V2InSnap: []string{"/a", "/b"}, V2InLog: []string{"/a"}}).Evidence, "v2 key /a", "v2 key /b")
}

func TestArchiveIsNotMovedAside(t *testing.T) {
	want(t, commands(run("half-bootstrapped", facts.Source{WAL: &facts.WAL{}})))
}
