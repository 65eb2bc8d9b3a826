package carve

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/carve/logs"
	"github.com/etcdrescue/etcd-rescue/internal/carve/pages"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// job writes what a scan has found into a staging folder.
type job struct {
	image        *disk.Image
	staging      string
	members, dbs []*part
}

func (j *job) close() {
	for _, m := range j.members {
		m.close()
	}
}

func (j *job) write(ctx context.Context, found finds) error {
	if err := j.writeLogs(ctx, found.runs); err != nil {
		return err
	}
	if err := writeSnaps(j.image, found.snaps, j.members); err != nil {
		return err
	}
	others := pages.Others{Occupied: logs.Occupied(found.runs), SeveralHistories: j.severalHistories()}
	dbs, err := pages.Assemble(ctx, j.image, found.nodes, others)
	if err != nil {
		return err
	}
	return j.writeDBs(ctx, dbs)
}

// severalHistories reports whether the logs are other than one each of some members of one cluster.
func (j *job) severalHistories() bool {
	seen := map[etcd.ID]bool{}
	for _, m := range j.members {
		if seen[m.log.Member] || m.log.Cluster != j.members[0].log.Cluster {
			return true
		}
		seen[m.log.Member] = true
	}
	return false
}

func (j *job) writeLogs(ctx context.Context, runs []*logs.Run) error {
	all, err := logs.Assemble(ctx, j.image, runs)
	if err != nil {
		return err
	}
	for i, log := range all {
		m := &part{path: filepath.Join(j.staging, fmt.Sprint("log-", i)), offset: log.Offset(), started: log.Started()}
		if err := os.Mkdir(m.path, 0o700); err != nil {
			return err
		}
		if err := log.Write(ctx, m.path); err != nil {
			return err
		}
		if err := m.readLog(ctx); err != nil {
			return err
		}
		if len(m.log.Entries) == 0 {
			m.close()
			continue
		}
		j.members = append(j.members, m)
	}
	return nil
}

func (j *job) writeDBs(ctx context.Context, dbs []*pages.DB) error {
	var size int64
	for _, db := range dbs {
		size += db.Size()
	}
	if space, err := scratch.SpaceAt(j.staging); err == nil && space.Free < size {
		return space.Lacks(filepath.Dir(j.staging), size)
	}
	for i, db := range dbs {
		p := &part{path: filepath.Join(j.staging, fmt.Sprint("db-", i)), offset: db.Offset()}
		add, done := progress.Start(ctx, fmt.Sprintf("writing db %d of %d", i+1, len(dbs)), db.Size())
		doubts, err := db.Write(ctx, p.path, add)
		done()
		if err != nil {
			return err
		}
		if err := p.readDB(ctx, doubts, j.members); err != nil {
			return err
		}
		j.dbs = append(j.dbs, p)
	}
	return nil
}
