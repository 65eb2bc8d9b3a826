package session

import (
	"context"
	"errors"
	"io/fs"

	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// keysNearby returns the keys for a source that no node runs on: those of its companion archive, and as a guess those of
// the API servers of its host.
func (w Location) keysNearby(ctx context.Context) *kube.Keyring {
	ring := w.companionKeys(ctx)
	for _, node := range distro.EncryptionConfigs(w.Root) {
		if found := nodeKeys(ctx, &node); found != nil && len(found.Keys) > 0 {
			found.Guessed = true
			ring = ring.With(found)
		}
	}
	return ring
}

func (w Location) companionKeys(ctx context.Context) *kube.Keyring {
	for _, name := range source.Companions(w.Path) {
		saved, err := w.readCompanion(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if saved.Text == "" && err != nil {
			progress.Note(ctx, "No encryption config is taken from "+name+": "+err.Error()+".")
		}
		return savedKeys(ctx, saved, name)
	}
	return nil
}

func (w Location) readCompanion(ctx context.Context, name string) (source.SavedConfig, error) {
	if !scheme.IsBucket(name) {
		return source.ReadCompanion(ctx, name, w.sourceOptions(ctx, ""))
	}
	o, err := w.session.objectAt(ctx, name)
	if err != nil {
		return source.SavedConfig{}, err
	} else if o == nil {
		return source.SavedConfig{}, fs.ErrNotExist
	}
	blob, err := w.session.fetch(ctx, o)
	if err != nil {
		return source.SavedConfig{}, err
	}
	return source.ReadCompanionBlob(ctx, blob, w.sourceOptions(ctx, ""))
}

// savedKeys reads a config that was saved with a backup, in the named archive.
func savedKeys(ctx context.Context, saved source.SavedConfig, in string) *kube.Keyring {
	if saved.Text == "" {
		return nil
	}
	ring, err := kube.ParseKeyring([]byte(saved.Text))
	if err != nil {
		progress.Note(ctx, "The encryption config in "+in+" is not used: "+err.Error()+".")
		return nil
	}
	if saved.PodRevision > 0 {
		ring.Elsewhere = (&distro.Node{Distro: distro.OpenShift}).EncryptedElsewhere()
	}
	return ring
}
