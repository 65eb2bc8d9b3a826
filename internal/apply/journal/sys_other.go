//go:build !linux

package journal

import (
	"errors"
	"os"
	"syscall"
)

func renameExchange(_, _ string) error { return errors.ErrUnsupported }

func extend(f *os.File, size int64) error { return f.Truncate(size) }

func copyRange(out *os.File, at int64, in *os.File, from, n int64) error {
	return copyByReading(out, at, in, from, n)
}

func startWriteback(*os.File) {}

func copyLabel(_, _ string) error { return nil }

func openElsewhere(*os.File) bool { return false }

const setOwnLock = syscall.F_SETLK
