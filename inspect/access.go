package inspect

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/session"

	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
)

// Access says how to reach sources and data dirs. The zero value serves for local ones.
type Access struct {
	// WALDir is a separate WAL folder. It is needed only where discovery cannot find it. With several data dirs on one
	// host, {name} in it stands for the data dir's own last path element.
	WALDir string
	// ScratchDir is where temporary files go on this machine.
	ScratchDir string
	// Root is a mounted disk in which to discover etcd.
	Root string
	// SSHCommand replaces ssh. It is split into words as a shell would.
	SSHCommand string
	// Sudo runs the tool through sudo on other hosts, and as root in helper pods.
	Sudo bool
	// RemoteBinaries are builds of etcd-rescue for other hosts to run, of the same version or commit as this module. An
	// ssh:// address needs one: the calling program is never copied to a host.
	RemoteBinaries []string
	// EncryptionConfig is the EncryptionConfiguration file, on this machine, that decrypts Kubernetes values. It defaults
	// to the one that is discovered beside each source.
	EncryptionConfig string
	// Offline keeps a running member from being asked how it is.
	Offline bool
	// S3Endpoint is the URL of the server for s3:// sources, S3Region the bucket's region, and S3CA a PEM file with the
	// server's private CA. What they leave open, and the keys, come from the AWS_* variables and profile.
	S3Endpoint string
	S3Region   string
	S3CA       string
	// S3From takes the settings that those leave open from a k3s or rke2 cluster. It is "k3s" or "rke2" for this node's, a
	// config file of either, or a source that holds the Secret, which S3Secret names if there are several. A bare s3://
	// then stands for the cluster's own bucket and folder.
	S3From   string
	S3Secret string
	// AgeIdentities are files, on this machine, with the private keys that open age files. They are sent to no other host.
	AgeIdentities []string
	// KubectlCommand replaces kubectl for k8s:// addresses. It is split into words as a shell would.
	KubectlCommand string
	// HelperImage is that of the helper pods which read a StatefulSet's volumes: etcd-rescue's own, of the same version or
	// commit as this module, or any with a shell. It defaults to etcd's. All but the first need RemoteBinaries.
	HelperImage string
	// OperatorPaused says that whatever would scale a StatefulSet back up has been paused.
	OperatorPaused bool
}

// format writes a command so that it reaches other hosts as this caller does. It gives "" for nil.
func (a Access) format(c *shell.Command) string {
	if c == nil {
		return ""
	}
	return session.Options(a).Remote().Format(*c)
}

// Progress follows long work. Its methods may be called from several goroutines at once.
type Progress interface {
	// Start announces a task of total units, or of an unknown size if total is negative. The task calls add as it
	// advances, and done once.
	Start(label string, total int64) (add func(int64), done func())
	// Note reports one line, such as what discovery has found.
	Note(line string)
}

// WithProgress returns a context under which the functions of this package, repair and restore report to p.
func WithProgress(ctx context.Context, p Progress) context.Context { return progress.With(ctx, p) }
