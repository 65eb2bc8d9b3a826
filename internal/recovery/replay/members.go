package replay

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/raftview"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
)

// changeMembers does what EtcdServer.applyConfChange does to the db.
func (m *Machine) changeMembers(log *wal.Log, effect *Effect) (err error) {
	if m.admitted == nil {
		if m.admitted, err = raftview.Admitted(log); err != nil {
			return err
		}
	}
	cc := wal.DecodeConfChange(effect.Entry.Index, effect.Payload)
	_, effect.Refusal = raftview.Apply(m.membersBefore(log, cc), cc, m.admitted[cc.Member.ID])
	if effect.Refusal == nil {
		m.carryOut(cc)
	}
	// The limit on learners is a flag, which came with 3.6 and with OpenShift's 3.5. Only a later snapshot shows its effect.
	settled := slices.ContainsFunc(log.SnapshotRecords, func(k wal.SnapshotRecord) bool {
		return k.Index >= cc.Index && len(k.ConfState.Voters) > 0
	})
	if errors.Is(effect.Refusal, raftview.ErrTooManyLearners) && !settled && m.version().AtLeast(5, 0) {
		effect.Doubt = verdict.ExtraLearner
	}
	return nil
}

func (m *Machine) isForced(effect *Effect) bool {
	return raftview.IsForced(effect.Entry, effect.Payload, m.backend.image.Membership())
}

// membersBefore is the members against which etcd checked a change. It starts from the db's list, and takes out what
// raft is known not to have had: learner flags on voters, and zombies at the URL of a member that got in.
func (m *Machine) membersBefore(log *wal.Log, cc wal.ConfChange) etcd.Membership {
	voters := m.backend.image.ConfState().Voters
	for _, marker := range log.SnapshotRecords {
		if marker.Index < cc.Index {
			voters = append(voters, marker.ConfState.Voters...)
		}
	}
	var members etcd.Membership
	for _, listed := range m.cluster.Members() {
		id := etcd.ID(listed.ID)
		member := etcd.Member{ID: id, PeerURLs: listed.PeerURLs, Learner: listed.IsLearner && !slices.Contains(voters, id)}
		if zombie := cc.Change == wal.AddMember && m.admitted[cc.Member.ID] && member.Clashes(cc.Member); !zombie {
			members.Members = append(members.Members, member)
		}
	}
	if m.cluster.IsIDRemoved(types.ID(cc.Member.ID)) {
		members.Removed = []etcd.ID{cc.Member.ID}
	}
	return members
}

func (m *Machine) carryOut(cc wal.ConfChange) {
	id := types.ID(cc.Member.ID)
	attributes := membership.RaftAttributes{PeerURLs: cc.Member.PeerURLs, IsLearner: cc.Member.Learner}
	switch cc.Change {
	case wal.AddMember:
		m.cluster.AddMember(&membership.Member{
			ID: id, RaftAttributes: attributes,
			Attributes: membership.Attributes{Name: cc.Member.Name, ClientURLs: cc.Member.ClientURLs},
		}, membership.ApplyBoth)
	case wal.PromoteMember:
		m.cluster.PromoteMember(id, membership.ApplyBoth)
	case wal.RemoveMember:
		m.cluster.RemoveMember(id, membership.ApplyBoth)
	case wal.UpdateMember:
		m.cluster.UpdateRaftAttributes(id, attributes, membership.ApplyBoth)
	}
}

// publish and setVersion take the v2 forms too, which the applier of 3.7 drops.
func (m *Machine) publish(payload []byte) error {
	member, err := wal.DecodeAttributes(payload)
	if err == nil && m.cluster.IsMemberExist(types.ID(member.ID)) {
		attributes := membership.Attributes{Name: member.Name, ClientURLs: member.ClientURLs}
		m.cluster.UpdateAttributes(types.ID(member.ID), attributes, membership.ApplyBoth)
	}
	return err
}

func (m *Machine) setVersion(payload []byte) error {
	version, err := semver.NewVersion(wal.DecodeClusterVersion(payload))
	if err != nil {
		return fmt.Errorf("the cluster version does not decode: %w", err)
	}
	m.cluster.SetVersion(version, func(*zap.Logger, *semver.Version) {}, membership.ApplyBoth)
	return nil
}
