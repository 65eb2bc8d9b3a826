package advice

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// openShiftSnapshot is where the export goes on OpenShift, whose restore script takes a folder.
const openShiftSnapshot = "/home/core/assets/backup/snapshot_rescued.db"

// throughDistro is the way for a distribution that owns etcd's membership, and would undo a restore made behind its back.
func throughDistro(node *distro.Node, sources []string) Steps {
	file := "rescued.db"
	if node.Distro == distro.OpenShift {
		file = openShiftSnapshot
	}
	export := shell.Rescue("export").With(sources...).With("--to", file)
	text := string(node.Distro) + " manages etcd's membership itself. Export the best state, and restore it with its own tool."
	return Do(text, slices.Concat([]shell.Command{export}, node.OwnRestore(file))...)
}
