package repair

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// kineRepair is the repair of kine's database.
type kineRepair struct{}

func (kineRepair) checkOptions(Options) error { return nil }

func (kineRepair) checkOwn(own *source.Contents) error {
	if t := own.Kine; len(t.Image.Rows) == 0 && t.Malformed() {
		return errs.New("no row of %s can be read", t.Name).Because("Move it away with its -wal and -shm, and put a backup in its place.")
	}
	return nil
}

func (kineRepair) decide(r *rebuilt) (plan.Decisions, error) {
	table, mended := r.Own.Kine, r.Kine.Mended
	d := member.TableSteps(table, mended, r.Kine.Tables)
	if len(d.Steps) == 0 && r.sources[0].Unreadable != nil {
		d = member.RewriteTable(table, d)
	}
	if len(d.Steps) == 0 && len(mended.Losses) > 0 {
		return d, errs.Refusef(errs.DamagedSource, "%s cannot be mended from these sources: %s", table.Name, mended.Losses[0]).
			Because("kine can start on it as it is. A copy from before the loss, given with --with, may mend it.", "Nothing was changed.")
	}
	d.Losses = slices.Concat(plan.CopyLosses(r.sources, nil, 0), plan.LossesOf(r.Proof.Losses), d.Losses)
	return d, nil
}

// scope needs to name no API server, since kine stops with it.
func (kineRepair) scope() apply.Scope { return apply.Scope{} }

// describe gives the table's own revision, which counts kine's markers and fillers too, and the size of its file.
func (kineRepair) describe(j *repairJob, r *rebuilt) (scratchNeed int64) {
	mended, proof := r.Kine.Mended, r.Proof
	proof.Revision = mended.Top
	j.plan.Describe(&proof, nil, mended.Image)
	j.plan.Data.Size, j.plan.Data.Revision = mended.Size(), mended.Top
	return j.plan.Data.Size
}

func (kineRepair) server() string { return "kine" }

func (kineRepair) installed(j *repairJob) {
	j.plan.Data.Size = j.targets[0].Written() // the plan had an estimate
}

func (kineRepair) howToStart() []shell.Command {
	return []shell.Command{shell.Comment("start k3s, k0s or kine")}
}
