package distro

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"strings"
)

// S3Options are a k3s or rke2 server's etcd-s3-* settings. They hold keys, and so are no part of a Node.
type S3Options struct {
	Flags Flags
	// Origin is the file that names the bucket or the Secret.
	Origin string
	// DataDirs are where the server may keep that Secret, and are empty for a config file by itself.
	DataDirs []string
	// Path maps a path in the settings to one that this process can open.
	Path func(string) string
}

// The settings that say where the snapshots go, or where the rest of the settings are.
const (
	S3Bucket = "etcd-s3-bucket"
	S3Secret = "etcd-s3-config-secret"
)

func namesS3(flags Flags) bool { return flags[S3Bucket] != "" || flags[S3Secret] != "" }

// ServerS3 reads the settings of a machine's servers of these distributions, and returns those of the first that names a
// bucket or a Secret. Flags is nil if none does. It fails if a file that may say otherwise cannot be read.
func ServerS3(root string, distros ...Name) (S3Options, error) {
	f := newFinder(root, nil)
	for _, distro := range distros {
		units := []string{rke2Unit}
		if distro == K3s {
			units = f.k3sUnits()
		}
		for _, unit := range units {
			if s := f.rancherSettings(distro, unit); namesS3(s.s3.Flags) {
				s.s3.Origin, s.s3.Path = f.path(s.s3.Origin), f.path
				s.s3.DataDirs = []string{f.path(s.etcdDir()), f.path(filepath.Join(s.dir, "db", "state.db"))}
				return s.s3, f.firstProblem()
			}
		}
	}
	return S3Options{}, f.firstProblem()
}

// ConfigS3 reads the settings in a config file and its drop-ins.
func ConfigS3(file string) (S3Options, error) {
	f := newFinder("/", nil)
	o := S3Options{Path: f.path}
	for _, name := range f.rancherConfigs(file) {
		flags, _ := f.configFile(name)
		o.take(flags, name)
	}
	return o, f.firstProblem()
}

// take lets the settings in one file override those so far.
func (o *S3Options) take(flags Flags, origin string) {
	own := maps.Clone(flags)
	maps.DeleteFunc(own, func(name, value string) bool { return value == "" || !strings.HasPrefix(name, "etcd-s3-") })
	if o.Flags == nil {
		o.Flags = Flags{}
	}
	maps.Copy(o.Flags, own)
	if own[S3Bucket] != "" || own[S3Secret] != "" && o.Flags[S3Bucket] == "" {
		o.Origin = origin
	}
}

// s3Variables are the settings that a unit's environment gives.
func s3Variables(env map[string]string) Flags {
	return Flags{
		"etcd-s3-access-key": env["AWS_ACCESS_KEY_ID"], "etcd-s3-secret-key": env["AWS_SECRET_ACCESS_KEY"],
		"etcd-s3-session-token": env["AWS_SESSION_TOKEN"],
	}
}

func (f *finder) firstProblem() error {
	if first := cmp.Or(f.Problems...); first != "" {
		return errors.New(first)
	}
	return nil
}
