package journal

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func renameExchange(a, b string) error {
	err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.EINVAL) {
		return errors.ErrUnsupported
	}
	return err
}

// extend grows a file to size, reserving the blocks as etcd does for a WAL segment.
func extend(f *os.File, size int64) error {
	info, err := f.Stat()
	if err != nil || info.Size() >= size {
		return err
	}
	if err := unix.Fallocate(int(f.Fd()), 0, info.Size(), size-info.Size()); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return f.Truncate(size)
}

// copyRange lets the kernel copy, or share the blocks where the filesystem can.
func copyRange(out *os.File, at int64, in *os.File, from, n int64) error {
	for n > 0 {
		done, err := unix.CopyFileRange(int(in.Fd()), &from, int(out.Fd()), &at, int(n), 0)
		if err != nil || done == 0 {
			return copyByReading(out, at, in, from, n)
		}
		n -= int64(done)
	}
	return nil
}

// startWriteback sends what has been written on its way, so that the final sync has less to wait for.
func startWriteback(f *os.File) {
	if raw, err := f.SyscallConn(); err == nil { // it may be closed meanwhile
		_ = raw.Control(func(fd uintptr) { _ = unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WRITE) }) // only a hint
	}
}

// LabelAttribute is the attribute that holds a file's SELinux label. Only tests change it.
var LabelAttribute = "security.selinux"

func copyLabel(from, to string) error {
	label, own := make([]byte, 1024), make([]byte, 1024)
	n, err := unix.Getxattr(from, LabelAttribute, label)
	if err != nil {
		return nil //nolint:nilerr // it has no label
	}
	if m, err := unix.Getxattr(to, LabelAttribute, own); err == nil && string(own[:m]) == string(label[:n]) {
		return nil
	}
	if err := unix.Setxattr(to, LabelAttribute, label[:n], 0); err != nil {
		return fmt.Errorf("give %s the SELinux label of %s: %w", to, from, err)
	}
	return nil
}

// openElsewhere reports whether anyone else has the file open, in any container. Only then is a write lease denied.
func openElsewhere(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file would end it too
	}
	return errors.Is(err, unix.EAGAIN) && !onNFS(f)
}

// onNFS matters because NFS denies every lease for which it holds no delegation.
func onNFS(f *os.File) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(int(f.Fd()), &fs) == nil && fs.Type == unix.NFS_SUPER_MAGIC
}

// setOwnLock takes a lock that outlasts the closing of this process's other descriptors of the file.
const setOwnLock = unix.F_OFD_SETLK
