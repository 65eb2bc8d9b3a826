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
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/plan/planfile"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// absolute returns the options with names that mean the same from any working folder.
func (j *restoreJob) absolute() Options {
	o := j.Options
	o.From, o.Trust, o.Places = xslices.Map(o.From, remote.Absolute), remote.Absolute(o.Trust), nil
	for i, t := range j.targets {
		o.Places = append(o.Places, Place{remote.Absolute(t.Name), j.Places[i].Name, t.State.WALDir})
	}
	if !slices.ContainsFunc(j.targets, func(t *apply.Target) bool { return t.Host.IsRemote() }) {
		o.KeepOriginalsIn = remote.Absolute(o.KeepOriginalsIn)
	}
	return o
}

// inputs has the fingerprints of the targets, and then those of the other sources.
func (j *restoreJob) inputs(ctx context.Context) ([]plan.Input, error) {
	if err := j.connectSources(ctx); err != nil {
		return nil, err
	}
	others, err := apply.Inputs(ctx, j.otherSources())
	return append(j.targets.Inputs(), others...), err
}

// checkInputs refuses if anything that a reviewed plan was made from has changed.
func (j *restoreJob) checkInputs(ctx context.Context) error {
	if !j.reviewed.BindsSources() {
		return j.reviewed.CheckInputs(j.targets.Inputs())
	}
	inputs, err := j.inputs(ctx)
	if err != nil {
		return err
	}
	if j.carried {
		inputs = j.targetsAsPlanned()
	}
	return j.reviewed.CheckInputs(inputs)
}

// targetsAsPlanned has the targets' fingerprints under the names that the saved plan has for them. It knows a target by
// its path and the member that goes into it, whatever the host was called from where the plan was made.
func (j *restoreJob) targetsAsPlanned() (inputs []plan.Input) {
	for i, t := range j.targets {
		for _, planned := range j.saved.Request.Places {
			if planned.Name == j.Places[i].Name && (planned.Dir == t.Name || filepath.Clean(pathOf(planned)) == t.State.Dir) {
				inputs = append(inputs, plan.Input{Name: planned.Dir, Fingerprint: t.State.Fingerprint})
			}
		}
	}
	return inputs
}

// pathOf is a place's data dir on its own host, or "" if its address does not parse.
func pathOf(p Place) string {
	address, _ := remote.Parse(p.Dir)
	return address.Path
}

// save writes the plan with everything pinned that was random or derived, and the result beside it.
func (j *restoreJob) save(ctx context.Context, d *drawn) error {
	inputs, err := j.inputs(ctx)
	if err != nil {
		return err
	}
	o := j.absolute()
	o.Token, o.BumpRevision = d.Cluster.Token, &d.Bump
	o.From, o.Trust = session.Pinned(o.From, j.sources), session.PinnedTrust(o.Trust, j.sources)
	if point := j.plan.AtTime; point != nil {
		o.AtTime, o.AtRevision = time.Time{}, int64(point.Revision)
	}
	o.InitialCluster, o.PeerURLs = cluster.InitialCluster(d.Cluster.Membership.Members), nil
	for i, member := range d.Members {
		o.Places[i].Name = member.Name
	}
	snapshot := j.SavePlan + ".db"
	if err := scratch.CheckOutput(j.SavePlan, 0); err != nil {
		return err
	}
	if err := scratch.CheckOutput(snapshot, j.plan.Data.Size); err != nil {
		return err
	}
	if err := memberdir.Backup(ctx, d.work.Image, snapshot); err != nil {
		return err
	}
	j.plan.Notef("%s holds the result, secrets included. Where hosts cannot be reached from one place, carry it and the plan to each, "+
		"stop etcd on all, and run: etcd-rescue apply %s NAME=DATA_DIR", snapshot, shell.Quote(filepath.Base(j.SavePlan)))
	file := planfile.File[Options]{Report: j.plan.Render(j.session.Remote()), Request: o, Inputs: inputs, Snapshot: filepath.Base(snapshot)}
	if err := file.Save(j.SavePlan); err != nil {
		os.Remove(snapshot)
		return err
	}
	return nil
}

// ApplyOptions is what the operator adds to a saved plan.
type ApplyOptions struct {
	Access inspect.Access
	// AcceptDataLoss, OldMembersStopped and Wait are as in Options.
	AcceptDataLoss    bool
	OldMembersStopped bool
	Wait              time.Duration
	// Places limits a restore to some members, on this host, and takes the data from the snapshot beside the plan.
	// A place with only a Name goes into the data dir that the plan has for that member.
	Places []Place
}

// Apply carries out a saved restore or repair. It refuses if any input has changed since the plan was made.
func Apply(ctx context.Context, file string, opts ApplyOptions) (*repair.Plan, error) {
	header, err := planfile.Load[json.RawMessage](file)
	switch {
	case err != nil:
	case header.Command == "repair" && len(opts.Places) > 0:
		err = errs.Usagef("%s is a plan for repair, which takes no places", file)
	case header.Command == "repair":
		return repair.Apply(ctx, file, opts.Access, opts.AcceptDataLoss)
	case header.Command != "restore":
		err = errs.Usagef("%s is a plan for %q, and only one for repair or restore can be applied", file, header.Command)
	}
	if err != nil {
		return nil, inspect.Explain(err, opts.Access)
	}
	request, from, err := loadRestore(file, opts)
	if err != nil {
		return nil, inspect.Explain(err, opts.Access)
	}
	return restore(ctx, request, from)
}

// loadRestore returns the restore that a plan file and the operator's additions amount to.
func loadRestore(file string, opts ApplyOptions) (Options, basis, error) {
	saved, err := planfile.Load[Options](file)
	if err != nil {
		return Options{}, basis{}, err
	}
	from := basis{reviewed: saved.Reviewed(), saved: saved, carried: len(opts.Places) > 0}
	o := saved.Request
	o.Access, o.Wait = opts.Access, opts.Wait
	o.Consent = repair.Consent{Apply: true, AcceptDataLoss: o.AcceptDataLoss || opts.AcceptDataLoss}
	o.OldMembersStopped = o.OldMembersStopped || opts.OldMembersStopped
	if !from.carried {
		return o, from, nil
	}
	// This host may hold data that the planner never saw, and consent given there cannot cover that.
	o.AcceptDataLoss = opts.AcceptDataLoss
	// The snapshot has been edited and bumped already.
	o.Selection, o.BumpRevision, o.ManageServices = repair.Selection{}, new(uint64(0)), false
	o.From, o.Places = []string{filepath.Join(filepath.Dir(file), filepath.Base(saved.Snapshot))}, slices.Clone(opts.Places)
	for i := range o.Places {
		if err := completeFromPlan(&o.Places[i], saved.Request.Places); err != nil {
			return o, from, err
		}
	}
	return o, from, nil
}

func completeFromPlan(place *Place, planned []Place) error {
	for _, p := range planned {
		sameDir := place.Dir == "" || remote.Absolute(place.Dir) == filepath.Clean(pathOf(p))
		if p.Name == place.Name && sameDir {
			place.Dir, place.WALDir = pathOf(p), cmp.Or(place.WALDir, p.WALDir)
		}
	}
	if place.Dir == "" {
		names := xslices.Map(planned, func(p Place) string { return p.Name })
		return errs.Usagef("the plan has no data dir for %s; it has places for %s", place.Name, strings.Join(names, ", ")).
			Because("Write it as " + place.Name + "=DATA_DIR.")
	}
	return nil
}
