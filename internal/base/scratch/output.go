package scratch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
)

// CheckOutput fails unless a new file of this size can be written at path. An existing file is never replaced: it may
// be someone's only backup.
func CheckOutput(path string, size int64) error {
	namesNoFile := path == "" || path == "-" || strings.HasSuffix(path, "/")
	if info, err := os.Stat(path); namesNoFile || err == nil && !info.Mode().IsRegular() {
		return errs.Usagef("%q is not the name of a new file", path).
			Because("The result is checked before it appears, so it cannot go to a folder, a pipe or standard output.")
	}
	if _, err := os.Lstat(path); err == nil {
		return errs.Refusef(errs.OutputExists, "%s already exists, and is not overwritten", path).
			Because("Choose another name, or move it away.")
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return errs.New("cannot write %s: the folder %s does not exist", path, filepath.Dir(path))
	}
	if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
		return errs.New("cannot write %s in the folder %s: %w", filepath.Base(path), filepath.Dir(path), err)
	}
	space, err := SpaceAt(path)
	if err == nil && space.Free < size {
		return space.Lacks(filepath.Dir(path), size)
	}
	return err
}

// Output has fill write a file, of mode 0600, that appears at path whole or not at all.
func Output(path string, fill func(*os.File) error) error {
	dir := filepath.Dir(path)
	if err := failpoint.Check("create", path); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	f, link, err := unnamedFile(dir)
	if err != nil {
		if f, err = os.CreateTemp(dir, "."+filepath.Base(path)+".part-"); err != nil {
			return fmt.Errorf("write %s: %w", path, err)
		}
		defer os.Remove(f.Name())
		link = func(path string) error {
			// A rename would replace a file that has appeared meanwhile, so it serves only where there are no links.
			if err := os.Link(f.Name(), path); err == nil || errors.Is(err, fs.ErrExist) {
				return err
			}
			return os.Rename(f.Name(), path)
		}
	}
	defer f.Close()
	if err := fill(f); err != nil {
		return err
	}
	// Without the syncs, a power cut could leave a name on an empty file.
	if err := failpoint.Do("sync", path, f.Sync); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if err := failpoint.Do("link", path, func() error { return link(path) }); errors.Is(err, fs.ErrExist) {
		return CheckOutput(path, 0)
	} else if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}
