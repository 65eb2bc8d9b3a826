package scratch

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// PathOf is a path by which a library can open the file that Output is filling.
func PathOf(f *os.File) string {
	if info, err := os.Stat(f.Name()); err == nil && info.Mode().IsRegular() {
		return f.Name()
	}
	return fmt.Sprintf("/proc/self/fd/%d", f.Fd())
}

// unnamedFile makes a file in dir that has no name until link gives it one.
func unnamedFile(dir string) (f *os.File, link func(path string) error, err error) {
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		return nil, nil, err
	}
	f, err = os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	return f, func(path string) error {
		return unix.Linkat(unix.AT_FDCWD, PathOf(f), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	}, err
}
