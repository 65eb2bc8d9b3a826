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
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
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
	// Stopped says that the caller has stopped the services, and has yet to start them.
	Stopped bool
	// Session holds the sources, which are closed before the fence.
	Session *session.Session

	expect Expect
	// db, if set, goes into every target beside its own files.
	db *mvcc.Image
}

// ScratchFor is the scratch space that a db of this size takes on its way into the places.
func (ps Targets) ScratchFor(size int64, keepIn string) int64 {
	if ps.direct(keepIn) {
		return 0
	}
	return size
}

// direct reports whether a db can be written from its sources straight into the places. It cannot if the originals
// are moved away first, and a source that fails half-way must not cost the connection to another host.
func (ps Targets) direct(keepIn string) bool {
	return keepIn == "" && !slices.ContainsFunc(ps, func(p *Target) bool { return p.Host.IsRemote() })
}

// run installs each target's files.
func (ps Targets) run(ctx context.Context, job Job) error {
	now := time.Now().UTC()
	record := jobfile.Record{
		ID: now.Format("20060102T150405") + "-" + strings.ToLower(rand.Text()[:6]), Command: job.Command, Started: now,
		Request: job.Request, Sources: job.Sources, Token: job.Token, Stopped: job.Stopped, Places: xslices.Map(ps.Names(), remote.Absolute),
	}
	var shared []memberdir.File
	if job.db != nil {
		job.Session.Forget() // reading a member back needs the memory
		db, err := ps.writeDB(ctx, job)
		if err != nil {
			return err
		}
		shared = []memberdir.File{db}
		defer memberdir.Close(shared)
	}
	if err := ps.prepare(ctx, record, job, shared); err != nil {
		return ps.abandon(ctx, err)
	}
	return ps.commit(ctx)
}

func (ps Targets) writeDB(ctx context.Context, job Job) (memberdir.File, error) {
	if ps.direct(job.KeepIn) {
		return memberdir.Unwritten(job.db), nil
	}
	return memberdir.DB(ctx, job.Session.Scratch(), job.db)
}

// prepare takes every place as far as fenced and staged. Until then, the way out of a failure is back.
func (ps Targets) prepare(ctx context.Context, record jobfile.Record, job Job, shared []memberdir.File) (err error) {
	for _, p := range ps {
		r := record
		r.Member, r.Commit, r.Last = p.Member, p.oldCommit, p.oldLast
		r.WALDir, r.Before, r.KeepIn = p.State.WALDir, p.State.Fingerprint, job.KeepIn
		if !p.Host.IsRemote() {
			r.KeepIn = remote.Absolute(r.KeepIn)
		}
		if p.job, err = beginOp.Call(ctx, p.Host, beginRequest{p.State.Dir, r}); err != nil {
			return err
		}
	}
	stage := func() error { return ps.stage(ctx, shared, job.expect) }
	fenceAll := func() error {
		job.Session.CloseSources()
		return ps.fence(ctx)
	}
	order := []func() error{stage, fenceAll}
	if job.KeepIn != "" { // the disk may have room for only one member at a time
		order = []func() error{fenceAll, func() error { return ps.inTurn(ctx, moveOriginal) }, stage}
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

func (ps Targets) fence(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := ps.survey(ctx, surveyRequest{Quick: true}); err != nil {
		return err
	}
	if running := ps.Running(); running != nil {
		return errs.Refusef(errs.InUse, "%s", running[0]).Try(running[0].Stop...)
	}
	return ps.inTurn(ctx, fence)
}

func (ps Targets) stage(ctx context.Context, shared []memberdir.File, want Expect) error {
	var total int64
	for _, p := range ps {
		for _, f := range slices.Concat(p.files, shared) {
			total += f.Used
		}
	}
	add, done := progress.Start(ctx, "staging", total)
	defer done()
	return ps.each(func(p *Target) error {
		job := ref{p.State.Dir, p.job}
		var copies errgroup.Group
		if len(p.carry) > 0 {
			copies.Go(func() error { _, err := carryOp.Call(ctx, p.Host, carryRequest{job, p.carry}); return err })
		}
		copies.Go(func() error {
			for _, f := range slices.Concat(p.files, shared) {
				if err := p.put(ctx, f, add); err != nil {
					return fmt.Errorf("stage %s in %s: %w", f.Name, p.Name, err)
				}
			}
			return nil
		})
		if err := copies.Wait(); err != nil {
			return err
		}
		_, err := sealOp.Call(ctx, p.Host, sealRequest{Job: job, Expect: want, NewLog: len(p.carry) == 0})
		return err
	})
}

func (p *Target) put(ctx context.Context, f memberdir.File, add func(int64)) error {
	in, done := f.Contents(ctx)
	defer done()
	// A local host takes a file as it is, which lets the kernel do the copying.
	if f.File == nil || p.Host.IsRemote() {
		in = progress.Reader(in, add)
	} else {
		defer add(f.Used)
	}
	_, err := putOp.Stream(ctx, p.Host, putRequest{ref{p.State.Dir, p.job}, f.Name, f.Size}, in, nil)
	return err
}

func (ps Targets) commit(ctx context.Context) error {
	if err := ps.inTurn(ctx, putInPlace); err != nil {
		return ps.halfDone(err, "No old member can start, and every new one is staged.")
	}
	return nil
}

func (ps Targets) halfDone(err error, state string) error {
	failure := errs.From(err)
	failure.Kind = errs.Failed
	return failure.Because(state+" The originals are kept.", "Run the same command again to finish, or reverse it:").
		Try(UndoCommand(ps.Names()))
}

// UndoCommand reverses the last job in these targets.
func UndoCommand(targets []string) shell.Command {
	return shell.Rescue("undo").With(targets...).With("--apply")
}

// abandon takes back a job that has installed nothing, on every host that can still be reached.
func (ps Targets) abandon(ctx context.Context, cause error) error {
	var stuck []string
	for _, p := range ps {
		if (Targets{p}).reverse(ctx, nil) != nil {
			stuck = append(stuck, p.Name)
		}
	}
	if stuck != nil {
		return ps.halfDone(cause, "No new member was installed, but the job could not be taken back in "+prose.List(stuck, 5)+".")
	}
	return errs.From(cause).Because("Nothing was changed.")
}

// reverse fences every replacement, then puts every original back. keep says which replacements must stay.
func (ps Targets) reverse(ctx context.Context, keep map[*Target]bool) error {
	for _, p := range ps {
		next := withdraw
		if keep[p] {
			next = withdrawAndKeep
		}
		if err := p.take(ctx, next); err != nil {
			return err
		}
	}
	err := ps.inTurn(ctx, giveBack)
	for _, p := range ps {
		if err == nil && !keep[p] {
			err = p.take(ctx, remove)
		}
		if err == nil {
			p.job = 0
		}
	}
	return err
}
