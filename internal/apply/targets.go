package apply

import (
	"context"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scheme"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Target is a data dir and what is to go into it.
type Target struct {
	*session.Site
	State State

	incoming

	kin []Kin
	job int // the number of the job at hand, or 0
}

// incoming is what a plan's steps put into a target.
type incoming struct {
	Member etcd.ID
	files  []memberdir.File
	carry  []Carry
	// oldCommit and oldLast are those of the member's present log, for undo.
	oldCommit, oldLast etcd.Index
	// dataNeed and walNeed are the bytes that staging takes, besides the db.
	dataNeed, walNeed int64
}

// Targets are the data dirs of one command.
type Targets []*Target

// Survey asks each site's host about it. With lock, no other job can start there until the session ends.
func Survey(ctx context.Context, sites []*session.Site, keepIn string, lock bool) (Targets, error) {
	for _, site := range sites {
		if scheme.IsBucket(site.Name) {
			return nil, errs.Usagef("%s is in a bucket, which is only ever read, so it cannot be a data dir to change", site.Name).
				Because("It can be the source of a restore (--from) or an export, or help a repair (--with).")
		}
		site.IsPlace = true
	}
	ts := Targets(xslices.Map(sites, func(site *session.Site) *Target { return &Target{Site: site} }))
	if err := ts.each(func(t *Target) error { return t.checkKept(keepIn) }); err != nil {
		return nil, err
	}
	if err := ts.survey(ctx, surveyRequest{Quick: true}); err != nil {
		return nil, err
	}
	if ts.LayOutLike(xslices.Map(ts, (*Target).asKin)) || ts.takeAsNamed() {
		if err := ts.survey(ctx, surveyRequest{Quick: true}); err != nil {
			return nil, err
		}
	}
	for i, t := range ts {
		if err := t.checkNoMemberBelow(); err != nil {
			return nil, err
		}
		for _, other := range ts[:i] {
			if err := checkApart(other, t); err != nil {
				return nil, err
			}
		}
	}
	return ts, ts.Refresh(ctx, keepIn, lock)
}

// checkApart fails if two targets would write to one folder. Equal paths on one machine can still be two mounts.
func checkApart(a, b *Target) error {
	x, y := a.State, b.State
	switch {
	case x.Machine != y.Machine:
	case x.Dir == y.Dir && x.Disk.Device == y.Disk.Device:
		return errs.Usagef("%s and %s are the same data dir", a.Name, b.Name)
	case x.WALDir != "" && x.WALDir == y.WALDir && x.WALDisk.Device == y.WALDisk.Device:
		return errs.Usagef("%s and %s would share the WAL folder %s", a.Name, b.Name, x.WALDir).
			Because("Put {name} in --wal-dir, or give each its own with --cluster FILE.")
	}
	return nil
}

// Refresh surveys the targets again.
func (ts Targets) Refresh(ctx context.Context, keepIn string, lock bool) error {
	if lock {
		if err := ts.lock(ctx); err != nil {
			return err
		}
	}
	return ts.survey(ctx, surveyRequest{KeepIn: keepIn})
}

// lock takes the targets in one order for all, so that two commands cannot each hold a part.
func (ts Targets) lock(ctx context.Context) error {
	for _, t := range slices.SortedFunc(slices.Values(ts), func(a, b *Target) int {
		return strings.Compare(a.State.Machine+a.State.Dir, b.State.Machine+b.State.Dir)
	}) {
		if err := (Targets{t}).survey(ctx, surveyRequest{Lock: true, Quick: true}); err != nil {
			return err
		}
		if t.Pod != nil && t.State.Exists {
			t.Pod.Locked()
		}
	}
	return nil
}

func (ts Targets) survey(ctx context.Context, r surveyRequest) error {
	if !r.Lock {
		if err := session.RefreshPods(ctx, ts.sites()); err != nil {
			return err
		}
	}
	return ts.each(func(t *Target) (err error) {
		request := r
		request.Where = t.Location
		t.State, err = surveyOp.Call(ctx, t.Host, request)
		return err
	})
}

// each works on all the targets at once.
func (ts Targets) each(work func(*Target) error) error {
	_, err := session.Each(ts, func(t *Target) (remote.None, error) { return false, work(t) })
	return err
}

// inTurn takes a step in each target that has the job at hand, and stops at the first failure.
func (ts Targets) inTurn(ctx context.Context, s move) error {
	for _, t := range ts {
		if err := t.take(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (t *Target) take(ctx context.Context, s move) error {
	if t.job == 0 {
		return nil
	}
	_, err := stepOp.Call(context.WithoutCancel(ctx), t.Host, stepRequest{ref{t.State.Dir, t.job}, s})
	return err
}

// Names lists the targets as they were typed.
func (ts Targets) Names() []string { return xslices.Map(ts, func(t *Target) string { return t.Name }) }

// Inputs lists the targets' fingerprints.
func (ts Targets) Inputs() []plan.Input {
	return xslices.Map(ts, func(t *Target) plan.Input {
		return plan.Input{Name: remote.Absolute(t.Name), Fingerprint: t.State.Fingerprint}
	})
}

// StopCommands lists what stops the services of every target.
func (ts Targets) StopCommands() []shell.Command { return ts.commands(service.StopCommands) }

// StartCommands lists what starts them.
func (ts Targets) StartCommands() []shell.Command { return ts.commands(service.StartCommands) }

func (ts Targets) commands(of func(*distro.Node) []shell.Command) (commands []shell.Command) {
	for _, t := range ts {
		commands = append(commands, advice.On(t.Name, of(t.State.Node)...)...)
	}
	return commands
}

// Inputs fingerprints sources.
func Inputs(ctx context.Context, sites []*session.Site) ([]plan.Input, error) {
	return session.Each(sites, func(site *session.Site) (plan.Input, error) {
		fingerprint, err := site.Fingerprint(ctx)
		return plan.Input{Name: remote.Absolute(site.Name), Fingerprint: fingerprint}, err
	})
}
