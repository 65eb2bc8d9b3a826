package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// steps runs each in turn until one fails.
func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func syncPath(path string) error {
	return failpoint.Do("sync", path, func() error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	})
}

func syncParents(a, b string) error {
	if err := syncPath(filepath.Dir(b)); err != nil || filepath.Dir(a) == filepath.Dir(b) {
		return err
	}
	return syncPath(filepath.Dir(a))
}

func rename(from, to string) error {
	if err := failpoint.Do("rename", to, func() error { return os.Rename(from, to) }); err != nil {
		return err
	}
	return syncParents(from, to)
}

// mkdir makes a folder and its parents, each for the owner of the folder that it is in.
func mkdir(path string) error {
	if parent := filepath.Dir(path); !exists(parent) {
		if err := mkdir(parent); err != nil {
			return err
		}
	}
	if fileio.IsDir(path) {
		return nil
	}
	return steps(
		func() error { return failpoint.Do("mkdir", path, func() error { return os.MkdirAll(path, 0o700) }) },
		func() error { return inherit(path) },
	)
}

// MakeDir creates a folder and its parents, and returns those that were missing, innermost first.
func MakeDir(dir string) (made []string, err error) {
	for at, _ := filepath.Abs(dir); !exists(at); at = filepath.Dir(at) {
		made = append(made, at)
	}
	for i, path := range slices.Backward(made) {
		mode := fs.FileMode(0o700)
		if i > 0 {
			mode = 0o755 // etcd's own user must be able to pass through, whatever the umask
		}
		err := steps(
			func() error { return failpoint.Do("mkdir", path, func() error { return os.MkdirAll(path, mode) }) },
			func() error {
				return alter(path, func(f *os.File, has fileio.Stat) error {
					if has.Mode&mode == mode {
						return nil
					}
					return f.Chmod(has.Mode | mode)
				})
			},
			func() error { return syncPath(filepath.Dir(path)) },
		)
		if err != nil {
			return made, err
		}
	}
	return made, os.MkdirAll(dir, 0o700) // this fails if a file is in its place
}

func removeAll(path string) error {
	return failpoint.Do("remove", path, func() error { return os.RemoveAll(path) })
}

// NoExchange makes exchange take its slow way, as on a filesystem without RENAME_EXCHANGE. Only tests set it.
var NoExchange bool

// exchange swaps member with a slot of the job. Where the filesystem cannot, member is absent between two renames.
func exchange(member, slot string) error {
	if !NoExchange {
		err := failpoint.Do("exchange", member, func() error { return renameExchange(member, slot) })
		if err == nil {
			return syncParents(member, slot)
		}
		if !errors.Is(err, errors.ErrUnsupported) {
			return fmt.Errorf("swap %s: %w", member, err)
		}
	}
	if err := failpoint.Do("rename", member, func() error { return os.Rename(member, slot+".swap") }); err != nil {
		return err
	}
	return finishExchange(member, slot)
}

// finishExchange completes a slow exchange, if one was begun.
func finishExchange(member, slot string) error {
	if !exists(slot + ".swap") {
		return nil
	}
	if exists(slot) {
		if err := rename(slot, member); err != nil {
			return fmt.Errorf("%w; if etcd has made a new %s meanwhile, stop it and move that aside", err, member)
		}
	}
	return rename(slot+".swap", slot)
}

func writeSmall(path string, data []byte) error {
	return writeFile(path, int64(len(data)), func(f *os.File) error {
		if _, err := f.Write(data); err != nil {
			return err
		}
		return inherit(path)
	})
}

// writeFile makes a file of the given size, has fill write it, and syncs it.
func writeFile(path string, size int64, fill func(*os.File) error) error {
	f, err := fillFile(path, size, fill)
	if err != nil {
		return err
	}
	defer f.Close()
	return failpoint.Do("sync", path, f.Sync)
}

// fillFile is writeFile, but leaves it to the caller to sync the file and to close it.
func fillFile(path string, size int64, fill func(*os.File) error) (*os.File, error) {
	if err := failpoint.Check("create", path); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	err = steps(
		func() error { return failpoint.Do("write", path, func() error { return fill(f) }) },
		func() error { return extend(f, size) },
	)
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// copyFile copies the first length bytes of a file, leaves out its holes, and keeps its size. It returns the
// ranges that it could not read, for which the copy has filler.
func copyFile(from, to string, length int64) (badsector.Ranges, error) {
	return copyWith(writeFile, from, to, length)
}

// copyWith is copyFile, with another way to write the copy.
func copyWith(write func(string, int64, func(*os.File) error) error, from, to string, length int64) (badsector.Ranges, error) {
	in, err := fileio.OpenQuietly(from)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return nil, err
	}
	length = min(length, info.Size())
	sectors := badsector.NewReader(in, info)
	err = write(to, info.Size(), func(out *os.File) error {
		const chunk = 4 << 20
		for off := fileio.NextData(in, 0, length); off < length; off = fileio.NextData(in, off+chunk, length) {
			n := min(chunk, length-off)
			if !sectors.Failing() && copyRange(out, off, in, off, n) == nil {
				continue
			}
			// If it was the write that failed, it fails again.
			if err := copyByReading(out, off, sectors, off, n); err != nil {
				return err
			}
		}
		return nil
	})
	return sectors.Unreadable(), err
}

func copyByReading(out *os.File, at int64, in io.ReaderAt, from, n int64) error {
	_, err := io.CopyN(io.NewOffsetWriter(out, at), io.NewSectionReader(in, from, n), n)
	return err
}

// copyTree copies a folder with its owners, modes, labels and times.
func copyTree(from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case info.Mode().IsRegular():
		_, err = copyFile(from, to, info.Size()) // the fingerprint shows whether more is lost than was
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		if err := os.Symlink(target, to); err != nil || os.Geteuid() != 0 {
			return err
		}
		owner := fileio.StatOf("", info)
		return os.Lchown(to, owner.UID, owner.GID)
	case info.IsDir():
		err = copyFolder(from, to)
	default:
		return nil // etcd keeps no pipes or sockets
	}
	if err != nil {
		return err
	}
	if err := os.Chtimes(to, info.ModTime(), info.ModTime()); err != nil {
		return err
	}
	return copyOwnership(to, from, true, nil)
}

func copyFolder(from, to string) error {
	if err := mkdir(to); err != nil {
		return err
	}
	names, err := fileio.Names(from)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := copyTree(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return syncPath(to)
}
