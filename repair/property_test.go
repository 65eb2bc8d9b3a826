package repair_test

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func TestMain(m *testing.M) {
	// Each check runs real etcd twice, so a run draws only a few, and new ones each time. A failure prints its
	// -rapid.seed, and -rapid.checks asks for more.
	for name, value := range map[string]string{"rapid.checks": "12", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// For any workload, and any older copy of the db that the WAL reaches, repair gives the undamaged member's hash.
func TestRepairOfAnOlderDBGivesTheUndamagedHash(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		version, seed := rapid.SampledFrom(fixtures.Current).Draw(r, "version"), rapid.Uint64().Draw(r, "seed")
		before, after := rapid.IntRange(0, 300).Draw(r, "requests before the copy"), rapid.IntRange(25, 300).Draw(r, "requests after it")
		purged, killed := rapid.Bool().Draw(r, "purged"), rapid.Bool().Draw(r, "killed")

		c := fixtures.NewCluster(t, version, 1, seed, "--snapshot-count=10").Start()
		defer c.Kill()
		m := c.Members[0]
		if purged {
			c.Write(100).CutSegment()
		}
		older := c.Write(before).Backup()
		want, err := c.Write(after).Client().HashKV(t.Context(), m.ClientURL, 0)
		fixtures.Must(t, err)
		if killed {
			c.Kill()
		}
		c.Stop()
		if fixtures.CopyTo(t, older, fixtures.DB(m.Dir)); purged {
			fixtures.Remove(t, fixtures.Segments(t, m.Dir)[0])
		}

		p, err := repair.Member(t.Context(), m.Dir, repair.Options{Consent: repair.Consent{Apply: true}})
		if err != nil || p.Status != "done" {
			r.Fatalf("repair gave %+v, %v", p, err)
		}
		c.Start().Members[0].Served()
		got, err := c.Client().HashKV(t.Context(), m.ClientURL, 0)
		fixtures.Must(t, err)
		if !slices.Equal([]int64{int64(got.Hash), got.CompactRevision, got.Header.Revision}, []int64{int64(want.Hash), want.CompactRevision, want.Header.Revision}) {
			r.Fatalf("real etcd has %v after the repair, and had %v before the damage", got, want)
		}
	})
}
