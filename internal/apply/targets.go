package apply

import (
	"context"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// Target is a data dir and what is to go into it.
type Target struct {
	*session.Site
	State State

	incoming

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
	places := Targets(xslices.Map(sites, func(site *session.Site) *Target { return &Target{Site: site} }))
	if err := places.survey(ctx, surveyRequest{Quick: true}); err != nil {
		return nil, err
	}
	for i, p := range places {
		for _, other := range places[:i] {
			if err := checkApart(other, p); err != nil {
				return nil, err
			}
		}
	}
	return places, places.Refresh(ctx, keepIn, lock)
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

// Refresh surveys the places again.
func (ps Targets) Refresh(ctx context.Context, keepIn string, lock bool) error {
	if lock {
		// One order for all, so that two commands cannot each hold a part.
		for _, p := range slices.SortedFunc(slices.Values(ps), func(a, b *Target) int {
			return strings.Compare(a.State.Machine+a.State.Dir, b.State.Machine+b.State.Dir)
		}) {
			if err := (Targets{p}).survey(ctx, surveyRequest{Lock: true, Quick: true}); err != nil {
				return err
			}
		}
	}
	return ps.survey(ctx, surveyRequest{KeepIn: keepIn})
}

func (ps Targets) survey(ctx context.Context, r surveyRequest) error {
	return ps.each(func(p *Target) (err error) {
		request := r
		request.Where = p.Location
		p.State, err = surveyOp.Call(ctx, p.Host, request)
		return err
	})
}

// each works on all the places at once.
func (ps Targets) each(work func(*Target) error) error {
	_, err := session.Each(ps, func(p *Target) (remote.None, error) { return false, work(p) })
	return err
}

// inTurn takes a step in each place that has the job at hand, and stops at the first failure.
func (ps Targets) inTurn(ctx context.Context, s move) error {
	for _, p := range ps {
		if err := p.take(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (p *Target) take(ctx context.Context, s move) error {
	if p.job == 0 {
		return nil
	}
	_, err := stepOp.Call(context.WithoutCancel(ctx), p.Host, stepRequest{ref{p.State.Dir, p.job}, s})
	return err
}

// Names lists the places as they were typed.
func (ps Targets) Names() []string { return xslices.Map(ps, func(p *Target) string { return p.Name }) }

// Inputs lists the places' fingerprints.
func (ps Targets) Inputs() []plan.Input {
	return xslices.Map(ps, func(p *Target) plan.Input {
		return plan.Input{Name: remote.Absolute(p.Name), Fingerprint: p.State.Fingerprint}
	})
}

// StopCommands lists what stops the services of every target.
func (ps Targets) StopCommands() []shell.Command { return ps.commands(service.StopCommands) }

// StartCommands lists what starts them.
func (ps Targets) StartCommands() []shell.Command { return ps.commands(service.StartCommands) }

func (ps Targets) commands(of func(*distro.Node) []shell.Command) (commands []shell.Command) {
	for _, p := range ps {
		commands = append(commands, advice.On(p.Name, of(p.State.Node)...)...)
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
