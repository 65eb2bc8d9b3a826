package restore

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// absolute returns the options with names that mean the same from any working folder.
func (r *run) absolute() Options {
	o := r.Options
	o.From, o.Trust, o.Places = xslices.Map(o.From, remote.Absolute), remote.Absolute(o.Trust), nil
	for i, place := range r.places {
		o.Places = append(o.Places, Place{remote.Absolute(place.Name), r.Places[i].Name, place.State.WALDir})
	}
	if !slices.ContainsFunc(r.places, func(p *apply.Target) bool { return p.Host.IsRemote() }) {
		o.KeepOriginalsIn = remote.Absolute(o.KeepOriginalsIn)
	}
	return o
}

func (r *run) inputs(ctx context.Context) ([]plan.Input, error) {
	if err := r.reachSources(ctx); err != nil {
		return nil, err
	}
	others, err := apply.Inputs(ctx, r.outsiders())
	return append(r.places.Inputs(), others...), err
}

func (r *run) checkInputs(ctx context.Context) error {
	if r.saved == nil {
		return nil
	}
	inputs, err := r.inputs(ctx)
	if r.carried {
		// The plan knows this place by the member that goes into it, whatever it was called from where the plan was made.
		inputs = nil
		for i, place := range r.places {
			for _, planned := range r.saved.Request.Places {
				if a, _ := remote.Parse(planned.Dir); planned.Name == r.Places[i].Name && filepath.Clean(a.Path) == place.State.Dir {
					inputs = append(inputs, plan.Input{Name: planned.Dir, Fingerprint: place.State.Fingerprint})
				}
			}
		}
	}
	if err != nil {
		return err
	}
	return r.saved.Check(inputs, nil)
}

// save writes the plan with everything pinned that was random or derived, and the result beside it.
func (r *run) save(ctx context.Context) error {
	inputs, err := r.inputs(ctx)
	if err != nil {
		return err
	}
	o := r.absolute()
	o.Token, o.BumpRevision, o.InitialCluster, o.PeerURLs = r.plan.Token, &r.bump, advice.InitialCluster(r.members.Members), nil
	for i, place := range r.plan.Places {
		o.Places[i].Name = place.Name
	}
	snapshot := r.SavePlan + ".db"
	if err := scratch.CheckOutput(r.SavePlan, 0); err != nil {
		return err
	}
	if err := scratch.CheckOutput(snapshot, r.plan.Data.Size); err != nil {
		return err
	}
	if err := memberdir.Backup(ctx, r.state.Image, snapshot); err != nil {
		return err
	}
	r.plan.Notef("%s holds the result, secrets included. Where hosts cannot be reached from one place, carry it and the plan to each, stop etcd on all, and run: etcd-rescue apply %s NAME=DATA_DIR",
		snapshot, shell.Quote(filepath.Base(r.SavePlan)))
	if err := (plan.Saved[Options]{Plan: r.plan, Request: o, Inputs: inputs, Snapshot: filepath.Base(snapshot)}).Save(r.SavePlan); err != nil {
		os.Remove(snapshot)
		return err
	}
	return nil
}

// ApplyOptions is what the operator adds to a saved plan.
type ApplyOptions struct {
	Access            inspect.Access
	AcceptDataLoss    bool
	OldMembersStopped bool
	Wait              time.Duration
	// Places limits a restore to some members, on this host, and takes the data from the snapshot beside the plan.
	// A place with only a Name goes into the data dir that the plan has for that member.
	Places []Place
}

// Apply carries out a saved restore or repair. It refuses if any input has changed since the plan was made.
func Apply(ctx context.Context, file string, opts ApplyOptions) (*repair.Plan, error) {
	header, err := plan.Load[json.RawMessage](file)
	if err != nil {
		return nil, err
	}
	switch {
	case header.Command == "repair" && len(opts.Places) > 0:
		return nil, errs.Usagef("%s is a plan for repair, which takes no places", file)
	case header.Command == "repair":
		return repair.Apply(ctx, file, opts.Access, opts.AcceptDataLoss)
	case header.Command != "restore":
		return nil, errs.Usagef("%s is a plan for %q, and only one for repair or restore can be applied", file, header.Command)
	}
	saved, err := plan.Load[Options](file)
	if err != nil {
		return nil, err
	}
	r := &run{Options: saved.Request, saved: saved, carried: len(opts.Places) > 0}
	r.Access, r.Wait = opts.Access, opts.Wait
	r.Consent = repair.Consent{Apply: true, AcceptDataLoss: r.AcceptDataLoss || opts.AcceptDataLoss}
	r.OldMembersStopped = r.OldMembersStopped || opts.OldMembersStopped
	if r.carried {
		// This host may hold data that the planner never saw, and consent given there cannot cover that.
		r.AcceptDataLoss = opts.AcceptDataLoss
		r.Selection, r.BumpRevision, r.ManageServices = repair.Selection{}, new(uint64(0)), false
		r.From, r.Places = []string{filepath.Join(filepath.Dir(file), filepath.Base(saved.Snapshot))}, slices.Clone(opts.Places)
		for i := range r.Places {
			if err := completeFromPlan(&r.Places[i], saved.Request.Places); err != nil {
				return nil, err
			}
		}
	}
	return r.do(ctx)
}

func completeFromPlan(place *Place, planned []Place) error {
	for _, p := range planned {
		if a, _ := remote.Parse(p.Dir); p.Name == place.Name && (place.Dir == "" || remote.Absolute(place.Dir) == filepath.Clean(a.Path)) {
			place.Dir, place.WALDir = a.Path, cmp.Or(place.WALDir, p.WALDir)
		}
	}
	if place.Dir == "" {
		return errs.Usagef("the plan has no data dir for %s; it has places for %s", place.Name, strings.Join(xslices.Map(planned, func(p Place) string { return p.Name }), ", ")).
			Because("Write it as " + place.Name + "=DATA_DIR.")
	}
	return nil
}
