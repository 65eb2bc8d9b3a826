package distro

import (
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// OwnsMembership reports whether the distribution adds and removes members itself, and so must do any restore. n may be nil.
func (n *Node) OwnsMembership() bool { return n.OwnRestore("") != nil }

// OwnRestore returns how to restore a snapshot where an operator owns the membership, or nil.
func (n *Node) OwnRestore(snapshot string) []shell.Command {
	if n == nil {
		return nil
	}
	switch n.Distro {
	case OpenShift:
		return []shell.Command{
			shell.Run("sudo", "-E", "/usr/local/bin/cluster-restore.sh", filepath.Dir(snapshot)),
			shell.Run("oc", "adm", "wait-for-stable-cluster"),
		}
	case Talos:
		return []shell.Command{shell.Run("talosctl", "bootstrap", "--recover-from="+snapshot)}
	case KOps:
		return []shell.Command{shell.Run("etcd-manager-ctl", "--backup-store=STORE/backups/etcd/main", "restore-backup", "BACKUP_NAME")}
	default:
		return nil
	}
}
