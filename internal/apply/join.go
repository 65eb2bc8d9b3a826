package apply

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// This file has what a replacement does on its own host. The fence stays until etcd is set to join, so that no start in
// between can found an empty cluster.

// LastJoin returns the target's last job if that is a replacement which has touched the member and has not been undone,
// and makes it the job at hand.
func (t *Target) LastJoin() (JobState, bool) {
	j := t.last()
	if j.Join == nil || j.Reversing() || j.Phase == jobfile.Begun {
		return j, false
	}
	t.job = j.Number
	return j, true
}

// BeginJoin stages an empty member. old is the one that is to leave the cluster, or 0.
func (t *Target) BeginJoin(ctx context.Context, job Job, old etcd.ID, join jobfile.Join) (err error) {
	ts := Targets{t}
	if t.State.WALDir != "" && job.KeepIn == "" { // see journal.VacateWAL
		job.KeepIn = filepath.Join(t.State.JobsFolder(), "kept")
	}
	record := ts.newRecord(job)
	record.Join, t.Member = &join, old
	if err = ts.begin(ctx, record, job); err == nil {
		_, err = stageEmptyOp.Call(ctx, t.Host, ref{t.State.Dir, t.job})
	}
	if err == nil {
		job.Session.CloseSources()
		err = ts.fence(ctx)
	}
	if err != nil {
		return ts.abandon(ctx, err)
	}
	return nil
}

// SetAside completes the fence of a replacement, and moves the original to where it is kept. It can be repeated.
func (t *Target) SetAside(ctx context.Context) error {
	if err := t.take(ctx, fence); err != nil {
		return err
	}
	return t.take(ctx, moveOriginal)
}

// LiftFence puts the empty member in place. It can be repeated.
func (t *Target) LiftFence(ctx context.Context) error {
	if err := t.take(ctx, putInPlace); err != nil {
		return err
	}
	return t.take(ctx, vacateWAL)
}

// StopForJoin stops etcd, and the API server if asked, and waits until they have gone.
func (t *Target) StopForJoin(ctx context.Context, limit time.Duration, withAPIServer bool) error {
	if withAPIServer {
		return Targets{t}.stop(ctx, limit, distro.APIServerPart, distro.EtcdPart)
	}
	return Targets{t}.StopEtcd(ctx, limit)
}

// ReviveAPIServer starts the API server beside the target if that is stopped, and waits for it. One that was left running
// may be backing off for minutes, and is no measure of the job.
func (t *Target) ReviveAPIServer(ctx context.Context, limit time.Duration) error {
	running, err := t.service().Started(ctx, distro.APIServerPart)
	if err != nil || running || !service.HasAPIServer(t.State.Node) {
		return err
	}
	if err := (Targets{t}).Start(ctx, distro.APIServerPart); err != nil {
		return err
	}
	return Targets{t}.awaitAPIServers(ctx, limit)
}

// Joined records that the replacement is complete.
func (t *Target) Joined(ctx context.Context) error { return t.take(ctx, joined) }

var stageEmptyOp = remote.Define("stage-empty", func(ctx context.Context, _ *remote.Session, r ref) (remote.None, error) {
	j, err := journalAt(r.Dir).Load(r.Number)
	if err != nil {
		return false, err
	}
	if err := j.StageEmpty(); err != nil {
		return false, err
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

type settingsRequest struct {
	// Job has no number if nothing is to be written.
	Job                  ref
	Root, InitialCluster string
}

var settingsOp = remote.Define("join-settings", func(ctx context.Context, _ *remote.Session, r settingsRequest) ([]string, error) {
	edits, err := distro.EditsToJoin(r.Root, r.Job.Dir, r.InitialCluster)
	if err != nil {
		return nil, err
	}
	for _, edit := range edits {
		if err := canRewrite(edit.File); err != nil {
			return nil, err
		}
	}
	files := xslices.Map(edits, func(e distro.Edit) string { return e.File })
	if r.Job.Number == 0 {
		return files, nil
	}
	j, err := journalAt(r.Job.Dir).Load(r.Job.Number)
	if err != nil {
		return nil, err
	}
	for _, edit := range edits {
		if err := j.Rewrite(edit.File, edit.Content); err != nil {
			return nil, err
		}
	}
	// An earlier run may have been killed between its edits and this.
	return files, service.Reload(ctx, distro.Discover(r.Root).At(r.Job.Dir))
})

func canRewrite(file string) error {
	target, err := filepath.EvalSymlinks(file)
	if err != nil {
		return err
	}
	if err := unix.Access(filepath.Dir(target), unix.W_OK); err != nil {
		return fmt.Errorf("%s cannot be written: %w", target, err)
	}
	return nil
}

// FilesToJoin names the files that SetToJoin would edit, or fails as it would.
func (t *Target) FilesToJoin(ctx context.Context, initialCluster string) ([]string, error) {
	return settingsOp.Call(ctx, t.Host, settingsRequest{ref{Dir: t.State.Dir}, t.Root, initialCluster})
}

// SetToJoin edits etcd's start settings so that it joins a cluster. It can be repeated.
func (t *Target) SetToJoin(ctx context.Context, initialCluster string) error {
	_, err := settingsOp.Call(context.WithoutCancel(ctx), t.Host, settingsRequest{ref{t.State.Dir, t.job}, t.Root, initialCluster})
	return err
}
