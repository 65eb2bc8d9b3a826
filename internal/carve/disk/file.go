package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// File is an image file or a block device, open for reading only.
type File struct {
	*os.File
	Size int64

	info fs.FileInfo
}

// Open opens an image file or a block device.
func Open(path string) (*File, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errs.New("%s does not exist", path).Because("An image is a file or a block device on this machine.")
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errs.Usagef("%s is a folder, not a disk image or a block device", path).
			Because("Deleted files are in no folder. Give the device that the folder is on, which `findmnt -T` names, or a copy of it.")
	case !info.Mode().IsRegular() && !isBlockDevice(info):
		return nil, errs.Usagef("%s is not a disk image or a block device", path).
			Because("Parts of an image are read twice, so it cannot come through a pipe. Save it to a file first.")
	}
	handle, err := fileio.OpenQuietly(path)
	if err != nil {
		return nil, err
	}
	size, err := handle.Seek(0, io.SeekEnd) // a device's Stat has none
	if err != nil {
		handle.Close()
		return nil, err
	}
	return &File{handle, size, info}, nil
}

func isBlockDevice(info fs.FileInfo) bool { return info.Mode().Type() == fs.ModeDevice }

// NextData is the offset of the first byte from off that may not be zero.
func (f *File) NextData(off int64) int64 {
	if !f.info.Mode().IsRegular() {
		return off
	}
	return fileio.NextData(f.File, off, f.Size)
}
