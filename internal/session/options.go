package session

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Options says how to reach sources and targets. inspect.Access has the same fields, and documents them.
type Options struct {
	WALDir           string
	ScratchDir       string
	Root             string
	SSHCommand       string
	Sudo             bool
	RemoteBinaries   []string
	EncryptionConfig string
	Offline          bool
	S3Endpoint       string
	S3Region         string
	S3CA             string
	S3From           string
	S3Secret         string
	AgeIdentities    []string
	KubectlCommand   string
	HelperImage      string
	OperatorPaused   bool
}

// Check rejects options that are wrong whatever the command. Above all, none may hold a secret, since commands that are
// printed repeat them.
func (o Options) Check() error {
	if err := o.checkS3(); err != nil {
		return err
	}
	return checkIdentityNames(o.AgeIdentities)
}

// Remote is what printed commands need of the options.
func (o Options) Remote() shell.Remote {
	if o.Check() != nil {
		return shell.Remote{}
	}
	return shell.Remote{
		SSH: o.SSHCommand, Sudo: o.Sudo, Binaries: o.RemoteBinaries, AgeIdentities: o.AgeIdentities,
		Pods:   shell.Pods{Kubectl: o.KubectlCommand, HelperImage: o.HelperImage, OperatorPaused: o.OperatorPaused},
		Bucket: shell.Bucket{Endpoint: o.S3Endpoint, Region: o.S3Region, CA: o.S3CA, From: o.S3From, Secret: o.S3Secret},
	}
}
