package plan

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
)

func TestQuorumWithout(t *testing.T) {
	serving := func(id etcd.ID) *health.Status {
		return &health.Status{Cluster: 7, Member: id, Leader: 1, Quorum: true}
	}
	three := []etcd.Member{{ID: 1}, {ID: 2}, {ID: 3}}
	five := append([]etcd.Member{{ID: 4}, {ID: 5}}, three...)
	withLearner := append([]etcd.Member{{ID: 4, Learner: true}}, three...)
	grown := serving(1)
	grown.Members = five
	for name, c := range map[string]struct {
		own     *health.Status
		members []etcd.Member
		peers   []*health.Status
		atStake bool
	}{
		"both peers serve":        {serving(1), three, []*health.Status{serving(2), serving(3)}, false},
		"three of four peers":     {serving(1), five, []*health.Status{serving(2), serving(3), serving(5)}, false},
		"it has no leader":        {&health.Status{Member: 1}, three, nil, false},
		"it is not ready":         {&health.Status{Silence: health.NotReady}, three, nil, false},
		"it is a learner":         {&health.Status{Member: 4, Leader: 1, Learner: true}, withLearner, nil, false},
		"no peer is named":        {serving(1), three, nil, true},
		"a peer named twice":      {serving(1), three, []*health.Status{serving(2), serving(2)}, true},
		"itself as a peer":        {serving(1), three, []*health.Status{serving(1), serving(2)}, true},
		"a learner as a peer":     {serving(1), withLearner, []*health.Status{serving(2), serving(4)}, true},
		"a peer that is stuck":    {serving(1), three, []*health.Status{serving(2), {Cluster: 7, Member: 3}}, true},
		"another cluster's peer":  {serving(1), three, []*health.Status{serving(2), {Cluster: 8, Member: 3, Quorum: true}}, true},
		"two voters":              {serving(1), three[:2], []*health.Status{serving(2)}, true},
		"its files are behind":    {grown, three, []*health.Status{serving(2), serving(3)}, true},
		"it was not asked":        {nil, three, []*health.Status{serving(2), serving(3)}, true},
		"it refuses our TLS file": {&health.Status{Silence: health.Failed}, three, nil, true},
	} {
		if o, atStake := QuorumWithout("m1", c.own, c.members, c.peers); atStake != c.atStake {
			t.Errorf("%s: got %+v", name, o)
		}
	}
}
