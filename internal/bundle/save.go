package bundle

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
)

// KeyName is the key's file, in the folder that a bundle is written to. It is unlike any bundle's name, so that a
// wildcard does not send it along.
const KeyName = "do-not-send.etcd-rescue.key"

// ReadKey reads a key file.
func ReadKey(path string) (redact.Key, error) {
	content, err := textfile.Read(path)
	key, malformed := redact.ParseKey(content)
	if err = cmp.Or(err, malformed); err != nil {
		return key, errs.New("cannot use the key %s: %w", path, err).
			Because("--key takes the " + KeyName + " that was written beside an earlier bundle.")
	}
	return key, nil
}

// Destination is where a bundle and its key go.
type Destination struct {
	Path, KeyPath string
	Key           redact.Key
	// NewKey is set when the key is to be written too.
	NewKey bool
}

// Prepare checks that a bundle can be written, and finds its key: the one at keyPath, or else the one beside it, or
// else a new one.
func Prepare(path, keyPath string) (d Destination, err error) {
	if err := scratch.CheckOutput(path, 64<<10); err != nil {
		return d, err
	}
	d = Destination{Path: path, KeyPath: cmp.Or(keyPath, filepath.Join(filepath.Dir(path), KeyName))}
	switch info, err := os.Lstat(d.KeyPath); {
	case keyPath != "":
	case errors.Is(err, fs.ErrNotExist):
		d.Key, d.NewKey = redact.NewKey(), true
		return d, nil
	case err == nil && (fileio.StatOf("", info).UID != os.Geteuid() || info.Mode().Perm()&0o077 != 0):
		return d, errs.Refusef(errs.KeyNotPrivate, "%s is not private to this user, so others may know the key in it", d.KeyPath).
			Because("Name it with --key to use it all the same, or write the bundle to another folder.")
	}
	d.Key, err = ReadKey(d.KeyPath)
	return d, err
}

// Save leaves both files whole, or neither.
func (d Destination) Save(ctx context.Context, archive []byte) error {
	if d.NewKey {
		// The key comes first: a bundle without it has hashes that nobody can ever look up.
		if err := writeFile(ctx, d.KeyPath, []byte(d.Key.File())); err != nil {
			return err
		}
	}
	err := writeFile(ctx, d.Path, archive)
	if _, absent := os.Lstat(d.Path); err != nil && absent != nil && d.NewKey {
		return errors.Join(err, os.Remove(d.KeyPath))
	}
	return err
}

func writeFile(ctx context.Context, path string, content []byte) error {
	return scratch.Output(path, func(f *os.File) error {
		if err := failpoint.Do("write", path, func() error { _, err := f.Write(content); return err }); err != nil {
			return errs.New("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err)).
				Because("Nothing was left behind. Name a file on another disk with --to.")
		}
		return ctx.Err()
	})
}
