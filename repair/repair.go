// Package repair mends one etcd member in place or replaces it, writes a cluster's best state as a snapshot, and reverses
// a repair or a restore. Nothing changes unless Apply is set; without it, each function returns the plan,
// and Plan.Apply carries out the one that was reviewed.
//
// Every error is an *inspect.Error. To follow long work, pass a context from inspect.WithProgress.
package repair

import (
	"context"
	"time"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/planfile"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// IsRefusal reports whether err means that a safety rule stopped the work, and that nothing was changed.
func IsRefusal(err error) bool { return errs.IsRefusal(err) }

// Consent is the operator's say on a plan.
type Consent struct {
	// Apply carries the plan out.
	Apply bool `json:"-"`
	// AcceptDataLoss allows a plan that loses acknowledged data, or cannot prove that it does not.
	AcceptDataLoss bool `json:"accept_data_loss,omitempty"`
}

// Options tunes a repair.
type Options struct {
	Access inspect.Access `json:"-"`
	Consent
	// With names backups and peers to draw on.
	With []string `json:"with,omitempty"`
	// PutBack names keys to bring back into kine's database from With, though they may simply have been deleted.
	PutBack []string `json:"put_back,omitempty"`
	// Trust names the source to believe where sources disagree and nothing proves which is right.
	Trust string `json:"trust,omitempty"`
	// SkipHashCheck accepts a backup whose checksum is wrong.
	SkipHashCheck bool `json:"skip_hash_check,omitempty"`
	// EtcdVersion is the etcd that is to start on the result, such as "3.5". It defaults to the one on disk.
	EtcdVersion string `json:"etcd_version,omitempty"`
	// QuotaBackendBytes is etcd's quota, where discovery cannot find it.
	QuotaBackendBytes int64 `json:"quota_backend_bytes,omitempty"`
	// KeepOriginalsIn is a folder, on another disk of the member's host, for the files that are replaced.
	KeepOriginalsIn string `json:"keep_originals_in,omitempty"`
	// Owner, as USER[:GROUP], owns the new files where neither the old ones nor etcd's service says who should.
	Owner string `json:"owner,omitempty"`
	// ManageServices stops the member first and starts it afterwards, and waits up to Wait for each. It refuses to stop a
	// member that its cluster may need for the quorum: name its running peers in With to show that it can be spared.
	ManageServices bool          `json:"manage_services,omitempty"`
	Wait           time.Duration `json:"-"`
	// SavePlan is a file to write the plan to, for Apply.
	SavePlan string `json:"-"`
}

// request is a repair as a saved plan holds it.
type request struct {
	Source string `json:"source"`
	WALDir string `json:"wal_dir,omitempty"`
	Options
}

// Member mends the member in a data dir, and keeps its identity, or mends kine's database. An empty name stands for this
// node's etcd.
func Member(ctx context.Context, name string, opts Options) (*Plan, error) {
	return request{name, opts.Access.WALDir, opts}.run(ctx, nil)
}

// Apply carries out a repair that was saved with Options.SavePlan. It refuses if any input has changed since.
func Apply(ctx context.Context, file string, access inspect.Access, acceptDataLoss bool) (*Plan, error) {
	saved, err := planfile.Load[request](file)
	if err == nil && saved.Command != "repair" {
		err = errs.Usagef("%s is a plan for %s, not for repair", file, saved.Command)
	}
	if err != nil {
		return nil, inspect.Explain(err, access)
	}
	r := saved.Request
	r.Access, r.Consent = access, r.approved(acceptDataLoss)
	r.Access.WALDir = r.WALDir
	return r.run(ctx, saved.Reviewed())
}

// approved is the consent with which a plan that has been reviewed is applied.
func (c Consent) approved(acceptDataLoss bool) Consent {
	return Consent{Apply: true, AcceptDataLoss: c.AcceptDataLoss || acceptDataLoss}
}

// run plans a repair, and carries it out if asked. reviewed is the plan that it must equal, or nil.
func (r request) run(ctx context.Context, reviewed *plan.Reviewed) (*Plan, error) {
	s := session.Open(session.Options(r.Access))
	defer s.Close()
	job, err := startRepair(ctx, s, r)
	if err != nil {
		return nil, inspect.Explain(err, r.Access)
	}
	err = job.run(ctx, reviewed)
	if job.live { // its inputs keep changing, so there is nothing to hold a later run to
		return publish(job.plan, err, r.Access, nil)
	}
	seen := reviewed.OrReview(job.plan, job.targets.Inputs())
	return publish(job.plan, err, r.Access, func(ctx context.Context, approval plan.Approval) (*Plan, error) {
		again := r
		again.Consent, again.SavePlan = r.approved(approval.AcceptDataLoss), ""
		return again.run(ctx, seen)
	})
}

// publish puts a plan and an error into words. apply is what Plan.Apply is to call, or nil.
func publish(p *plan.Plan, err error, access inspect.Access, apply func(context.Context, plan.Approval) (*Plan, error)) (*Plan, error) {
	report := p.Render(session.Options(access).Remote())
	if report != nil && apply != nil {
		plan.Bind(report, func(ctx context.Context, approval plan.Approval) (*plan.Report, error) {
			outcome, err := apply(ctx, approval)
			return (*plan.Report)(outcome), err
		})
	}
	return (*Plan)(report), inspect.Explain(err, access)
}
