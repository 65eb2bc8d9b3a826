package memory

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives a file its blocks. Storing to a mapped page for which the disk has no room would crash the process.
func allocate(f *os.File, size int) error {
	var fs unix.Statfs_t
	if unix.Fstatfs(int(f.Fd()), &fs) == nil && (fs.Type == unix.TMPFS_MAGIC || uint32(fs.Type) == unix.RAMFS_MAGIC) {
		return errors.New("it is itself in memory")
	}
	return unix.Fallocate(int(f.Fd()), 0, 0, int64(size))
}

// preferHugePages spares a large table most of its page faults, and of its misses in the TLB.
func preferHugePages(table []byte) {
	_ = unix.Madvise(table, unix.MADV_HUGEPAGE) // it is only advice
}
