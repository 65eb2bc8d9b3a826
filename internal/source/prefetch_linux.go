package source

import "golang.org/x/sys/unix"

// Prefetch starts to bring bytes into the page cache.
func (b localBlob) Prefetch(off, n int64) {
	_ = unix.Fadvise(int(b.Fd()), off, n, unix.FADV_WILLNEED) // only a hint
}
