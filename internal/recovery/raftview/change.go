package raftview

import (
	"errors"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// The reasons for which etcd refuses a conf change that is already in its log.
var (
	errRemoved    = errors.New("the member has been removed")
	errExists     = errors.New("the member exists already")
	errNotFound   = errors.New("there is no such member")
	errURLTaken   = errors.New("another member has that peer URL")
	errNotLearner = errors.New("the member is not a learner")

	// ErrTooManyLearners is the one refusal that the log does not settle, since --max-learners is not on disk.
	ErrTooManyLearners = errors.New("the cluster has a learner already")
)

// Apply returns the members after a conf change, or the members as they were and the reason why etcd refuses it
// (ValidateConfigurationChange in server/etcdserver/api/membership/cluster.go). It leaves its argument alone.
//
// A second learner gets in only if admitted is set, which says that the new member is known to have got in.
func Apply(before etcd.Membership, cc wal.ConfChange, admitted bool) (etcd.Membership, error) {
	if err := refusal(before, cc, admitted); err != nil {
		return before, err
	}
	after := before.Clone()
	at := slices.IndexFunc(after.Members, func(m etcd.Member) bool { return m.ID == cc.Member.ID })
	switch cc.Change {
	case wal.AddMember:
		after.Members = append(after.Members, cc.Member)
	case wal.RemoveMember:
		after.Members = slices.Delete(after.Members, at, at+1)
		after.Removed = append(after.Removed, cc.Member.ID)
	case wal.UpdateMember:
		after.Members[at].PeerURLs = cc.Member.PeerURLs
	case wal.PromoteMember:
		after.Members[at].Learner = false
	}
	after.Sort()
	return after, nil
}

func refusal(members etcd.Membership, cc wal.ConfChange, admitted bool) error {
	current, exists := members.Find(cc.Member.ID)
	adds := cc.Change == wal.AddMember
	setsURLs := adds || cc.Change == wal.UpdateMember
	secondLearner := adds && cc.Member.Learner && len(members.ConfState().Learners) > 0
	switch {
	case slices.Contains(members.Removed, cc.Member.ID):
		return errRemoved
	case cc.Member.ID == 0:
		return errNotFound
	case adds && exists:
		return errExists
	case !adds && !exists:
		return errNotFound
	case setsURLs && slices.ContainsFunc(members.Members, cc.Member.Clashes):
		return errURLTaken
	case cc.Change == wal.PromoteMember && !current.Learner:
		return errNotLearner
	case secondLearner && !admitted:
		return ErrTooManyLearners
	}
	return nil
}
