package etcd_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestClusterIDIsEtcds(t *testing.T) {
	// Every etcd that is started with no flags logs these two.
	if got := etcd.ClusterID([]etcd.ID{0x8e9e05c52164694d}).String(); got != "cdf818194e3a8c32" {
		t.Errorf("the default cluster is %s", got)
	}
	urls, err := types.NewURLsMap("a=http://127.0.0.1:1,b=http://127.0.0.1:2,c=http://127.0.0.1:3")
	must(t, err)
	cluster, err := membership.NewClusterFromURLsMap(zap.NewNop(), "token", urls)
	must(t, err)
	var ids []etcd.ID
	for _, id := range slices.Backward(cluster.MemberIDs()) {
		ids = append(ids, etcd.ID(id))
	}
	if got := etcd.ClusterID(ids); got.String() != cluster.ID().String() {
		t.Errorf("got %s, and etcd has %s", got, cluster.ID())
	}
}

func TestMemberIsSpeltAsEtcdSpellsIt(t *testing.T) {
	ours := etcd.Member{ID: 1<<63 + 1, Name: "m1", PeerURLs: []string{"http://p"}, ClientURLs: []string{"http://c"}, Learner: true}
	theirs := membership.Member{
		ID:             1<<63 + 1,
		RaftAttributes: membership.RaftAttributes{PeerURLs: []string{"http://p"}, IsLearner: true},
		Attributes:     membership.Attributes{Name: "m1", ClientURLs: []string{"http://c"}},
	}
	stored, err := json.Marshal(theirs)
	must(t, err)
	if got := ours.Encode(); string(got) != string(stored) {
		t.Errorf("we write %s, and etcd %s", got, stored)
	}
	if got, err := etcd.DecodeMember(stored); err != nil || !reflect.DeepEqual(got, ours) {
		t.Errorf("we read %+v, %v", got, err)
	}
}

func TestConfStateIsReadAsRaftWritesIt(t *testing.T) {
	data, err := proto.Marshal(&raftpb.ConfState{Voters: []uint64{1 << 63, 2}, Learners: []uint64{3}})
	must(t, err)
	got, ok := etcd.DecodeConfState(data)
	if !ok || !got.Equal(etcd.ConfState{Voters: []etcd.ID{2, 1 << 63}, Learners: []etcd.ID{3}}) {
		t.Errorf("got %+v, %v", got, ok)
	}
	if got.Equal(etcd.ConfState{Voters: []etcd.ID{2, 3, 1 << 63}}) {
		t.Error("a learner is taken for a voter")
	}
	if _, ok := etcd.DecodeConfState(data[:5]); ok {
		t.Error("one that is cut short decodes")
	}
}

func TestBeyond(t *testing.T) {
	members := etcd.Membership{Members: []etcd.Member{{ID: 1}, {ID: 2}, {ID: 3, Learner: true}}}
	for name, c := range map[string]struct {
		raft etcd.ConfState
		want []etcd.ID
	}{
		"the same":              {etcd.ConfState{Voters: []etcd.ID{2, 1}, Learners: []etcd.ID{3}}, nil},
		"two that raft lacks":   {etcd.ConfState{Voters: []etcd.ID{1}}, []etcd.ID{2, 3}},
		"none is known":         {etcd.ConfState{}, nil},
		"from before a restore": {etcd.ConfState{Voters: []etcd.ID{1, 9}}, nil},
	} {
		if got := members.Beyond(c.raft); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestHasClash(t *testing.T) {
	for second, want := range map[string]bool{"http://a2": true, "http://b": false} {
		members := etcd.Membership{Members: []etcd.Member{
			{ID: 1, PeerURLs: []string{"http://a1", "http://a2"}}, {ID: 2, PeerURLs: []string{second}},
		}}
		if got := members.HasClash(); got != want {
			t.Errorf("%s: got %v", second, got)
		}
	}
}

func TestQuorum(t *testing.T) {
	for voters, want := range map[int]int{1: 1, 2: 2, 3: 2, 4: 3, 5: 3} {
		if got := etcd.Quorum(voters); got != want {
			t.Errorf("of %d: got %d", voters, got)
		}
	}
}

func TestSpanIncludesBothEnds(t *testing.T) {
	for span, want := range map[etcd.Span]int{{First: 5, Last: 5}: 1, {First: 5, Last: 7}: 3, {First: 5, Last: 4}: 0, {First: 9, Last: 1}: 0} {
		if got := span.Len(); got != want {
			t.Errorf("%s: got %d", span, got)
		}
	}
}

func TestErasKnowNothingOfAGap(t *testing.T) {
	of := func(n int) etcd.Membership { return etcd.Membership{Members: make([]etcd.Member, n)} }
	eras := etcd.Eras{{Span: etcd.Span{First: 2, Last: 4}, Membership: of(1)}, {Span: etcd.Span{First: 8, Last: 9}, Membership: of(3)}}
	for index, want := range map[etcd.Index]int{1: 0, 2: 1, 4: 1, 5: 0, 8: 3, 9: 3, 10: 0} {
		if got, known := eras.At(index); len(got.Members) != want || known != (want > 0) {
			t.Errorf("at %d: got %d members, known: %v", index, len(got.Members), known)
		}
	}
}
