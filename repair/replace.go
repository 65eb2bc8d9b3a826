package repair

import (
	"cmp"
	"context"
	"time"

	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// ReplaceOptions tunes a replacement.
type ReplaceOptions struct {
	Access inspect.Access
	Consent
	// Peers name the data dirs of members that are running. Each is reached from its own host, and the other members from
	// the first of those. Without any, the members that the place's files list are reached from the place's host.
	Peers []string
	// Name and PeerURLs are the new member's, where neither its node nor its files say.
	Name     string
	PeerURLs []string
	// RemoveOnly stops once the old member is out of the cluster. A later Replace carries on from there.
	RemoveOnly bool
	// ManageServices stops and starts etcd. Without it, the plan's Next starts etcd, and a second Replace finishes the job.
	ManageServices bool
	// Wait limits each wait for etcd, such as that for the new member to copy the data. It defaults to three minutes.
	Wait time.Duration
	// User and Password are those of an etcd user with the root role, for a cluster that has auth on.
	User, Password string
	// Owner, as USER[:GROUP], owns the new files where neither the old ones nor etcd's service says who should.
	Owner string
	// KeepOriginalsIn is a folder, on another disk of the member's host, for the files that are replaced.
	KeepOriginalsIn string
}

// Replace puts a fresh member in a data dir, in place of a broken or lost one, while the others keep the quorum. It also
// adds a member to a cluster that has none for that place. An empty place stands for this node's etcd. Run again after
// any interruption, it carries on.
func Replace(ctx context.Context, place string, opts ReplaceOptions) (*Plan, error) {
	return runReplace(ctx, place, opts, nil)
}

// runReplace plans a replacement, and carries it out if asked. reviewed is the plan that it must equal, or nil.
func runReplace(ctx context.Context, place string, opts ReplaceOptions, reviewed *plan.Reviewed) (*Plan, error) {
	if opts.Access.Offline {
		return nil, inspect.Explain(errs.Usagef("replace works through the running cluster, so it cannot be --offline"), opts.Access)
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	j := &replacement{ReplaceOptions: opts, session: s, plan: plan.New("replace")}
	j.Wait = cmp.Or(j.Wait, 3*time.Minute)
	if err := j.survey(ctx, place); err != nil {
		return nil, inspect.Explain(err, opts.Access)
	}
	err := j.run(ctx, reviewed)
	seen := reviewed.OrReview(j.plan, nil)
	return publish(j.plan, err, opts.Access, func(ctx context.Context, approval plan.Approval) (*Plan, error) {
		again := opts
		again.Consent = opts.approved(approval.AcceptDataLoss)
		return runReplace(ctx, place, again, seen)
	})
}
