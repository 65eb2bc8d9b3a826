package source

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const noAccessTime = unix.O_NOATIME

// NextData is the offset of the first byte of f from off that is not in a hole, or size.
func NextData(f *os.File, off, size int64) int64 {
	next, err := unix.Seek(int(f.Fd()), off, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		return size
	case err != nil:
		return off
	}
	return next
}

// rangeLocked asks about the lock that etcd holds on WAL segments. Taking it, even shared, would kill a starting etcd.
func rangeLocked(f *os.File) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// flockHolder finds the exclusive flock that etcd holds on its db. Only /proc/locks shows one without taking it.
func flockHolder(f *os.File) (pid int, locked bool) {
	var st unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Fstat(int(f.Fd()), &st) != nil {
		return 0, false
	}
	file := fmt.Sprintf("%02x:%02x:%d", unix.Major(st.Dev), unix.Minor(st.Dev), st.Ino)
	for line := range strings.Lines(string(locks)) {
		if w := strings.Fields(line); len(w) > 5 && w[1] == "FLOCK" && w[3] == "WRITE" && w[5] == file {
			pid, _ = strconv.Atoi(w[4]) // 0 stands for a process that cannot be seen
			return pid, true
		}
	}
	return 0, false
}
