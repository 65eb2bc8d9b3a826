package journal

import (
	"context"
	"io"
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Put stages one file from r, and pads it with zeros to size.
func (j *Job) Put(ctx context.Context, name string, size int64, r io.Reader) error {
	target, err := j.layout.stagedPath(name)
	if err != nil {
		return err
	}
	return writeFile(target, size, func(out *os.File) error {
		const chunk = 16 << 20
		in, start, length := fileBehind(r)
		for at := int64(0); ctx.Err() == nil; at += chunk {
			var n int64
			var err error
			if in != nil {
				n = max(0, min(chunk, length-at))
				err = copyRange(out, at, in, start+at, n)
			} else {
				n, err = io.CopyBuffer(io.NewOffsetWriter(out, at), io.LimitReader(r, chunk), make([]byte, min(size+1, 512<<10)))
			}
			if err != nil || n < chunk {
				return err
			}
			startWriteback(out, at, n)
		}
		return ctx.Err()
	})
}

// fileBehind returns the local file of which r is a section, so that the kernel can copy it, or else nil.
func fileBehind(r io.Reader) (f *os.File, start, length int64) {
	section, ok := r.(*io.SectionReader)
	if !ok {
		return nil, 0, 0
	}
	outer, start, length := section.Outer()
	f, _ = outer.(*os.File)
	return f, start, length
}

// Carry stages a copy of one of the original's files, with everything from length on zeroed. A hard link would be
// cheaper, but etcd would then write to the kept original.
func (j *Job) Carry(name string, length int64) error {
	target, err := j.layout.stagedPath(name)
	if err != nil {
		return err
	}
	member, wal := j.Original()
	lost, err := copyFile(locate(member, wal, name), target, length)
	if err == nil && lost.Touch(0, length) {
		return errs.New("%s is no longer readable: %w", name, lost.Check(0, length)).Because("Run this again, and the plan will do without it.")
	}
	return err
}

// CopyOwnership gives each staged file the owner, mode and label of the one that it replaces, and syncs the folders.
func (j *Job) CopyOwnership() error {
	if err := j.layout.copyOwnership(); err != nil {
		return err
	}
	if j.WALDir != "" {
		if err := j.makeHome(j.WALHome()); err != nil {
			return err
		}
	}
	return syncPath(j.Home())
}

// Seal records that the staged member has been verified.
func (j *Job) Seal(fingerprint string) error {
	j.After = fingerprint
	return j.save()
}
