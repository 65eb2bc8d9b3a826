package main

import (
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// accessFlags declares the flags, common to all commands, that say how to reach sources and places.
func accessFlags(flags *pflag.FlagSet, a *inspect.Access) {
	flags.StringVar(&a.WALDir, "wal-dir", "", "a separate WAL `folder`; {name} stands for each data dir's own name")
	flags.StringVar(&a.ScratchDir, "scratch-dir", "", "the `folder` for temporary files (default $TMPDIR or /var/tmp)")
	flags.StringVar(&a.Root, "root", "", "find etcd on the disk mounted on this `folder`")
	flags.StringVar(&a.SSHCommand, "ssh-command", "", "the `command` to use in place of ssh")
	flags.StringVar(&a.KubectlCommand, "kubectl-command", "", "the `command` to use in place of kubectl")
	flags.StringVar(&a.HelperImage, "helper-image", "", "the `image` of helper pods: etcd-rescue's own, or any with a shell (default: etcd's)")
	flags.BoolVar(&a.OperatorPaused, "operator-paused", false, "confirm that whatever would scale a StatefulSet back up is paused")
	flags.BoolVar(&a.Sudo, "sudo", false, "run through sudo on other hosts, and as root in helper pods")
	flags.StringArrayVar(&a.RemoteBinaries, "remote-binary", nil,
		"a build of etcd-rescue for hosts of another architecture (`file`, repeatable)")
	flags.StringVar(&a.EncryptionConfig, "encryption-config", "",
		"the EncryptionConfiguration `file` that decrypts Kubernetes values (default: the API server's, if found)")
	flags.BoolVar(&a.Offline, "offline", false, "do not ask a running member how it is")
	flags.StringVar(&a.S3Endpoint, "s3-endpoint", "", "the `URL` of the server for s3:// sources (default $AWS_ENDPOINT_URL, or Amazon's)")
	flags.StringVar(&a.S3Region, "s3-region", "", "the bucket's `region` (default $AWS_REGION, or the one that the server asks for)")
	flags.StringVar(&a.S3CA, "s3-ca", "", "a PEM `file` with the private CA of the S3 server (default $AWS_CA_BUNDLE)")
	flags.StringVar(&a.S3From, "s3-from", "",
		"take the S3 settings, and the folder for a bare s3://, from k3s, rke2, the config file of either, or the Secret in a `source`")
	flags.StringVar(&a.S3Secret, "s3-secret", "", "the `name` of that Secret, if there are several")
	flags.StringArrayVar(&a.AgeIdentities, "age-identity", nil, "a `file` with a private key that opens age files (repeatable)")
}

// checkAccess also rejects a bucket where a flag names something to be written, which would make a local folder named s3:.
func checkAccess(flags *pflag.FlagSet, a inspect.Access) error {
	for _, name := range []string{"to", "save-plan", "keep-originals-in", "wal-dir", "scratch-dir"} {
		if f := flags.Lookup(name); f != nil && scheme.IsBucket(f.Value.String()) {
			return errs.Usagef("--%s takes a path, and a bucket is only ever read", name)
		}
	}
	return session.Options(a).Check()
}
