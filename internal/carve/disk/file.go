package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/etcdrescue/etcd-rescue/internal/base/badsector"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// File is an image file or a block device, open for reading only.
type File struct {
	*os.File
	Size int64

	info fs.FileInfo
	// failing is set from the first read that fails.
	failing atomic.Bool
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
	return &File{File: handle, Size: size, info: info}, nil
}

func isBlockDevice(info fs.FileInfo) bool { return info.Mode().Type() == fs.ModeDevice }

// NextData is the offset of the first byte from off that may not be zero.
func (f *File) NextData(off int64) int64 {
	if !f.info.Mode().IsRegular() {
		return off
	}
	return fileio.NextData(f.File, off, f.Size)
}

// ReadAt reads from the image. Once that has failed, a read within one block goes past the page cache, which fetches, and
// so fails, in much larger pieces.
func (f *File) ReadAt(p []byte, off int64) (n int, err error) {
	defer func() {
		if err != nil && !errors.Is(err, io.EOF) {
			f.failing.Store(true)
		}
	}()
	if err := failpoint.CheckSectors(f.File, off, int64(len(p))); err != nil {
		return 0, err
	}
	if f.failing.Load() && off%block+int64(len(p)) <= block {
		if n, err := f.readDirect(p, off); !errors.Is(err, syscall.EINVAL) {
			return n, err
		}
	}
	return f.File.ReadAt(p, off)
}

// readDirect fails with EINVAL where the page cache cannot be passed.
func (f *File) readDirect(p []byte, off int64) (int, error) {
	direct := badsector.OpenDirect(f.File)
	if direct == nil {
		return 0, syscall.EINVAL
	}
	defer direct.Close()
	buf := make([]byte, block) // Go aligns an allocation of this size, as a direct read needs
	if _, err := direct.ReadAt(buf, off-off%block); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	return copy(p[:min(int64(len(p)), max(f.Size-off, 0))], buf[off%block:]), nil
}
