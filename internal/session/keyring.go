package session

import (
	"context"
	"errors"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

func readKeyring(path string) (*kube.Keyring, error) {
	content, err := textfile.ReadPipe(path)
	if err != nil {
		return nil, err
	}
	ring, err := kube.ParseKeyring([]byte(content))
	if flaw := textfile.LikelyMistake(content); err != nil && flaw != "" {
		err = errors.New(flaw)
	}
	return ring, err
}

// GivenKeyring returns the keys of --encryption-config, or nil without that flag. The file is read once, since it may
// be a pipe.
func (s *Session) GivenKeyring() (*kube.Keyring, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ring != nil || s.EncryptionConfig == "" {
		return s.ring, nil
	}
	var err error
	if s.ring, err = readKeyring(s.EncryptionConfig); err != nil {
		return nil, errs.New("--encryption-config %s: %w", s.EncryptionConfig, err)
	}
	return s.ring, nil
}

// KeyringOf returns the given keys, or else those of the API server that was discovered beside the source, on this
// host. A discovered file that cannot be read does not stop the job.
func KeyringOf(ctx context.Context, given *kube.Keyring, node *distro.Node) *kube.Keyring {
	if given != nil || node == nil || node.EncryptionConfig == "" {
		return given
	}
	ring, err := readKeyring(node.EncryptionConfig)
	if err != nil {
		progress.Note(ctx, "The encryption config "+node.EncryptionConfig+" is not used: "+err.Error()+".")
	}
	if ring != nil {
		ring.Elsewhere = node.EncryptedElsewhere()
	}
	return ring
}

var keyringOp = remote.Define("keyring", func(ctx context.Context, _ *remote.Session, node distro.Node) ([]kube.Key, error) {
	if ring := KeyringOf(ctx, nil, &node); ring != nil {
		return ring.Keys, nil
	}
	return nil, nil
})

// Keyring returns the given keys, or else fetches those that were discovered on a site. It returns nil if there are none.
func (s *Session) Keyring(ctx context.Context, site *Site, node *distro.Node) (*kube.Keyring, error) {
	if ring, err := s.GivenKeyring(); ring != nil || err != nil || node == nil {
		return ring, err
	}
	keys, err := keyringOp.Call(ctx, site.Host, *node)
	if len(keys) == 0 {
		return nil, err
	}
	return &kube.Keyring{Keys: keys, Elsewhere: node.EncryptedElsewhere()}, err
}
