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

// Contents reads the part of the file that is not padding. Call done afterwards.
func (f File) Contents(ctx context.Context) (_ io.Reader, done func()) {
	if f.File != nil {
		return io.NewSectionReader(f.File, 0, f.Used), func() {}
	}
	r, w := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { w.CloseWithError(f.image.Write(ctx, w)) })
	return r, func() { r.Close(); writing.Wait() }
}

// Backup writes an image at path as `etcdctl snapshot save` would. It gets its name once this tool's reader, and then
// bbolt and etcdutl, have read it back.
func Backup(ctx context.Context, im *mvcc.Image, path string) error {
	size := im.Size()
	if err := loaders.NeedMemory(size); err != nil {
		return err
	}
	return scratch.Output(path, func(f *os.File) error {
		sum := sha256.New()
		if err := write(ctx, im, size, path, io.MultiWriter(f, sum)); err != nil {
			return err
		}
		if err := im.Verify(ctx, f, size); err != nil {
			return err
		}
		if err := failpoint.Do("write", path, func() error { _, err := f.Write(sum.Sum(nil)); return err }); err != nil {
			return err
		}
		if err := loaders.CheckDB(ctx, scratch.PathOf(f), loaders.Describe(im)); err != nil {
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
