package advice

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// Replace spells a Replacement.
func Replace(m *facts.Source, cluster etcd.Membership) (string, []shell.Command) {
	steps := Replacement{Member: m, Cluster: cluster}.Spell()
	return steps.Text, steps.Commands
}

// Restore spells a NewCluster.
func Restore(given []*facts.Source, cluster etcd.Membership, lossy bool) (string, []shell.Command) {
	steps := NewCluster{Sources: given, Cluster: cluster, Lossy: lossy}.Spell()
	return steps.Text, steps.Commands
}

// ClearNoSpace spells an OnlineCompaction.
func ClearNoSpace(revision string) []shell.Command {
	return OnlineCompaction{revision}.Spell().Commands
}
