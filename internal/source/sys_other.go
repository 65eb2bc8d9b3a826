//go:build !linux

package source

import (
	"os"

	"golang.org/x/sys/unix"
)

// rangeHolder asks about a lock without taking it. On the BSDs this sees flocks too.
func rangeHolder(f *os.File) (pid int, locked bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock)
	return int(lock.Pid), err == nil && lock.Type != unix.F_UNLCK
}

func flockHolder(f *os.File) (pid int, locked bool) { return rangeHolder(f) }
