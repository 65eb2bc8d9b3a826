package apply

import (
	"context"
	"io"

	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

type seedRequest struct {
	Job             ref
	Member, Cluster etcd.ID
}

var seedOp = remote.Define("seed", func(ctx context.Context, _ *remote.Session, r seedRequest) (remote.None, error) {
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil || j.Phase != jobfile.Fenced {
		return false, err
	}
	files, err := memberdir.Log{Member: r.Member, Cluster: r.Cluster, Joining: true}.Files("")
	if err != nil {
		return false, err
	}
	defer memberdir.Close(files)
	if err := j.UnstageWAL(); err != nil {
		return false, err
	}
	for _, f := range files {
		if err := j.Put(ctx, f.Name, f.Size, io.NewSectionReader(f, 0, f.Used)); err != nil {
			return false, err
		}
	}
	if err := j.CopyOwnership(); err != nil {
		return false, err
	}
	fingerprint, err := fingerprintMember(ctx, j.Staged(), j.StagedWAL())
	if err != nil {
		return false, err
	}
	return false, j.Seal(fingerprint)
})

// Seed gives a replacement's empty member the log that etcd itself begins with when it joins, which holds only its IDs. etcd
// ignores its --initial-cluster flags once it has a log, so this serves where those cannot be edited. It can be repeated.
func (t *Target) Seed(ctx context.Context, member, cluster etcd.ID) error {
	_, err := seedOp.Call(context.WithoutCancel(ctx), t.Host, seedRequest{ref{t.State.Dir, t.job}, member, cluster})
	return err
}
