package replay

import (
	"fmt"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// changeMembers does what EtcdServer.applyConfChange does to the db.
func (m *Machine) changeMembers(effect *Effect) {
	var raw raftpb.ConfChange
	if effect.Refusal = proto.Unmarshal(effect.Payload, &raw); effect.Refusal != nil {
		return
	}
	if effect.Refusal = m.cluster.ValidateConfigurationChange(&raw, membership.ApplyBoth); effect.Refusal != nil {
		return
	}
	cc := wal.DecodeConfChange(effect.Entry.Index, effect.Payload)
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
