package advice

import (
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// NewCluster builds a new cluster from the data of some members of the old one.
type NewCluster struct {
	// Sources has at least one member.
	Sources []*facts.Source
	// Cluster is the best-known membership.
	Cluster etcd.Membership
	// Lossy leaves out --apply, so that the operator reads the plan first.
	Lossy bool
	// ManageServices has restore stop and start etcd.
	ManageServices bool
}

// Spell implements WayOut.
func (n NewCluster) Spell() Steps {
	first := n.Sources[0]
	names := xslices.Map(n.Sources, func(m *facts.Source) string { return m.Name })
	if first.Node.OwnsMembership() {
		return throughDistro(first, n.Cluster, names)
	}
	places, everyMember := Places(n.Sources, n.Cluster)
	text, command := "Restore builds a new cluster on every member from the best of their data.", shell.Rescue("restore").With(places...)
	if !everyMember {
		text = "Restore makes a cluster of one from what is here, to which you add members afterwards. " +
			"Use it only when the other members' data dirs are lost or out of reach."
		command = clusterOfOne(first, places, names)
	}
	if first.WALDir != "" && first.Node == nil {
		command = command.With("--wal-dir", first.WALDir)
	}
	// A cluster of one gives up the other members' logs, so its plan is always read first.
	if everyMember && !n.Lossy {
		command = command.With("--apply")
	}
	if n.ManageServices {
		command = command.With("--manage-services")
	}
	return Do(text, command)
}

func clusterOfOne(m *facts.Source, places, sources []string) shell.Command {
	place := "NEW_DATA_DIR"
	if len(places) > 0 {
		place = places[0]
	}
	self, known := m.Self()
	if !known {
		self = unknownMember()
	}
	initial := cluster.InitialCluster([]etcd.Member{self})
	return shell.Rescue("restore", place).With(repeat("--from", sources)...).With("--initial-cluster", initial)
}
