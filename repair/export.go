package repair

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Selection says which state to build from the sources, and what to leave out of it.
type Selection struct {
	// Trust names the source to believe where sources disagree and nothing proves which is right.
	Trust string `json:"trust,omitempty"`
	// AtRevision or AtIndex is the last one to keep. Zero keeps all.
	AtRevision int64  `json:"at_revision,omitempty"`
	AtIndex    uint64 `json:"at_index,omitempty"`
	// SkipHashCheck accepts a backup whose checksum is absent or wrong.
	SkipHashCheck bool `json:"skip_hash_check,omitempty"`
	// DropPrefixes removes every key under these prefixes.
	DropPrefixes []string `json:"drop_prefixes,omitempty"`
	// DisableAuth turns auth off, and keeps the users and roles.
	DisableAuth bool `json:"disable_auth,omitempty"`
	// AtTime takes the place of AtRevision. It keeps the writes that Kubernetes' timestamps show to have been made by then.
	AtTime time.Time `json:"at_time,omitzero"`
}

// Chosen reports whether the selection is of a point in the past.
func (s Selection) Chosen() bool { return cluster.Selection(s).Chosen() }

// Validate checks the fields against each other.
func (s Selection) Validate() error {
	return inspect.Explain(cluster.Selection(s).Validate(), inspect.Access{})
}

// ExportOptions tunes an export.
type ExportOptions struct {
	Access inspect.Access
	Selection
	// AcceptDataLoss allows a result that loses acknowledged data, or cannot be proven not to.
	AcceptDataLoss bool
}

// Export writes the best state of the sources to a new file, as a snapshot with its checksum that etcdutl accepts.
// With no sources, it takes this node's etcd.
func Export(ctx context.Context, sources []string, to string, opts ExportOptions) (*Plan, error) {
	p, err := export(ctx, sources, to, opts)
	return publish(p, err, opts.Access, nil)
}

func export(ctx context.Context, sources []string, to string, opts ExportOptions) (*plan.Plan, error) {
	selection := cluster.Selection(opts.Selection)
	if err := selection.Validate(); err != nil {
		return nil, err
	}
	if err := scratch.CheckOutput(to, 0); err != nil {
		return nil, err
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	sites, err := s.ConnectSources(ctx, session.NeedOf(selection), sources...)
	if err != nil {
		return nil, err
	}
	best, err := s.BuildBest(ctx, sites, selection)
	if err != nil {
		return nil, err
	}
	p := plan.New("export")
	p.Add(best.Decisions)
	p.Backups = plan.TakenOf(best.Sources)
	p.AtTime = best.AtTime
	p.GivenUp = best.Choice.GivenUp(ctx)
	if !selection.Chosen() {
		p.Steps = append(p.Steps, plan.BumpPastLosses(p.Losses, best.Image.Revision(), best.Sources)...)
	}
	if _, err := apply.Prepare(p.Steps, apply.Materials{Result: best.Result}, nil); err != nil {
		return nil, err
	}
	p.Describe(&best.Proof, best.Census, best.Image)
	p.Add(cluster.QuotaNotes(best.Image, best.Sources, 0))
	if err := s.AssessRisks(ctx, p, best.Image, session.Homes(sites, best.Sources)); err != nil {
		return nil, err
	}
	p.RequireConsent(opts.AcceptDataLoss)
	if err := p.Refusal(); err != nil {
		return p, err
	}
	if err := scratch.CheckOutput(to, p.Data.Size); err != nil {
		return p, err
	}
	if err := memberdir.Backup(ctx, best.Image, to); err != nil {
		return p, err
	}
	p.Status, p.Summary = plan.Done, fmt.Sprintf("Wrote %s: %s at revision %d.", to, prose.Count(p.Data.Keys, "key"), p.Data.Revision)
	if own := best.Sources[0].Handover().Restore(to); own.Text != "" {
		p.Notes = append(p.Notes, own.Text)
		if own.Commands != nil {
			p.Next = []shell.Command{shell.Chain(own.Commands...)}
		}
	}
	return p, nil
}
