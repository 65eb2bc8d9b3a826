// Package carve finds etcd's files on a raw image or block device, without the help of its filesystem, and writes them as
// sources. It only reads the image. docs/carving.md says what it can find.
//
// One pass notes where WAL records, db pages and .snap files lie. Packages logs and pages then put those together, and
// read them again to write them out.
package carve

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
)

// Run carves the image at a path into dir, which must be new or empty. temporary is where later commands would put their
// scratch files.
func Run(ctx context.Context, path, dir string, temporary scratch.Dir) (*Result, error) {
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := checkDir(file, dir); err != nil {
		return nil, err
	}
	r := &Result{SchemaVersion: jsonout.SchemaVersion, Image: path, Size: file.Size, Dir: dir, WritableAt: []string{}}
	if r.WritableAt = append(r.WritableAt, file.WritableAt()...); len(r.WritableAt) > 0 {
		progress.Note(ctx, fmt.Sprintf("%s is mounted for writing on %s. Anything written there may destroy what is left.",
			path, prose.List(r.WritableAt, 3)))
	}
	image := disk.New(file, file.Size)
	if r.Sources, err = into(ctx, image, dir); err != nil {
		return nil, err
	}
	r.Unreadable = append(disk.Ranges{}, image.Unreadable()...)
	if len(r.Sources) == 0 {
		return nil, nothingIn(r)
	}
	var flags []string
	if onImage, _ := file.Holds(temporary.Path()); onImage { // a folder that is not there takes no writes
		flags = []string{"--scratch-dir", dir}
	}
	r.Next = r.next(flags)
	return r, nil
}

// checkDir fails unless the sources can go into dir, before any time is spent on the image.
func checkDir(image *disk.File, dir string) error {
	names, err := fileio.Names(dir)
	existing := dir
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if existing = filepath.Dir(filepath.Clean(dir)); !fileio.IsDir(existing) {
			return errs.New("cannot make %s: the folder %s does not exist", dir, existing)
		}
	case err != nil:
		return errs.New("--to: %w", err)
	case len(names) > 0:
		return errs.Refusef(errs.OutputExists, "%s is not empty", dir).Because("Name a new folder.")
	}
	onImage, err := image.Holds(existing)
	if onImage {
		return errs.Refusef(errs.Unwritable, "%s is on %s, so writing there would overwrite the deleted files", dir, image.Name()).
			Because("Name a folder on another disk, or in memory under /dev/shm. Nothing was written.")
	}
	return err
}

// into carves an image into dir. If that fails, or finds nothing, it leaves nothing.
func into(ctx context.Context, image *disk.Image, dir string) (sources []Source, err error) {
	if err := os.Mkdir(dir, 0o700); err == nil {
		defer os.Remove(dir) // which fails unless it is empty
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// Half of a source would pass for all that was on the disk, so none has its name until all are written.
	staging := filepath.Join(dir, "unfinished")
	if err := os.Mkdir(staging, 0o700); err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging)
	found, err := scan(ctx, image)
	if err != nil {
		return nil, err
	}
	job := &job{image: image, staging: staging}
	defer job.close()
	if err := job.write(ctx, found); err != nil {
		return nil, err
	}
	dbs, err := pair(job.dbs)
	if err != nil {
		return nil, err
	}
	return arrange(dir, job.members, dbs)
}

func nothingIn(r *Result) error {
	failure := errs.New("no WAL record and no db page of etcd's is in the %s of %s", prose.Size(r.Size), r.Image)
	if lost := r.Unreadable.Size(); lost > 0 {
		failure.Because(prose.Size(lost) + " of it could not be read. Copy it with ddrescue, which tries harder, and carve the copy.")
	}
	return failure.Because("The image must be raw: not compressed, not qcow2, and if the disk is encrypted, read from the opened device.",
		"A disk that is told of deletions, by the discard option or by fstrim, may have erased the files.")
}
