package session

import (
	"context"
	"errors"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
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

// Keyring returns the given keys, or else those that are found for an open source on this host. node is the one that runs
// on it, and is nil for a backup or a copy. A file that is found and cannot be read does not stop the job.
func (w Location) Keyring(ctx context.Context, given *kube.Keyring, s *source.Source, node *distro.Node) *kube.Keyring {
	if given != nil {
		return given
	}
	return savedKeys(ctx, s.Saved, s.Name).With(w.keysOnHost(ctx, node))
}

func (w Location) keysOnHost(ctx context.Context, node *distro.Node) *kube.Keyring {
	if node == nil {
		return w.keysNearby(ctx)
	}
	return nodeKeys(ctx, node)
}

// nodeKeys returns the keys of the API server that was discovered beside a node, or nil.
func nodeKeys(ctx context.Context, node *distro.Node) *kube.Keyring {
	if node.EncryptionConfig == "" {
		return nil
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

type keyringRequest struct {
	Where Location
	Node  *distro.Node
}

var keyringOp = remote.Define("keyring", func(ctx context.Context, _ *remote.Session, r keyringRequest) (*kube.Keyring, error) {
	if ring := r.Where.keysOnHost(ctx, r.Node); ring != nil && len(ring.Keys) > 0 {
		return ring, nil
	}
	return nil, nil
})

// Keyring returns the given keys, or else fetches those that are found for a site. It returns nil if there are none.
func (s *Session) Keyring(ctx context.Context, site *Site, node *distro.Node) (*kube.Keyring, error) {
	if ring, err := s.GivenKeyring(); ring != nil || err != nil {
		return ring, err
	}
	s.mu.Lock()
	c := s.read[site.Name]
	s.mu.Unlock()
	ring, err := keyringOp.Call(ctx, site.Host, keyringRequest{site.Location, node})
	if c != nil {
		ring = savedKeys(ctx, c.Saved, site.Name).With(ring)
	}
	return ring, err
}

// KeyringOfAll is Keyring for several sites.
func (s *Session) KeyringOfAll(ctx context.Context, homes []Home) (all *kube.Keyring, _ error) {
	for _, home := range homes {
		ring, err := s.Keyring(ctx, home.Site, home.Node)
		if err != nil {
			return nil, err
		}
		all = all.With(ring)
	}
	return all, nil
}
