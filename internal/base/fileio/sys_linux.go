package fileio

import (
	"errors"
	"os"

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
