package memberdir

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/apply/loaders"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Unwritten is an image as snap/db. It is made as it is read, from the image's sources, and so takes no scratch space.
func Unwritten(im *mvcc.Image) File {
	size := im.Size()
	return File{Name: source.DBName, Size: size, Used: size, image: im}
}

// DB writes an image as snap/db.
func DB(ctx context.Context, dir scratch.Dir, im *mvcc.Image) (File, error) {
	f := Unwritten(im)
	var err error
	if f.File, err = dir.File(); err != nil {
		return File{}, err
	}
	if err := write(ctx, im, f.Size, f.File.Name(), f.File); err != nil {
		f.Close()
		return File{}, err
	}
	return f, nil
}

// Contents returns n readers of the part of the file that is not padding. Each must be read to its end or be closed,
// since a db is made once for all of them. Call wait afterwards.
func (f File) Contents(ctx context.Context, n int) (readers []Reader, wait func()) {
	var pipes fanOut
	for range n {
		if f.File != nil {
			readers = append(readers, Reader{io.NewSectionReader(f.File, 0, f.Used), func() {}})
			continue
		}
		r, w := io.Pipe()
		readers, pipes = append(readers, Reader{r, func() { r.Close() }}), append(pipes, w)
	}
	var writing sync.WaitGroup
	if pipes != nil {
		writing.Go(func() {
			err := f.image.Write(ctx, pipes)
			for _, w := range pipes {
				w.CloseWithError(err)
			}
		})
	}
	return readers, writing.Wait
}

// Reader is one pass over a file.
type Reader struct {
	In    io.Reader
	Close func()
}

// fanOut goes on for as long as any of its readers does, so that each reports only a failure of its own.
type fanOut []*io.PipeWriter

func (pipes fanOut) Write(p []byte) (n int, err error) {
	err = io.ErrClosedPipe
	for _, w := range pipes {
		if _, failed := w.Write(p); failed == nil {
			n, err = len(p), nil
		}
	}
	return n, err
}

// CheckImage refuses a history that etcd could not have written. A file is then held to the image by a checksum.
func CheckImage(im *mvcc.Image) error {
	if !im.Coherent() {
		return errs.Refusef(errs.CheckFailed, "the new db would have a history that etcd cannot have written").Because("Nothing was written.")
	}
	return nil
}

// Backup writes an image at path as `etcdctl snapshot save` would. It gets its name once this tool's reader, and then
// bbolt and etcdutl, have read it back.
func Backup(ctx context.Context, im *mvcc.Image, path string) error {
	size := im.Size()
	if err := CheckImage(im); err != nil {
		return err
	}
	if err := loaders.NeedMemory(size); err != nil {
		return err
	}
	want := loaders.Describe(im)
	return scratch.Output(path, func(f *os.File) error {
		sum := sha256.New()
		if err := write(ctx, im, size, path, io.MultiWriter(f, sum)); err != nil {
			return err
		}
		if err := mvcc.Verify(ctx, f, size, want.RowsSum); err != nil {
			return err
		}
		if err := failpoint.Do("write", path, func() error { _, err := f.Write(sum.Sum(nil)); return err }); err != nil {
			return err
		}
		if err := loaders.CheckDB(ctx, scratch.PathOf(f), want); err != nil {
			return errs.From(fmt.Errorf("%s failed its check: %w", path, err)).Because("Nothing was written.")
		}
		return nil
	})
}

func write(ctx context.Context, im *mvcc.Image, size int64, path string, w io.Writer) error {
	add, done := progress.Start(ctx, "writing the db", size)
	defer done()
	if err := failpoint.Do("write", path, func() error { return im.Write(ctx, io.MultiWriter(w, counter(add))) }); err != nil {
		return fmt.Errorf("write the new db: %w", err)
	}
	return nil
}

// counter advances a task by the bytes written to it.
type counter func(int64)

func (add counter) Write(p []byte) (int, error) {
	add(int64(len(p)))
	return len(p), nil
}
