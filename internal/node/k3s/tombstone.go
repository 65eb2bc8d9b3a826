package k3s

import (
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// tombstone is the file that k3s leaves in etcd's data dir when its member is removed. At its next start it moves the
// whole dir away, and joins afresh (Register in its pkg/etcd/etcd.go). With no server to join, it founds an empty
// cluster, or in later releases refuses to start.
const tombstone = "tombstone"

// HasTombstone reports whether a data dir holds that file.
func HasTombstone(dataDir string) bool {
	_, err := os.Stat(filepath.Join(dataDir, tombstone))
	return err == nil
}

// LiftTombstone renames the file. If the member's peers still shut it out, k3s writes a new one.
func LiftTombstone(dataDir string) shell.Command {
	file := shell.NoFlag(filepath.Join(dataDir, tombstone))
	return shell.Run("mv", file, file+".lifted")
}
