package badsector

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// OpenDirect opens a file again, for reads that go past the page cache. It returns nil if that cannot be done.
func OpenDirect(f *os.File) *os.File {
	again, err := fileio.OpenQuietly(fmt.Sprint("/proc/self/fd/", f.Fd()))
	if err != nil {
		return nil
	}
	if _, err := unix.FcntlInt(again.Fd(), unix.F_SETFL, unix.O_DIRECT|unix.O_NOATIME); err != nil {
		again.Close()
		return nil
	}
	return again
}

// stopReadahead keeps the kernel from running into bad sectors that nobody has asked for.
func stopReadahead(f *os.File) {
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM) // only a hint
}
