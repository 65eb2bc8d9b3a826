package source

import "golang.org/x/sys/unix"

// Prefetch starts to bring bytes into the page cache.
func (f *File) Prefetch(off, n int64) {
	_ = unix.Fadvise(int(f.handle.Fd()), off, n, unix.FADV_WILLNEED) // only a hint
}
