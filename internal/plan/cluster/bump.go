package cluster

import (
	"math"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
)

// bumpRevision lifts the revision above any that a client may have seen, and compacts, so that watchers list again.
func (p *planner) bumpRevision() error {
	current := p.in.Image.Revision()
	if p.in.Bump != nil {
		p.Bump = *p.in.Bump
	} else {
		highest := max(current, plan.Ceiling(slices.Concat(p.in.Sources, p.olds())))
		p.Bump = uint64(highest-current) + plan.BumpMargin
	}
	if p.Bump == 0 {
		if p.in.PointChosen {
			p.Notef("the revision goes back and is not bumped, so clients that watch must be restarted")
		}
		return nil
	}
	bump, err := bumpStep(current, current, p.Bump)
	p.Steps = append(p.Steps, bump)
	return err
}

// bumpStep raises a db from its current revision to amount past base, and always by at least one. etcdutl takes the last
// row for the base, which a compaction can leave below the current revision.
func bumpStep(current, base etcd.Revision, amount uint64) (step.BumpRevision, error) {
	const limit = math.MaxInt64 / 2
	if amount > limit-uint64(min(base, limit)) {
		return step.BumpRevision{}, errs.Usagef("--bump-revision %d would leave etcd too few revisions", amount)
	}
	return step.BumpRevision{From: current, To: max(base+etcd.Revision(amount), current+1)}, nil
}
