package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/clock"
)

// BestState is the best state of some sources.
type BestState struct {
	*recovery.Result
	Sources []*facts.Source
	// Decisions has what a snapshot or a new cluster would lose if it were made of the state, and the steps that edit it.
	Decisions plan.Decisions
	// Choice is what the selection leaves out. It holds only until those steps are taken.
	Choice plan.Choice
	// AtTime is set if the state was chosen by time.
	AtTime *clock.Point
}

// State is the state as the planner takes it.
func (s *BestState) State() cluster.State {
	return cluster.State{Sources: s.Sources, Proof: &s.Proof, Image: s.Image, Cluster: s.Log.Cluster}
}

// InUse is the obstacle for a runner that is only a source.
func (r Runner) InUse() plan.SourceInUse { return inUse(r.Site.Name, r.Kind, r.HostFacts) }

// inUse offers to stop etcd only if it is shown not to serve, since its cluster may need it for the quorum.
func inUse(name string, kind source.Kind, host facts.HostFacts) plan.SourceInUse {
	o := plan.SourceInUse{Source: name, Why: host.Holder.String(), MayServe: kind.Store().SavesSnapshots() && !host.Live.Stuck()}
	if !o.MayServe {
		o.Stop = advice.On(name, service.StopCommands(host.Node)...)
	}
	return o
}

// CheckSource refuses a source that is changing, and a backup that is damaged.
func CheckSource(m *facts.Source, skipHashCheck bool) error {
	if m.Holder != nil {
		o := inUse(m.Name, m.Kind, m.HostFacts)
		return errs.Refusef(errs.InUse, "%s", o).Because("Its files change as they are read. " + o.WayOut() + ".").Try(o.Stop...)
	}
	if why := m.CopyDamage(); why != "" && !skipHashCheck {
		return errs.Refusef(errs.DamagedSource, "%s is damaged: %s", m.Name, why).
			Because("Use another backup. If it is the only copy, --skip-hash-check with --accept-data-loss takes what it still holds.",
				"Nothing was changed.")
	}
	return nil
}

// CheckSources is CheckSource for each of the sources. Unless one is trusted, it also holds that they can be used together.
func CheckSources(sources []*facts.Source, trust string, skipHashCheck bool) error {
	for _, m := range sources {
		if err := CheckSource(m, skipHashCheck); err != nil {
			return err
		}
	}
	if trust != "" {
		return nil
	}
	return plan.RefuseLateBackup(sources)
}

// NeedOf is what a selection wants of a folder of backups. The newest shows what a point gives up.
func NeedOf(sel cluster.Selection) backups.Need {
	at := backups.Point{Revision: etcd.Revision(sel.AtRevision), Index: etcd.Index(sel.AtIndex), Time: sel.AtTime}
	return backups.Need{At: at, Later: backups.NewestToo, AllowBare: sel.SkipHashCheck}
}

// BuildBest examines the sources, rebuilds their best state, and plans the selection's edits without making them.
func (s *Session) BuildBest(ctx context.Context, sites []*Site, sel cluster.Selection) (*BestState, error) {
	trust, err := Trusted(sel.Trust, sites)
	if err != nil {
		return nil, err
	}
	sources, err := s.ExamineAll(ctx, sites, Check{ReadOptions: source.Whole, Verify: VerifyNever, Ask: true})
	if err != nil {
		return nil, err
	}
	if err := CheckSources(sources, trust, sel.SkipHashCheck); err != nil {
		return nil, err
	}
	at := verdict.Point{Revision: etcd.Revision(sel.AtRevision), Index: etcd.Index(sel.AtIndex)}
	var atTime *clock.Point
	if !sel.AtTime.IsZero() {
		point, err := s.PointAt(ctx, sites, sources, trust, sel.AtTime)
		if err != nil {
			return nil, err
		}
		atTime, at.Revision = &point, point.Revision
	}
	result, err := s.Rebuild(ctx, sites, sources, recovery.Options{Deep: true, Trust: trust, At: at})
	if err != nil {
		return nil, err
	}
	if err := result.Refusal(); err != nil {
		return nil, err
	}
	proof := &result.Proof
	if plan.AlarmUnexplained(proof, trust != "") {
		return nil, plan.RefuseAlarm()
	}
	best := &BestState{Result: result, Sources: sources, AtTime: atTime}
	best.Decisions.Losses = slices.Concat(
		plan.CopyLosses(sources, result.RestsOn, proof.Index), plan.LossesOf(proof.Losses), plan.LossesOf(proof.ClusterLosses),
		plan.SupplantedLosses(sources))
	best.Decisions.Notes = plan.DiskNotes(sources...)
	best.checkBareDB(ctx, sel)
	if best.Decisions.Steps, err = cluster.Edits(best.State(), sel); err != nil {
		return nil, err
	}
	best.Choice = plan.Choice{Kept: best.Image, Prefixes: sel.DropPrefixes}
	if sel.Chosen() {
		if best.Choice.Ring, err = s.KeyringOfAll(ctx, Homes(sites, sources)); err != nil {
			return nil, err
		}
		best.Choice.Latest, err = s.Further(ctx, best.Image, sites, sources, trust)
	}
	return best, err
}
