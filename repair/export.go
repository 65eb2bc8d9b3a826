package repair

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// Selection says which state to build from the sources, and what to leave out of it.
type Selection = session.Selection

// ExportOptions tunes an export.
type ExportOptions struct {
	Access inspect.Access
	Selection
	AcceptDataLoss bool
}

// Export writes the best state of the sources to a new file, as a snapshot with its checksum that etcdutl accepts.
// With no sources, it takes this node's etcd.
func Export(ctx context.Context, sources []string, to string, opts ExportOptions) (*Plan, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	if err := scratch.CheckOutput(to, 0); err != nil {
		return nil, err
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	sites, err := s.Connect(ctx, sources...)
	if err != nil {
		return nil, err
	}
	p := plan.New("export")
	state, err := session.BuildBest(ctx, s, sites, opts.Selection, p)
	if err != nil {
		return nil, err
	}
	p.Describe(&state.Proof, state.Image)
	state.WarnOfQuota(0, p)
	p.RequireConsent(opts.AcceptDataLoss)
	if err := p.Refusal(); err != nil {
		return p, err
	}
	if err := scratch.CheckOutput(to, p.Data.Size); err != nil {
		return p, err
	}
	if err := memberdir.Backup(ctx, state.Image, to); err != nil {
		return p, err
	}
	p.Status, p.Summary = plan.Done, fmt.Sprintf("Wrote %s: %s at revision %d.", to, prose.Count(p.Data.Keys, "key"), p.Data.Revision)
	p.Next = append(p.Next, s.Remote().FormatAll(state.Members[0].Node.OwnRestore(to))...)
	return p, nil
}
