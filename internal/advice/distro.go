package advice

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

// throughDistro is the way for a distribution that owns etcd's membership, and would undo a restore made behind its back.
func throughDistro(first *facts.Source, cluster etcd.Membership, sources []string) Steps {
	own := first.Handover()
	own.Members = cluster.Members
	steps := own.Export(sources...)
	text := string(first.Node.Distro) + " manages etcd's membership itself. Export the best state, and restore it with its own tool. "
	return Do(text+steps.Text, steps.Commands...)
}
