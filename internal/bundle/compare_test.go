package bundle_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// onBranch is the bundle of a member whose trail has the indices from first to last. Branches part after index 100.
func onBranch(name string, branch mvcc.Digest, first, last etcd.Index) *bundle.Bundle {
	proof := &recovery.Proof{Index: last, Verdicts: []verdict.Verdict{{Source: name, File: source.DBName, State: verdict.Verified}}}
	for index := first; index <= last; index++ {
		c := measure.Checkpoint{Index: index}
		if index > 100 {
			c.Digest = branch
		}
		proof.Trail = append(proof.Trail, c)
	}
	m := &facts.Source{Header: source.Header{Name: name, Kind: source.DataDir}, DB: &facts.DB{Index: last}, Proof: proof}
	m.Membership.Members = []etcd.Member{{ID: 1}, {ID: 2}, {ID: 3}}
	if id := slices.Index([]string{"m1", "m2", "m3"}, name) + 1; id > 0 {
		m.WAL = &facts.WAL{Summary: wal.Summary{Member: etcd.ID(id)}, End: wal.Position{Index: last}}
	}
	return &bundle.Bundle{Members: []bundle.Member{{Facts: m}}}
}

func TestOnlyASourceThatReachesADifferenceVotesOnIt(t *testing.T) {
	for last, want := range map[etcd.Index]string{
		100: "[disputed disputed verified], conflict true",
		115: "[verified diverged verified], conflict false",
	} {
		joined, err := bundle.Join([]*bundle.Bundle{onBranch("m1", 1, 90, 120), onBranch("m2", 2, 110, 300), onBranch("m3", 1, 90, last)})
		fixtures.Must(t, err)
		p := joined.Joint.Proof
		if got := fmt.Sprint(xslices.Map(p.Verdicts, func(v verdict.Verdict) verdict.State { return v.State }), ", conflict ", p.Conflict != nil); got != want {
			t.Errorf("with m3 at index %d: got %s, want %s", last, got, want)
		}
	}
}

func TestABackupAddsNoVoteToTheMemberThatItMayBeOf(t *testing.T) {
	backup := onBranch("backup.db", 1, 115, 115)
	backup.Members[0].Facts.Kind = source.Backup
	joined, err := bundle.Join([]*bundle.Bundle{onBranch("m1", 1, 90, 120), onBranch("m2", 2, 110, 300), backup})
	fixtures.Must(t, err)
	if p := joined.Joint.Proof; p.Conflict == nil || !slices.ContainsFunc(p.Verdicts, func(v verdict.Verdict) bool { return v.Source == "m2" && v.State == verdict.Disputed }) {
		t.Errorf("want a conflict, and m2 disputed: %+v", p)
	}
}
