package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/source/archive"
)

// SavedConfig is the API server's encryption config, as a distribution saves it with a backup. It holds keys, so it is no
// part of a Header.
type SavedConfig struct {
	// Text is empty if there is none.
	Text string
	// PodRevision is that of OpenShift's kube-apiserver, and 0 for RKE1.
	PodRevision int
}

var (
	openShiftSnapshot = regexp.MustCompile(`^(.*/)?snapshot_([^/]+)\.db(\.[a-z0-9]+)*$`)
	openShiftConfig   = regexp.MustCompile(`(?:^|/)kube-apiserver-pod-(\d{1,9})/secrets/encryption-config/encryption-config$`)
)

// Companions lists the names under which OpenShift's archive of static pods may lie beside a snapshot. It has none for
// any other name.
func Companions(name string) []string {
	m := openShiftSnapshot.FindStringSubmatch(name)
	if m == nil {
		return nil
	}
	plain := m[1] + "static_kuberesources_" + m[2] + ".tar.gz"
	if strings.HasSuffix(name, ".age") {
		return []string{plain + ".age", plain}
	}
	return []string{plain}
}

// ReadCompanion finds the config in such an archive, at a local path.
func ReadCompanion(ctx context.Context, path string, opts Options) (SavedConfig, error) {
	f, err := openFile(path, path)
	if err != nil {
		return SavedConfig{}, err
	}
	if !f.regular() {
		return SavedConfig{}, errors.New("it is not a file")
	}
	return ReadCompanionBlob(ctx, f.blob, opts)
}

// ReadCompanionBlob is ReadCompanion for an archive that is kept anywhere. It closes the blob.
func ReadCompanionBlob(ctx context.Context, b Blob, opts Options) (c SavedConfig, err error) {
	defer b.Close()
	err = c.scan(ctx, archive.Input{ReaderAt: b, Stat: b.Stat(), Unlock: opts.Unlock}, 0)
	return c, err
}

// maxSaved bounds what is held in memory: RKE1's state file, or one layer of a companion. Both have well under 1 MB.
const maxSaved = 32 << 20

func (c *SavedConfig) scan(ctx context.Context, in archive.Input, depth int) error {
	head := make([]byte, min(in.Size, sniffSize))
	if _, err := in.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	wrapper := archive.Detect(head)
	if wrapper == nil || depth == maxWrappers {
		return errors.New("it is not an archive")
	}
	in.Progress = func(int64) {}
	_, err := wrapper.Walk(in, func(e archive.Entry) error {
		if !e.Sole {
			c.take(e.Stat, e.Content)
			return ctx.Err()
		}
		data, err := io.ReadAll(io.LimitReader(e.Content, maxSaved))
		e.Size = int64(len(data))
		return cmp.Or(c.scan(ctx, archive.Input{ReaderAt: bytes.NewReader(data), Stat: e.Stat, Unlock: in.Unlock}, depth+1), err)
	})
	return err
}

// take keeps the config in an archive's entry, and reports whether the entry was one that may hold it. One that cannot be
// read is passed over, since the backup is whole without it.
func (c *SavedConfig) take(stat fileio.Stat, r io.Reader) bool {
	pod := openShiftConfig.FindStringSubmatch(stat.Name)
	if !stat.Mode.IsRegular() || pod == nil && !strings.HasSuffix(stat.Name, ".rkestate") {
		return false
	}
	data, err := io.ReadAll(io.LimitReader(r, maxSaved))
	switch {
	case err != nil:
	case pod != nil:
		if revision, _ := strconv.Atoi(pod[1]); revision >= c.PodRevision { // the pattern has only digits
			*c = SavedConfig{string(data), revision}
		}
	default:
		var state struct {
			CurrentState, DesiredState struct{ EncryptionConfig string }
		}
		if json.Unmarshal(data, &state) == nil {
			*c = SavedConfig{Text: cmp.Or(state.CurrentState.EncryptionConfig, state.DesiredState.EncryptionConfig)}
		}
	}
	return true
}

// takeCompanion looks for the snapshot's companion among the other files of the archive that held it.
func (u *unpacker) takeCompanion(snapshot *File, others []*File) {
	for _, name := range Companions(entryName(snapshot.Name)) {
		for _, f := range others {
			if entryName(f.Name) == name {
				_ = u.source.Saved.scan(u.ctx, archive.Input{ReaderAt: f, Stat: f.Stat, Unlock: u.unlock}, 0) // as in take
			}
		}
	}
}
