package journal

import (
	"context"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
)

// Put stages one file from r, and pads it with zeros to size.
func (j *Job) Put(ctx context.Context, name string, size int64, r io.Reader) error {
	synced, err := j.StartPut(ctx, name, size, r)
	if err != nil {
		return err
	}
	return synced()
}

// StartPut is Put, but returns while the disk is still catching up, so that the file can be checked meanwhile. synced
// waits for that, and must have succeeded before the job is sealed.
func (j *Job) StartPut(ctx context.Context, name string, size int64, r io.Reader) (synced func() error, _ error) {
	target, err := j.layout.stagedPath(name)
	if err != nil {
		return nil, err
	}
	var flushing sync.WaitGroup
	written := make(chan struct{}, 1)
	f, err := fillFile(target, size, func(out *os.File) error {
		defer close(written)
		flushing.Go(func() { // even the hint blocks once the disk's queue is full
			for range written {
				startWriteback(out)
			}
		})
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
			select {
			case written <- struct{}{}:
			default:
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	return syncBehind(f, flushing.Wait), nil
}

// syncBehind syncs and closes a file in the background, once ready has returned. It keeps the descriptor that wrote the
// file, since a write that the disk fails may be reported to no other.
func syncBehind(f *os.File, ready func()) (synced func() error) {
	var syncing errgroup.Group
	syncing.Go(func() error {
		defer f.Close()
		ready()
		return failpoint.Do("sync", f.Name(), f.Sync)
	})
	return syncing.Wait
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
// As with StartPut, synced must have succeeded before the job is sealed.
func (j *Job) Carry(name string, length int64) (synced func() error, _ error) {
	target, err := j.layout.stagedPath(name)
	if err != nil {
		return nil, err
	}
	write := func(path string, size int64, fill func(*os.File) error) error {
		f, err := fillFile(path, size, fill)
		if err == nil {
			synced = syncBehind(f, func() {})
		}
		return err
	}
	member, wal := j.Original()
	lost, err := copyWith(write, locate(member, wal, name), target, length)
	if err == nil && lost.Touch(0, length) {
		err = errs.New("%s is no longer readable: %w", name, lost.Check(0, length)).Because("Run this again, and the plan will do without it.")
	}
	return synced, err
}

// CopyOwnership gives each staged file the owner, mode and label of the one that it replaces, and syncs the folders.
func (j *Job) CopyOwnership() error {
	finish, err := j.StartOwnership()
	if err != nil {
		return err
	}
	return finish()
}

// StartOwnership is CopyOwnership, but leaves the syncs to finish, since they wait for the files' contents too.
func (j *Job) StartOwnership() (finish func() error, _ error) {
	heirs, err := j.layout.heirs()
	if err != nil {
		return nil, err
	}
	for _, h := range heirs {
		if err := h.takeOwnership(withFile, j.Owner); err != nil {
			return nil, err
		}
	}
	return func() error { return j.syncStaged(heirs) }, nil
}

func (j *Job) syncStaged(heirs []heir) error {
	for _, h := range heirs {
		if err := syncPath(h.path); err != nil {
			return err
		}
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
