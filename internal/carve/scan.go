package carve

import (
	"context"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/carve/logs"
	"github.com/etcdrescue/etcd-rescue/internal/carve/pages"
)

const (
	chunkSize = 2 << 20
	// margin is read beyond each chunk, for what starts near its end. It takes in the largest page.
	margin = 64 << 10
)

// finds is where on the disk things were found, in its order. It holds none of their bytes.
type finds struct {
	runs  []*logs.Run
	nodes []*pages.Node
	snaps []snapFile
}

// scan reads the whole image once, from start to end.
func scan(ctx context.Context, image *disk.Image) (all finds, err error) {
	add, done := progress.Start(ctx, "searching the image", image.Size)
	defer done()
	err = parallel.InTurns(ctx, int((image.Size+chunkSize-1)/chunkSize), func() (work, finish func(int) error) {
		buf := make([]byte, min(image.Size, chunkSize+margin))
		var found finds
		var size int64
		work = func(n int) error {
			base := int64(n) * chunkSize
			found, size = finds{}, min(chunkSize, image.Size-base)
			if image.IsHole(disk.Range{Start: base, End: base + size}) {
				return nil
			}
			data := buf[:min(chunkSize+margin, image.Size-base)]
			image.Read(data, base)
			if !fileio.IsZero(data) {
				found = finds{logs.Find(data, int(size), base), pages.Find(data, int(size), base), findSnaps(data, int(size), base)}
			}
			return nil
		}
		return work, func(int) error {
			all = finds{append(all.runs, found.runs...), append(all.nodes, found.nodes...), append(all.snaps, found.snaps...)}
			add(size)
			return nil
		}
	})
	return all, err
}
