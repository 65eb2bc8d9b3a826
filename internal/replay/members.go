package replay

import (
	"fmt"
	"slices"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// changeMembers does what EtcdServer.applyConfChange does to the db.
func (m *Machine) changeMembers(log *wal.Log, effect *Effect) (err error) {
	var raw raftpb.ConfChange
	if effect.Refusal = proto.Unmarshal(effect.Payload, &raw); effect.Refusal == nil {
		effect.Refusal = m.cluster.ValidateConfigurationChange(&raw, membership.ApplyBoth)
	}
	if effect.Refusal == nil && raw.GetType() == raftpb.ConfChangeAddLearnerNode && len(m.cluster.VotingMembers()) < len(m.cluster.Members()) {
		err = m.limitLearners(log, etcd.ID(raw.GetNodeId()), effect)
	}
	if err == nil && effect.Refusal == nil {
		m.carryOut(wal.DecodeConfChange(effect.Entry.Index, effect.Payload))
	}
	return err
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

// limitLearners decides on a learner beyond the first. etcd logs the request and then refuses it, unless a flag, which
// is not on disk, allows more. So the learner gets in only if the log shows that it did.
func (m *Machine) limitLearners(log *wal.Log, id etcd.ID, effect *Effect) (err error) {
	if m.admitted == nil {
		if m.admitted, err = log.Admitted(); err != nil {
			return err
		}
	}
	if m.admitted[id] {
		return nil
	}
	effect.Refusal = membership.ErrTooManyLearners
	settled := slices.ContainsFunc(log.Markers, func(k wal.Marker) bool { return k.Index >= effect.Entry.Index && len(k.ConfState.Voters) > 0 })
	if !settled && m.version().AtLeast(5, 0) { // the flag came with 3.6, and with OpenShift's 3.5
		effect.Doubt = "it adds one more learner, which only a raised --max-learners allows"
	}
	return nil
}

// publish and setVersion take the v2 forms too, which the applier of 3.7 drops.
func (m *Machine) publish(payload []byte) error {
	member, err := wal.DecodeAttributes(payload)
	if err == nil && m.cluster.IsMemberExist(types.ID(member.ID)) {
		m.cluster.UpdateAttributes(types.ID(member.ID), membership.Attributes{Name: member.Name, ClientURLs: member.ClientURLs}, membership.ApplyBoth)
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
