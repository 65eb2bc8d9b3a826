package source

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// rangeHolder asks about the locks that etcd holds on WAL segments, and SQLite on its files. Taking one, even shared,
// would kill a starting etcd.
func rangeHolder(f *os.File) (pid int, locked bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock)
	return int(lock.Pid), err == nil && lock.Type != unix.F_UNLCK
}

// flockHolder finds the exclusive flock that etcd holds on its db. Only /proc/locks shows one without taking it.
func flockHolder(f *os.File) (pid int, locked bool) {
	var st unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Fstat(int(f.Fd()), &st) != nil {
		return 0, false
	}
	device, inode := fmt.Sprintf("%02x:%02x", unix.Major(st.Dev), unix.Minor(st.Dev)), fmt.Sprintf(":%d", st.Ino)
	for line := range strings.Lines(string(locks)) {
		w := strings.Fields(line)
		if len(w) < 6 || w[1] != "FLOCK" || w[3] != "WRITE" || !strings.HasSuffix(w[5], inode) {
			continue
		}
		pid, _ = strconv.Atoi(w[4]) // 0 stands for a process that cannot be seen
		// On btrfs and overlayfs, the device in /proc/locks is not the one that stat gives.
		if w[5] == device+inode || hasOpen(pid, st) {
			return pid, true
		}
	}
	return 0, false
}

func hasOpen(pid int, file unix.Stat_t) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	names, _ := fileio.Names(dir) // a process that cannot be looked into shows nothing
	return slices.ContainsFunc(names, func(name string) bool {
		var st unix.Stat_t
		return unix.Stat(dir+name, &st) == nil && st.Dev == file.Dev && st.Ino == file.Ino
	})
}
