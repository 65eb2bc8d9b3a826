package diagnose

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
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

func underNoSpace(db *facts.DB) *Problem {
	return run("nospace", facts.Source{
		DB: db, Alarms: []etcd.Alarm{{Type: etcd.NoSpace}}, HostFacts: facts.HostFacts{Holder: &source.Holder{}},
	})
}

func TestNoSpaceThatOnlyTheLogShows(t *testing.T) {
	want(t, commands(underNoSpace(nil))[:1], "etcdctl compact --physical REVISION")
}

func TestNoSpaceWithNoKeyLeft(t *testing.T) {
	db := &facts.DB{Metas: [2]bolt.Meta{{Valid: true}}, Size: 20 << 10, Index: 9, Revision: 7, Keys: &facts.Keys{Packed: 20 << 10}}
	db.Allocated = db.Keys.Packed
	want(t, commands(underNoSpace(db))[:1], "etcdctl compact --physical 7")
}

func TestV2KeyInBothSnapshotAndLog(t *testing.T) {
	want(t, run("v2-content", facts.Source{V2InSnap: []string{"/a", "/b"}, V2InLog: []string{"/a"}}).Evidence, "v2 key /a", "v2 key /b")
}

func TestArchiveIsNotMovedAside(t *testing.T) {
	want(t, commands(run("half-bootstrapped", facts.Source{WAL: &facts.WAL{}})))
}
