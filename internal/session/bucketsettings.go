package session

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/source/bucket"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// newBucketClient takes each setting from the flags, then from what --s3-from names, and then from the environment.
// folder is where that cluster keeps its snapshots.
func (s *Session) newBucketClient(ctx context.Context) (_ *bucket.Client, folder bucket.Address, err error) {
	if err := s.Check(); err != nil {
		return nil, folder, err
	}
	settings := bucket.Settings{Endpoint: s.S3Endpoint, Region: s.S3Region}
	if s.S3CA != "" {
		if settings.CA, err = bucket.ReadCA(s.S3CA); err != nil {
			return nil, folder, err
		}
	}
	var cluster k3s.S3
	if s.S3From != "" {
		if cluster, err = s.clusterS3(ctx); err != nil {
			return nil, folder, err
		}
	}
	if settings, err = settings.Or(cluster.Settings).WithEnvironment(); err != nil {
		return nil, folder, err
	}
	client, err := bucket.New(settings)
	if err == nil && s.S3From != "" {
		line := "The S3 settings are from " + cluster.Origin + ": " + cluster.Folder.String() + " at " + client.Endpoint()
		if settings.SkipVerify {
			line += ", whose certificate they say not to check"
		}
		progress.Note(ctx, prose.Safe(line)+".")
	}
	return client, cluster.Folder, err
}

// clusterS3 reads the settings that --s3-from names, on the host that has them.
func (s *Session) clusterS3(ctx context.Context) (k3s.S3, error) {
	a, err := remote.Parse(s.S3From)
	if err != nil {
		return k3s.S3{}, err
	}
	h, err := s.dial(ctx, s.S3From, a)
	if err != nil {
		return k3s.S3{}, err
	}
	r := s3Request{Where: Location{Label: s.S3From, Path: a.Path, WALDir: s.WALDir, Root: s.Root, session: s}, Secret: s.S3Secret}
	if !h.IsRemote() {
		r.Where.Scratch = s.Scratch()
	}
	if r.Ring, err = s.GivenKeyring(); err != nil {
		return k3s.S3{}, err
	}
	return s3Op.Call(ctx, h, r)
}

type s3Request struct {
	// Where.Path may also be k3s or rke2, or empty for either.
	Where  Location
	Secret string
	Ring   *kube.Keyring
}

var s3Op = remote.Define("s3-settings", func(ctx context.Context, _ *remote.Session, r s3Request) (k3s.S3, error) {
	switch name := distro.Name(r.Where.Path); {
	case name == "":
		return r.ofServer(ctx, distro.K3s, distro.RKE2)
	case name == distro.K3s, name == distro.RKE2:
		return r.ofServer(ctx, name)
	case isConfigFile(r.Where.Path):
		return r.ofConfigFile()
	}
	return r.ofStore(ctx)
})

// isConfigFile tells text from a db or an archive, which have zeros or are far too large.
func isConfigFile(path string) bool {
	text, err := textfile.Read(path)
	isAge := strings.HasPrefix(text, "age-encryption.org/") || strings.HasPrefix(text, "-----BEGIN AGE")
	return err == nil && !isAge && !strings.Contains(text, "\x00")
}

func (r s3Request) ofConfigFile() (k3s.S3, error) {
	options, err := distro.ConfigS3(r.Where.Path)
	switch {
	case err != nil:
		return k3s.S3{}, errs.New("--s3-from: %w", err)
	case options.Flags[distro.S3Bucket] != "":
		return k3s.S3OfConfig(options)
	case options.Flags[distro.S3Secret] != "":
		return k3s.S3{}, errs.New("%s names no bucket, only the Secret %s", r.Where.Label, options.Flags[distro.S3Secret]).
			Because("That is in the cluster's data. Give --s3-from a data dir or a local snapshot, even a damaged one.")
	}
	return k3s.S3{}, errs.New("%s has no %s, so it says nothing of S3", r.Where.Label, distro.S3Bucket).
		Because("--s3-from takes k3s, rke2, the config file of either, or a source that holds its S3 Secret.")
}

// ofServer follows a server's config to its Secret, if that is where the settings are.
func (r s3Request) ofServer(ctx context.Context, distros ...distro.Name) (k3s.S3, error) {
	options, err := distro.ServerS3(r.Where.Root, distros...)
	switch {
	case err != nil:
		return k3s.S3{}, errs.New("--s3-from %s: %w", r.Where.Label, err)
	case options.Flags == nil:
		return k3s.S3{}, errs.New("--s3-from %s: no config file, drop-in or unit sets %s or %s", r.Where.Label, distro.S3Bucket, distro.S3Secret).
			Because("If the Secret is in the cluster's data all the same, give --s3-from the data dir or a local snapshot.")
	case options.Flags[distro.S3Bucket] != "" && r.Secret == "":
		return k3s.S3OfConfig(options)
	}
	r.Secret = cmp.Or(r.Secret, options.Flags[distro.S3Secret])
	for _, dir := range options.DataDirs {
		if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
			r.Where.Label, r.Where.Path = dir, dir
			return r.ofStore(ctx)
		}
	}
	return k3s.S3{}, errs.New("%s leaves the S3 settings to the Secret %s, and the data that held it is gone", options.Origin, r.Secret).
		Because("Give --s3-from another server's data dir, or any local snapshot.")
}

func (r s3Request) ofStore(ctx context.Context) (k3s.S3, error) {
	src, search, err := r.Where.Open(ctx)
	if err != nil {
		return k3s.S3{}, errs.From(err).Because("--s3-from takes k3s, rke2, the config file of either, or a source that holds its S3 Secret.")
	}
	defer src.Close()
	pool := mvcc.NewPool(r.Where.Scratch)
	defer pool.Close()
	c, err := src.Read(ctx, pool, source.Whole)
	if err != nil {
		return k3s.S3{}, err
	}
	store := k3s.Store{Name: r.Where.Label, Ring: r.Where.Keyring(ctx, r.Ring, src, search.At(src.Dir))}
	// The engine salvages a damaged db, and replays the log, in which the keys may have been changed.
	result, err := recovery.Run(ctx, pool, []*source.Contents{c}, recovery.Options{Deep: c.DB == nil || !c.DB.Whole(), Ring: store.Ring})
	switch {
	case err == nil && result.Image != nil:
		store.Image = result.Image
	case c.DB != nil && ctx.Err() == nil:
		store.Image = c.DB.Image
	case err != nil:
		return k3s.S3{}, err
	default:
		return k3s.S3{}, result.Refusal()
	}
	return store.S3OfSecret(r.Secret)
}

// checkS3 rejects flags that contradict each other, or that hold a secret.
func (o Options) checkS3() error {
	switch {
	case scheme.IsBucket(o.S3From):
		return errs.Usagef("--s3-from says where the settings for a bucket are, so it cannot itself be in one")
	case o.S3Secret != "" && o.S3From == "":
		return errs.Usagef("--s3-secret needs --s3-from, which says where that Secret is")
	}
	_, err := bucket.ParseEndpoint(o.S3Endpoint)
	return err
}
