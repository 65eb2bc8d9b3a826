// Package apply carries out a plan's steps. It swaps new members into any number of targets, on any hosts, all or none.
//
// Every target is checked, then staged and verified, then fenced, and only then is any installed. To fence a target is
// to put something in its member's place that etcd cannot start on. So an old member and a new one are never both able
// to start.
package apply

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Job is one install.
type Job struct {
	Command string
	// Request and Sources tell whether a later command is the same one, on the same inputs.
	Request, Sources string
	Token, KeepIn    string
	// AtTime is the time that the state was chosen by, if it was.
	AtTime time.Time
	// Owner is --owner: USER[:GROUP], for new files where neither the old ones nor the service says whose they are.
	Owner string
	// Stopped says that the caller has stopped the services, and has yet to start them.
	Stopped bool
	// AtRisk says that the cluster would delete objects if it were started on the result.
	AtRisk bool
	// Session holds the sources, which are closed before the fence.
	Session *session.Session

	// expect is worked out while the db is written. revision is that of the new members.
	expect   func() Expect
	revision etcd.Revision
	// salvagedAlone is for the journal's record.
	salvagedAlone bool
	// db, if set, goes into every target beside its own files.
	db *mvcc.Image
}

// ScratchFor is the scratch space that a db of this size takes on its way into the targets.
func (ts Targets) ScratchFor(size int64, keepIn string) int64 {
	if ts.direct(keepIn) {
		return 0
	}
	return size
}

// direct reports whether a db can be written from its sources straight into the targets. It cannot if the originals
// are moved away first, and a source that fails half-way must not cost the connection to another host.
func (ts Targets) direct(keepIn string) bool {
	return keepIn == "" && !slices.ContainsFunc(ts, func(t *Target) bool { return t.Host.IsRemote() })
}

// newRecord is what all the targets' journals share of a job.
func (ts Targets) newRecord(job Job) jobfile.Record {
	now := time.Now().UTC()
	return jobfile.Record{
		ID: now.Format("20060102T150405") + "-" + strings.ToLower(rand.Text()[:6]), Command: job.Command, Started: now,
		Request: job.Request, Sources: job.Sources, Token: job.Token, AtTime: job.AtTime,
		Stopped: job.Stopped, Places: xslices.Map(ts.Names(), remote.Absolute),
		Revision: job.revision, SalvagedAlone: job.salvagedAlone, AtRisk: job.AtRisk,
	}
}

// run installs each target's files.
func (ts Targets) run(ctx context.Context, job Job) error {
	record := ts.newRecord(job)
	var shared []memberdir.File
	if job.db != nil {
		job.Session.Forget() // reading a member back needs the memory
		db, err := ts.writeDB(ctx, job)
		if err != nil {
			return err
		}
		shared = []memberdir.File{db}
		defer memberdir.Close(shared)
	}
	if err := ts.prepare(ctx, record, job, shared); err != nil {
		return ts.abandon(ctx, err)
	}
	return ts.commit(ctx)
}

func (ts Targets) writeDB(ctx context.Context, job Job) (memberdir.File, error) {
	if ts.direct(job.KeepIn) {
		return memberdir.Unwritten(job.db), nil
	}
	return memberdir.DB(ctx, job.Session.Scratch(), job.db)
}

// begin opens a job in every target's journal.
func (ts Targets) begin(ctx context.Context, record jobfile.Record, job Job) (err error) {
	for _, t := range ts {
		r := record
		r.Member, r.Commit, r.Last = t.Member, t.oldCommit, t.oldLast
		r.WALDir, r.Before, r.KeepIn = t.State.WALDir, t.State.Fingerprint, job.KeepIn
		r.Unreadable = t.State.Unreadable
		if r.SideFiles = t.sideFiles(bitnami.NewMember{}); r.Join == nil {
			r.SideFiles = t.sideFiles(bitnami.NewMember{ID: t.Member})
		}
		if r.Owner, _, err = t.chooseOwner(ctx, job.Owner); err != nil {
			return err
		}
		if !t.Host.IsRemote() {
			r.KeepIn = remote.Absolute(r.KeepIn)
		}
		if t.job, err = beginOp.Call(ctx, t.Host, beginRequest{t.State.Dir, r, t.State.Beside}); err != nil {
			return err
		}
	}
	return nil
}

// prepare takes every target as far as fenced and staged. Until then, the way out of a failure is back.
func (ts Targets) prepare(ctx context.Context, record jobfile.Record, job Job, shared []memberdir.File) error {
	if err := ts.begin(ctx, record, job); err != nil {
		return err
	}
	stage := func() error { return ts.stage(ctx, shared, job.expect) }
	fenceAll := func() error {
		job.Session.CloseSources()
		return ts.fence(ctx)
	}
	order := []func() error{stage, fenceAll}
	if job.KeepIn != "" { // the disk may have room for only one member at a time
		order = []func() error{fenceAll, func() error { return ts.inTurn(ctx, moveOriginal) }, stage}
	}
	for _, next := range order {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := next(); err != nil {
			return err
		}
	}
	return nil
}

