package distro

import (
	"cmp"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// OwnsMembership reports whether the distribution would undo a change of members that it did not make, and so must do any
// restore. n may be nil.
func (n *Node) OwnsMembership() bool {
	return n != nil && (n.Distro == OpenShift || n.Distro == Talos || n.Distro == KOps)
}

// OpenShiftPod stops and starts etcd on an OpenShift node, as disable-etcd.sh does in the releases that have it, from 4.18.
type OpenShiftPod struct{ Manifest, Parked string }

// OpenShiftPod describes the node's own. It also serves for its peers, which are laid out alike.
func (n *Node) OpenShiftPod() OpenShiftPod {
	return OpenShiftPod{n.Etcd.Manifest, cmp.Or(n.Etcd.Aside, filepath.Join(n.Root, OpenShiftParked, filepath.Base(n.Etcd.Manifest)))}
}

// Stop waits for etcd to end. It can be repeated.
func (p OpenShiftPod) Stop() []shell.Command {
	const wait = `until ids=$(crictl ps -q --label io.kubernetes.container.name=etcd) && test -z "$ids"; do sleep 2; done`
	return []shell.Command{
		shell.Run("mkdir", "-p", filepath.Dir(p.Parked)),
		shell.Script(shell.Join("test", "-e", p.Manifest) + " || exit 0; " + shell.Join("mv", p.Manifest, p.Parked)),
		shell.Run("timeout", "300", "sh", "-c", wait),
	}
}

// Start starts the pod. On an empty data dir it waits until the operator has added its member
// (discover-etcd-initial-cluster in cluster-etcd-operator's bindata/etcd/pod.gotpl.yaml).
func (p OpenShiftPod) Start() shell.Command { return shell.Run("mv", p.Parked, p.Manifest) }

// AwaitOpenShift waits until the operators have finished.
func AwaitOpenShift() shell.Command { return shell.Run("oc", "adm", "wait-for-stable-cluster") }

// Talosctl is a command for some Talos nodes, whose addresses have commas between them.
func Talosctl(nodes string, args ...string) shell.Command {
	return shell.Run(append(append([]string{"talosctl"}, args...), "--nodes", nodes)...)
}

// WipeTalos erases a node's data and boots it again. Its etcd then waits to join a cluster, or for a bootstrap.
func WipeTalos(node string) shell.Command {
	return Talosctl(node, "reset", "--graceful=false", "--reboot", "--system-labels-to-wipe=EPHEMERAL")
}

// EncryptedElsewhere is the prefix of the values that the node's EncryptionConfig is not meant to open, or "". OpenShift's
// routes and OAuth tokens belong to two other API servers, which have keys of their own.
func (n *Node) EncryptedElsewhere() string {
	if n.Distro == OpenShift {
		return "/openshift.io/"
	}
	return ""
}
