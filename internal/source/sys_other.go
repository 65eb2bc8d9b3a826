//go:build !linux

package source

import (
	"os"

	"golang.org/x/sys/unix"
)

const noAccessTime = 0

// NextData is the offset of the first byte of f from off that may hold data.
func NextData(_ *os.File, off, _ int64) int64 { return off }

// rangeLocked asks about a lock without taking it. On the BSDs this sees flocks too.
func rangeLocked(f *os.File) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

func flockHolder(f *os.File) (pid int, locked bool) { return 0, rangeLocked(f) }