func (ts Targets) fence(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := ts.survey(ctx, surveyRequest{Quick: true}); err != nil {
		return err
	}
	if running := ts.Running(); running != nil {
		return errs.Refusef(errs.InUse, "%s", running[0]).Try(running[0].Stop...)
	}
	return ts.inTurn(ctx, fence)
}

func (ts Targets) stage(ctx context.Context, shared []memberdir.File, want func() Expect) error {
	var total int64
	for _, t := range ts {
		for _, f := range slices.Concat(t.files, shared) {
			total += f.Used
		}
	}
	add, done := progress.Start(ctx, "staging", total)
	defer done()
	readers := map[*Target][]memberdir.Reader{}
	open := func(f memberdir.File, to ...*Target) (wait func()) {
		each, wait := f.Contents(ctx, len(to))
		for i, t := range to {
			readers[t] = append(readers[t], each[i])
		}
		return wait
	}
	for _, t := range ts {
		for _, f := range t.files {
			defer open(f, t)()
		}
	}
	for _, f := range shared {
		defer open(f, ts...)()
	}
	return ts.each(func(t *Target) error {
		job := ref{t.State.Dir, t.job}
		var copies errgroup.Group
		var early preloaded
		if len(t.carry) > 0 {
			copies.Go(func() error {
				_, err := carryOp.Call(ctx, t.Host, carryRequest{job, t.carry})
				if err == nil && !t.Host.IsRemote() {
					early = preload(ctx, job, want().Version)
				}
				return err
			})
		}
		copies.Go(func() error {
			for _, r := range readers[t] {
				defer r.Close()
			}
			for i, f := range slices.Concat(t.files, shared) {
				if err := t.put(ctx, f, readers[t][i].In, add); err != nil {
					return fmt.Errorf("stage %s in %s: %w", f.Name, t.Name, err)
				}
			}
			return nil
		})
		if err := copies.Wait(); err != nil {
			return err
		}
		_, err := sealOp.Call(ctx, t.Host, sealRequest{Job: job, Expect: want(), NewLog: len(t.carry) == 0, preloaded: early})
		return err
	})
}

func (t *Target) put(ctx context.Context, f memberdir.File, in io.Reader, add func(int64)) error {
	// A local host takes a file as it is, which lets the kernel do the copying.
	if f.File == nil || t.Host.IsRemote() {
		in = progress.Reader(in, add)
	} else {
		defer add(f.Used)
	}
	_, err := putOp.Stream(ctx, t.Host, putRequest{ref{t.State.Dir, t.job}, f.Name, f.Size}, in, nil)
	return err
}

func (ts Targets) commit(ctx context.Context) error {
	if err := ts.inTurn(ctx, putInPlace); err != nil {
		return ts.halfDone(err, "No old member can start, and every new one is staged.")
	}
	return nil
}

func (ts Targets) halfDone(err error, state string) error {
	failure := errs.From(err)
	failure.Kind = errs.Failed
	return failure.Because(state+" The originals are kept.", "Run the same command again to finish, or reverse it:").
		Try(UndoCommand(ts.Arguments()))
}

// settle is the command that deals with a job which stopped half-way. A replace is finished, since its member may be out
// of the cluster already.
func (j JobState) settle() shell.Command {
	if j.Join != nil && !j.Reversing() {
		return shell.Rescue("replace").With(j.Places...)
	}
	return UndoCommand(j.Places)
}

// UndoCommand reverses the last job in these targets.
func UndoCommand(targets []string) shell.Command {
	return shell.Rescue("undo").With(targets...).With("--apply")
}

// abandon takes back a job that has installed nothing, on every host that can still be reached.
func (ts Targets) abandon(ctx context.Context, cause error) error {
	var stuck []string
	for _, t := range ts {
		if (Targets{t}).reverse(ctx, nil) != nil {
			stuck = append(stuck, t.Name)
		}
	}
	if stuck != nil {
		return ts.halfDone(cause, "No new member was installed, but the job could not be taken back in "+prose.List(stuck, 5)+".")
	}
	return errs.From(cause).Because("Nothing was changed.")
}

// reverse fences every replacement, then puts every original back. keep says which replacements must stay.
func (ts Targets) reverse(ctx context.Context, keep map[*Target]bool) error {
	err := ts.putBack(ctx, keep)
	for _, t := range ts {
		if err == nil && !keep[t] {
			err = t.take(ctx, remove)
		}
		if err == nil {
			t.job = 0
		}
	}
	return err
}

// putBack is reverse, but leaves the journals.
func (ts Targets) putBack(ctx context.Context, keep map[*Target]bool) error {
	for _, t := range ts {
		next := withdraw
		if keep[t] {
			next = withdrawAndKeep
		}
		if err := t.take(ctx, next); err != nil {
			return err
		}
	}
	return ts.inTurn(ctx, giveBack)
}
