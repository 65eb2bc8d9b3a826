package apply

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// Target is a data dir and what is to go into it.
type Target struct {
	*session.Site
	State State

	Member etcd.ID
	Files  []memberdir.File
	Carry  []Carry
	// Commit and Last are those of the member's present log, for undo.
	Commit, Last etcd.Index
	// DataNeed and WALNeed are the bytes that staging takes.
	DataNeed, WALNeed int64

	job int // the number of the job at hand, or 0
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
			if p.State.Machine == other.State.Machine && p.State.Dir == other.State.Dir && p.State.Disk.Device == other.State.Disk.Device {
				return nil, errs.Usagef("%s and %s are the same data dir", other.Name, p.Name)
			}
			if p.State.WALDir != "" && p.State.Machine == other.State.Machine && p.State.WALDir == other.State.WALDir && p.State.WALDisk.Device == other.State.WALDisk.Device {
				return nil, errs.Usagef("%s and %s would share the WAL folder %s", other.Name, p.Name, p.State.WALDir).Because("Put {name} in --wal-dir, or give each its own with --cluster FILE.")
			}
		}
	}
	return places, places.Refresh(ctx, keepIn, lock)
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
func (ps Targets) inTurn(ctx context.Context, s step) error {
	for _, p := range ps {
		if err := p.take(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (p *Target) take(ctx context.Context, s step) error {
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

// Commands lists what stops, or starts, the services of every place.
func (ps Targets) Commands(stop bool) []shell.Command {
	var out []shell.Command
	for _, p := range ps {
		out = append(out, advice.On(p.Name, p.State.Node.Commands(stop)...)...)
	}
	return out
}

// Running blocks each place that etcd is using or is about to use.
func (ps Targets) Running() []plan.Blocker { return ps.Blockers(shell.Remote{}) }

// Blockers is Running with commands that reach other hosts as the operator does.
func (ps Targets) Blockers(via shell.Remote) []plan.Blocker {
	var out []plan.Blocker
	for _, p := range ps {
		why := p.State.Supervisor
		if p.State.Holder != nil {
			why = p.State.Holder.String()
		}
		if why != "" {
			out = append(out, plan.Blocker{Reason: fmt.Sprintf("%s has not been stopped on %s: %s", p.State.Program(), p.Name, why), Commands: via.FormatAll(Targets{p}.Commands(true))})
		}
	}
	return out
}

// Check adds the places to a plan, and blocks it on any that cannot be written or lack room.
func (ps Targets) Check(p *plan.Plan, keepIn string, dir scratch.Dir, scratchNeed int64) {
	type disk struct {
		machine string
		device  uint64
	}
	needs, blocked := map[disk]int64{}, map[disk]bool{}
	claim := func(machine string, space scratch.Space, bytes int64) { needs[disk{machine, space.Device}] += bytes }
	check := func(machine string, space scratch.Space, where, advice string) {
		if d := (disk{machine, space.Device}); space.Total > 0 && needs[d] > space.Free && !blocked[d] {
			blocked[d] = true
			p.Blockers = append(p.Blockers, plan.Blocker{Reason: space.Lacks(where, needs[d]).Cause + ". " + advice, Failure: true})
		}
	}
	own, _ := scratch.SpaceAt(dir.Path()) // a folder that cannot be measured fails when it is used
	claim(Machine(), own, scratchNeed)
	for _, place := range ps {
		st := place.State
		claim(st.Machine, st.Disk, place.DataNeed)
		claim(st.Machine, st.WALDisk, place.WALNeed)
		if keepIn != "" {
			claim(st.Machine, st.KeepDisk, st.Size)
			claim(st.Machine, st.Disk, -st.Size)
		}
	}
	for _, place := range ps {
		st := place.State
		if st.Unwritable != "" {
			p.Blockers = append(p.Blockers, plan.Blocker{Reason: place.Name + " cannot be changed: " + st.Unwritable, Failure: true})
		}
		const advice = "--keep-originals-in and --scratch-dir can name folders on another disk"
		check(st.Machine, st.Disk, place.Name, advice)
		check(st.Machine, st.WALDisk, st.WALDir, advice)
		check(st.Machine, st.KeepDisk, keepIn, "Name a larger disk with --keep-originals-in")
		entry := plan.Place{Place: place.Name, MemberID: place.Member, Needed: place.DataNeed + place.WALNeed, Free: st.Disk.Free}
		if st.HasMember {
			entry.Kept = cmp.Or(keepIn, journal.Target{Dir: path.Clean(place.Name), Kine: st.Kine}.JobsFolder())
			if remote.Absolute(place.Name) != st.Dir {
				entry.Kept = cmp.Or(keepIn, st.JobsFolder())
			}
		}
		p.Places = append(p.Places, entry)
	}
	check(Machine(), own, dir.Path(), "Name a folder on another disk with --scratch-dir")
}

// Inputs fingerprints sources.
func Inputs(ctx context.Context, sites []*session.Site) ([]plan.Input, error) {
	return session.Each(sites, func(site *session.Site) (plan.Input, error) {
		fingerprint, err := site.Fingerprint(ctx)
		return plan.Input{Name: remote.Absolute(site.Name), Fingerprint: fingerprint}, err
	})
}
