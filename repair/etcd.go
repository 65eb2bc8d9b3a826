package repair

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// etcdRepair is the repair of an etcd member. Package member makes its decisions.
type etcdRepair struct {
	quota int64
	// version is the etcd that is to start on the member, as far as that is known so far.
	version etcd.Version
	changes apply.Scope
}

func (e *etcdRepair) checkOptions(opts Options) (err error) {
	if opts.PutBack != nil {
		return errs.Usagef("--put-back is for kine's database; undelete brings back etcd's keys")
	}
	if e.version, err = etcd.Requested(opts.EtcdVersion); err != nil {
		return errs.Usagef("--etcd-version: %w", err)
	}
	e.quota = opts.QuotaBackendBytes
	return nil
}

// checkOwn lets any member through, since the other sources may hold all that it has lost.
func (*etcdRepair) checkOwn(*source.Contents) error { return nil }

func (e *etcdRepair) decide(r *rebuilt) (plan.Decisions, error) {
	self := r.sources[0]
	in := member.Input{
		Member: self, Proof: &r.Proof, Forecast: forecast.Predict(self, e.version),
		Quota: e.quota, Trusted: r.trusted, Sources: r.sources, RestsOn: r.RestsOn,
	}
	if etcd.HasAlarm(slices.Concat(self.Alarms, r.Proof.Alarms), etcd.NoSpace) {
		in.Space = member.SpaceOf(r.Image)
	}
	e.version = in.Forecast.Version
	decision := member.Decide(in)
	switch {
	case decision.Refusal == member.BreaksPromise && slices.Contains(identityRules, decision.Forbidden.Rule):
		return plan.Decisions{}, refuseIdentity(in, decision)
	case decision.Refusal != member.Allowed:
		return plan.Decisions{}, refuse(in, decision)
	case !decision.Needed():
		return plan.Decisions{Notes: plan.NotesOf(&r.Proof)}, nil
	}
	e.changes = scopeOf(r, decision)
	return member.Steps(in, decision, r.Log.Cluster), nil
}

// scopeOf takes only a lone member's repair to rewrite history. One of several gets exactly what its peers have.
func scopeOf(r *rebuilt, d member.Decision) apply.Scope {
	if !d.Lone {
		return apply.Scope{Members: append([]etcd.Member{}, d.Membership.Members...)}
	}
	own, _ := r.Proof.Verdict(r.sources[0].Name, source.DBName)
	return apply.Scope{Rewrites: len(d.Losses) > 0 || r.trusted || own.State.Wrong()}
}

func (e *etcdRepair) scope() apply.Scope { return e.changes }

func (e *etcdRepair) describe(j *repairJob, r *rebuilt) (scratchNeed int64) {
	j.plan.Describe(&r.Proof, r.Census, r.Image)
	e.version = cmp.Or(r.Image.ClusterVersion(), e.version)
	return j.targets.ScratchFor(j.plan.Data.Size, j.KeepOriginalsIn) + memberdir.ScratchSize
}

func (e *etcdRepair) server() string { return fmt.Sprint("etcd ", e.version) }

func (*etcdRepair) installed(*repairJob) {}

func (*etcdRepair) howToStart() []shell.Command { return nil }
