package apply

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// stray is a journal that lies beside a data dir under another's name. A data dir that is renamed leaves its own so.
type stray struct {
	Of jobfile.Target
	// Own is set if the member that its last job installed is in this data dir, and no longer in that one.
	Own bool
}

var straysOp = remote.Define("strays", func(ctx context.Context, _ *remote.Session, dir string) (found []stray, _ error) {
	here := journalAt(dir).Target
	for _, other := range here.Neighbours() {
		jobs, err := other.Jobs()
		if n := len(jobs); n > 0 {
			found = append(found, stray{other, holdsResult(ctx, here, jobs[n-1]) && !holdsResult(ctx, other, jobs[n-1])})
		} else if err != nil {
			found = append(found, stray{Of: other})
		}
	}
	return found, ctx.Err()
})

// holdsResult reports whether a data dir is shown to have the member that a job installed, or the job's fence.
func holdsResult(ctx context.Context, t jobfile.Target, j *jobfile.Job) bool {
	member, there := t.Current()
	if !there {
		return j.Unfinished() && t.IsFence(member)
	}
	s, err := source.OpenMember(member, j.WALDir)
	if err != nil {
		return false
	}
	defer s.Close()
	_, m, err := read(ctx, s, source.ReadOptions{Depth: mvcc.Heads})
	return err == nil && m.ID() != 0 && m.ID() == j.Member
}

// checkStrays is for a plan that has found no job. It refuses if a target's journal lies under the target's earlier name.
func (ts Targets) checkStrays(ctx context.Context, p *plan.Plan) error {
	for _, t := range ts {
		if len(t.State.Jobs) > 0 {
			continue
		}
		strays, err := straysOp.Call(ctx, t.Host, t.State.Dir)
		if err != nil {
			return err
		}
		for _, s := range strays {
			if s.Own {
				own := jobfile.Target{Dir: t.State.Dir, Beside: true}
				move := advice.On(t.Name, shell.Run("mv", s.Of.JobsFolder(), own.JobsFolder()))
				return errs.Refusef(errs.OtherJob, "%s has been renamed from %s, and its journal is still in %s", t.Name, s.Of.Dir, s.Of.JobsFolder()).
					Because("Nothing was changed. Rename the journal to match:").Try(append(move, shell.Rescue(p.Command, t.Name))...)
			}
			p.Summary = fmt.Sprintf("%s has no journal of its own, so nothing was changed.", t.Name)
			p.Notef("the journal in %s is that of %s. If %s once had that name, give it that name again first", s.Of.JobsFolder(), s.Of.Dir, t.Name)
		}
	}
	return nil
}
