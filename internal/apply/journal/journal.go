// Package journal swaps a member's files so that the change can be finished or reversed after a kill at any instant.
// Package jobfile describes the files of a job, and reads them.
//
// A job goes through Begin, staging, Seal, Fence and Install, and back through Withdraw and Return. Each step records
// its phase before it moves anything, and can be repeated.
package journal

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// Fingerprinter digests a member and its separate WAL. Equal fingerprints mean that etcd would read the same bytes.
// The caller supplies it, so that the journal knows nothing of what the files hold.
type Fingerprinter func(ctx context.Context, member, wal string) (string, error)

// Journal opens the jobs of one target for writing.
type Journal struct {
	Target      jobfile.Target
	Fingerprint Fingerprinter
}

// Job is a job that can be carried forward or reversed.
type Job struct {
	*jobfile.Job
	journal Journal
	layout  layout
}

func (jn Journal) writable(j *jobfile.Job) *Job {
	return &Job{Job: j, journal: jn, layout: layoutOf(j)}
}

// Load opens one job.
func (jn Journal) Load(number int) (*Job, error) {
	j, err := jn.Target.Job(number)
	if err != nil {
		return nil, err
	}
	return jn.writable(j), nil
}

// The agent of a connection that has just dropped may take a moment to go, so Lock tries for three seconds.
const (
	lockRetries    = 30
	lockRetryEvery = 100 * time.Millisecond
)

// Lock keeps other jobs out of the target until release is called. It writes nothing.
func (jn Journal) Lock(ctx context.Context) (release func(), err error) {
	f, err := fileio.OpenQuietly(jn.Target.Folder())
	if err != nil {
		return nil, err
	}
	for retries := 0; ; retries++ {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		switch {
		case err == nil:
			return func() { f.Close() }, nil
		case ctx.Err() != nil:
			f.Close()
			return nil, ctx.Err()
		case !errors.Is(err, unix.EWOULDBLOCK) || retries == lockRetries:
			f.Close()
			return nil, errs.Refusef(errs.OtherJob, "another etcd-rescue is working on %s (%w)", jn.Target.Dir, err).
				Because("Wait for it to end.")
		}
		time.Sleep(lockRetryEvery)
	}
}

// A job's folder has these names while it is being made and removed.
const draftName, trashName = "draft", "trash"

// Begin opens a job in a locked target. The member is not touched.
func (jn Journal) Begin(r jobfile.Record) (*Job, error) {
	earlier, err := jn.Target.Jobs()
	if err != nil {
		return nil, err
	}
	j := jn.writable(&jobfile.Job{Record: r, Target: jn.Target})
	j.Format, j.Phase, j.Number = jobfile.Format, jobfile.Begun, 1
	j.HadMember = exists(j.MemberPath())
	if n := len(earlier); n > 0 {
		j.Number = earlier[n-1].Number + 1
	}
	for _, folder := range []string{j.WALDir, j.KeepIn} {
		if folder == "" {
			continue
		}
		made, err := MakeDir(folder)
		if err != nil {
			return nil, err
		}
		j.MadeDirs = slices.Concat(made, j.MadeDirs)
	}
	// The job appears whole or not at all.
	draft := filepath.Join(j.JobsFolder(), draftName)
	return j, steps(
		jn.Sweep,
		func() error { return j.shareFolders(earlier) },
		func() error { return j.makeHome(j.JobsFolder()) },
		func() error { return mkdir(draft) },
		func() error { return j.layout.makeFence(filepath.Join(draft, jobfile.OldName)) },
		func() error { return j.saveIn(draft) },
		func() error { return rename(draft, j.Home()) },
		func() error { return syncPath(filepath.Dir(j.JobsFolder())) },
	)
}

// Sweep removes what a kill left of a job that was being opened or closed.
func (jn Journal) Sweep() error {
	for _, place := range jn.Target.Locations() {
		if err := sweep(place.JobsFolder()); err != nil {
			return err
		}
	}
	return nil
}

func sweep(jobs string) error {
	for _, name := range []string{draftName, trashName} {
		if path := filepath.Join(jobs, name); exists(path) {
			if err := removeAll(path); err != nil {
				return err
			}
		}
	}
	_ = unix.Rmdir(jobs) // it stays while it holds a job
	return nil
}

func (j *Job) save() error { return j.saveIn(j.Home()) }

func (j *Job) enter(phase jobfile.Phase) error {
	j.Phase = phase
	return j.save()
}

// fingerprint is that of a member and its separate WAL, or "" if there is no such member.
func (j *Job) fingerprint(ctx context.Context, member, wal string) (string, error) {
	if !j.IsMember(member) {
		return "", nil
	}
	return j.journal.Fingerprint(ctx, member, wal)
}

// HideFromUndo hides the job from a plain undo.
func (j *Job) HideFromUndo() error {
	j.HiddenFromUndo = true
	return j.save()
}

// SetStopped records whether the services have yet to be started again.
func (j *Job) SetStopped(stopped bool) error {
	j.Stopped = stopped
	return j.save()
}

// Remove deletes the job and all that it keeps. The member must be whole: the job is begun, done or undone.
func (j *Job) Remove() error {
	if j.Unfinished() && j.Phase != jobfile.Begun {
		return fmt.Errorf("the job in %s is %s and cannot be removed", j.Dir, j.Phase)
	}
	// A job whose original is partly gone must not be offered to undo. One that is all in its own folder goes with one
	// rename, so that cleanup needs no write on a full disk.
	if j.Phase == jobfile.Done && (j.WALDir != "" || j.KeepIn != "" || len(j.sideFilesApart()) > 0) {
		if err := j.enter(jobfile.Undone); err != nil {
			return err
		}
	}
	err := steps(
		j.journal.Sweep,
		j.removeOtherHomes,
		func() error { return rename(j.Home(), filepath.Join(j.JobsFolder(), trashName)) },
		j.journal.Sweep,
	)
	if err != nil {
		return err
	}
	for _, dir := range j.MadeDirs {
		_ = unix.Rmdir(dir) // it stays if it holds anything
	}
	return nil
}

// removeOtherHomes removes what the job has put in a separate WAL folder, on the other disk, and next to side files.
func (j *Job) removeOtherHomes() error {
	for _, path := range j.sideFilesApart() {
		if err := removeAll(path); err != nil {
			return err
		}
	}
	if j.WALDir != "" {
		if err := removeAll(j.WALHome()); err != nil {
			return err
		}
	}
	if j.KeepIn == "" {
		return nil
	}
	return removeAll(j.KeptHome())
}
