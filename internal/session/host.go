package session

import (
	"context"
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/custody"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// ProbeHost looks at the host around a data dir. s may be nil, and search is what discovery found there.
func ProbeHost(ctx context.Context, s *source.Source, dir string, search distro.Search) (facts.HostFacts, error) {
	var out facts.HostFacts
	if s != nil {
		out.Holder = s.Holder()
	}
	if dir == "" {
		return out, nil
	}
	out.Node, out.Tombstone = search.At(dir), k3s.HasTombstone(dir)
	if !source.IsKine(dir) {
		out.Custody = custody.Of(dir, out.Node)
	}
	out.Supervisor = service.WouldStart(ctx, out.Node, dir)
	out.Disk, _ = scratch.SpaceAt(dir) // zero stands for unknown
	if info, err := os.Stat(dir); err == nil {
		out.Owner = fileio.StatOf("", info)
	}
	jobs, err := jobfile.List(dir)
	for _, j := range jobs {
		out.Jobs = append(out.Jobs, describeJob(j))
	}
	for _, path := range distro.Siblings(dir) {
		out.Siblings = append(out.Siblings, facts.Sibling{Path: path, Revision: revisionAt(ctx, path)})
	}
	return out, err
}

func describeJob(j *jobfile.Job) facts.Job {
	job := facts.Job{ID: j.ID, Command: j.Command, Places: j.Places, Unfinished: j.Unfinished(), Joining: j.Joining(), Kept: j.Kept()}
	if j.Phase == jobfile.Done || j.Displaced {
		job.Revision = j.Revision
	}
	if job.Stands = j.Phase == jobfile.Done; job.Stands && j.Join != nil {
		job.Cluster = j.Join.Cluster
	} else if job.Stands {
		job.Cluster = j.Cluster
	}
	job.SalvagedAlone = j.Phase == jobfile.Done && j.SalvagedAlone
	return job
}

// revisionAt is the revision of the db in a set-aside folder, or 0 if it cannot be read.
func revisionAt(ctx context.Context, path string) etcd.Revision {
	s, err := source.Open(ctx, path, source.Options{})
	if err != nil {
		return 0
	}
	defer s.Close()
	c, err := s.Read(ctx, mvcc.NewPool(""), source.ReadOptions{Depth: mvcc.Heads, DBOnly: true})
	if err != nil || c.DB == nil {
		return 0
	}
	return c.DB.Revision()
}
