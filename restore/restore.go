// Package restore builds a new etcd cluster on any number of data dirs, local or over SSH, from the best state that
// its sources hold. It changes all of them or none.
//
// Every error is an *inspect.Error. To follow long work, pass a context from inspect.WithProgress.
package restore

import (
	"cmp"
	"context"
	"time"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/repair"
)

// Plan is what a restore would do or has done. It is the same type as repair.Plan, which documents the fields: Status,
// Summary, Data, Losses, Assumptions, Steps, Places, Notes, Blockers, Next, Started, Token and ClusterID. Its Apply
// method carries out a plan that has been reviewed.
type Plan = repair.Plan

// Place is a data dir that is to hold a member of the new cluster.
type Place struct {
	// Dir is a local path, or an ssh:// or k8s:// address. Empty stands for this node's etcd.
	Dir string `json:"dir"`
	// Name is the member's. It defaults to that of the member that the dir holds now.
	Name string `json:"name,omitempty"`
	// WALDir is a separate WAL folder on the same host.
	WALDir string `json:"wal_dir,omitempty"`
}

// Options says what to restore, and where.
type Options struct {
	Access inspect.Access `json:"-"`
	repair.Consent
	repair.Selection
	// AtTimeText is AtTime as it was typed, such as "90m ago", if it was. A run that was cut short is then known by those
	// words, and is finished at the time that they meant when it began.
	AtTimeText string  `json:"-"`
	Places     []Place `json:"places"`
	// From names the sources. Without it, the places are the sources.
	From []string `json:"from,omitempty"`
	// InitialCluster is as for etcd: name=peer URL, comma-separated. It defaults to the membership in the data.
	InitialCluster string `json:"initial_cluster,omitempty"`
	// PeerURLs are those of the only place. Without InitialCluster, they make a cluster of one.
	PeerURLs []string `json:"peer_urls,omitempty"`
	// Token is the initial cluster token. It defaults to a random one.
	Token string `json:"token,omitempty"`
	// BumpRevision is added to the revision, and history is marked compacted. Nil picks an amount that clears every
	// revision in any source or place by a billion; zero turns the bump off.
	BumpRevision *uint64 `json:"bump_revision,omitempty"`
	// OldMembersStopped confirms that voters of the old cluster outside the places will not run again.
	OldMembersStopped bool `json:"old_members_stopped,omitempty"`
	// ManageServices stops and starts the API server and etcd on each host, and waits up to Wait for each.
	ManageServices bool          `json:"manage_services,omitempty"`
	Wait           time.Duration `json:"-"`
	// QuotaBackendBytes is etcd's quota, where discovery cannot find it.
	QuotaBackendBytes int64 `json:"quota_backend_bytes,omitempty"`
	// KeepOriginalsIn is a folder, on another disk of each host, for the files that are replaced.
	KeepOriginalsIn string `json:"keep_originals_in,omitempty"`
	// Owner, as USER[:GROUP], owns the new files where neither the old ones nor etcd's service says who should.
	Owner string `json:"owner,omitempty"`
	// SavePlan is a file to write the plan to, for Apply. The result is written beside it, as SavePlan + ".db".
	SavePlan string `json:"-"`
}

// Cluster plans a restore and, with Apply, carries it out.
func Cluster(ctx context.Context, opts Options) (*repair.Plan, error) {
	return restore(ctx, opts, basis{})
}

// restore runs one job, and puts its outcome into words.
func restore(ctx context.Context, opts Options, from basis) (*repair.Plan, error) {
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	j := &restoreJob{Options: opts, basis: from, session: s, plan: plan.New("restore")}
	p, err := j.run(ctx)
	report := p.Render(s.Remote())
	if p != nil && !j.live {
		from.reviewed, from.token = from.reviewed.OrReview(p, j.targets.Inputs()), cmp.Or(from.token, p.Token)
		from.beingSaved = from.beingSaved || opts.SavePlan != ""
		opts.AtTime = j.AtTime
		bind(report, opts, from)
	}
	return (*repair.Plan)(report), inspect.Explain(err, opts.Access)
}

// bind lets Plan.Apply run the restore again, held to the plan that was drawn.
func bind(report *plan.Report, opts Options, from basis) {
	plan.Bind(report, func(ctx context.Context, approval plan.Approval) (*plan.Report, error) {
		again := opts
		again.Consent = repair.Consent{Apply: true, AcceptDataLoss: opts.AcceptDataLoss || approval.AcceptDataLoss}
		again.OldMembersStopped, again.SavePlan = opts.OldMembersStopped || approval.OldMembersStopped, ""
		outcome, err := restore(ctx, again, from)
		return (*plan.Report)(outcome), err
	})
}
