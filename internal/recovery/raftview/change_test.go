package raftview

import (
	"errors"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

func TestApply(t *testing.T) {
	const unchanged = "1 2L -3"
	for _, test := range []struct {
		name     string
		change   wal.Change
		member   etcd.Member
		admitted bool
		want     string
		refusal  error
	}{
		{"add a voter", wal.AddMember, voter(4), false, "1 2L 4 -3", nil},
		{"add an ID that exists", wal.AddMember, at(voter(1), 9), true, unchanged, errExists},
		{"add an ID that was removed", wal.AddMember, voter(3), true, unchanged, errRemoved},
		{"add at a URL that is taken", wal.AddMember, at(voter(4), 1), true, unchanged, errURLTaken},
		{"add at a removed member's URL", wal.AddMember, at(voter(4), 3), false, "1 2L 4@3 -3", nil},
		{"add a second learner", wal.AddMember, learner(4), false, unchanged, ErrTooManyLearners},
		{"add a second learner that got in", wal.AddMember, learner(4), true, "1 2L 4L -3", nil},
		{"promote a learner", wal.PromoteMember, etcd.Member{ID: 2}, false, "1 2 -3", nil},
		{"promote a voter", wal.PromoteMember, etcd.Member{ID: 1}, false, unchanged, errNotLearner},
		{"promote a stranger", wal.PromoteMember, etcd.Member{ID: 4}, false, unchanged, errNotFound},
		{"remove a learner", wal.RemoveMember, etcd.Member{ID: 2}, false, "1 -2 -3", nil},
		{"remove twice", wal.RemoveMember, etcd.Member{ID: 3}, false, unchanged, errRemoved},
		{"remove a stranger", wal.RemoveMember, etcd.Member{ID: 4}, false, unchanged, errNotFound},
		{"move a learner", wal.UpdateMember, at(voter(2), 9), false, "1 2L@9 -3", nil},
		{"move to its own URL", wal.UpdateMember, voter(1), false, unchanged, nil},
		{"move to another's URL", wal.UpdateMember, at(voter(1), 2), false, unchanged, errURLTaken},
	} {
		before := etcd.Membership{Members: []etcd.Member{voter(1), learner(2)}, Removed: []etcd.ID{3}}
		after, err := Apply(before, wal.ConfChange{Change: test.change, Member: test.member}, test.admitted)
		if show(after) != test.want || !errors.Is(err, test.refusal) {
			t.Errorf("%s: got %s, %v; want %s, %v", test.name, show(after), err, test.want, test.refusal)
		}
		if show(before) != unchanged {
			t.Errorf("%s: the argument became %s", test.name, show(before))
		}
	}
}
