package diagnose

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

func TestBucketFindingsFromFactsWithoutEras(t *testing.T) {
	first := etcd.Member{ID: 1, Name: "a", PeerURLs: []string{"http://a"}}
	joiner := etcd.Member{ID: 2, PeerURLs: []string{"http://b"}, Learner: true}
	zombie := etcd.Member{ID: 3, Name: "gone", PeerURLs: []string{"http://a"}}
	log := &facts.WAL{First: 1, Runs: []etcd.Span{{First: 1, Last: 9}}, ConfChanges: []wal.ConfChange{
		{Index: 1, Change: wal.AddMember, Member: first},
		{Index: 4, Change: wal.AddMember, Member: joiner},
		{Index: 6, Change: wal.PromoteMember, Member: etcd.Member{ID: 2}},
	}}
	log.End.Index = 9
	db := &facts.DB{
		Size: 1 << 20, Metas: [2]bolt.Meta{{Valid: true}}, Index: 9, Term: 2,
		Membership: etcd.Membership{Members: []etcd.Member{first, joiner, zombie}},
	}
	c := &Case{Source: &facts.Source{DB: db, WAL: log}}
	for want, f := range map[string]*Problem{
		"gone (http://a)":                     zombieMembers(c),
		"2 votes, and is marked as a learner": staleLearnerFlags(c),
	} {
		if f == nil || !slices.Equal(f.Evidence, []string{want}) {
			t.Errorf("want the evidence %q, and got %+v", want, f)
		}
	}
	if f := staleMemberList(c); f != nil {
		t.Errorf("no member is missing, and got %+v", f)
	}
}
