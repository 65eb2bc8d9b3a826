package repair

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/peers"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
)

// run draws the plan, and with Apply carries it out. Each step looks at the journal or the cluster to see whether it has
// been done, so a later run carries on wherever this one ends.
func (j *replacement) run(ctx context.Context, reviewed *plan.Reviewed) error {
	if err := j.makePlan(ctx); err != nil || !j.Apply || j.plan.Status == plan.Unchanged {
		return err
	}
	if err := reviewed.Permit(j.plan); err != nil {
		return err
	}
	if j.begun == nil {
		if err := j.begin(ctx); err != nil {
			return err
		}
	}
	if err := j.carryOn(ctx); err != nil {
		failure := errs.From(err)
		failure.Kind = errs.Failed
		return failure.Because("The old files are kept. Once the cause is mended, the same command carries on.").Try(j.again())
	}
	return nil
}

// again is the command that finishes the job.
func (j *replacement) again() shell.Command {
	command := shell.Rescue("replace", j.target.Name)
	for _, peer := range j.Peers {
		command = command.With("--peer", peer)
	}
	if j.Access.WALDir != "" {
		command = command.With("--wal-dir", j.Access.WALDir)
	}
	if j.ManageServices {
		command = command.With("--manage-services")
	}
	return command.With("--apply")
}

func (j *replacement) diagnosis() shell.Command {
	if pod := j.target.State.Node.InPod(); pod != nil {
		return shell.Rescue("diagnose", pod.Whole())
	}
	return shell.Rescue("diagnose", j.target.Name).With(j.Peers...)
}

// settleTime allows for an election, or for a compaction to reach every member.
const settleTime = 15 * time.Second

// requireQuorum looks again once a member that served has stopped, since another may have been stopped at the same time.
// If the quorum has gone, it starts the member again.
func (j *replacement) requireQuorum(ctx context.Context) error {
	problem, err := service.Await(ctx, settleTime, func() (string, error) {
		if err := j.cluster.Look(ctx); err != nil || j.cluster.KeepsQuorumWithout(j.decision.Old.ID) {
			return "", err
		}
		return "the other members lost their quorum as " + j.target.Name + " stopped", nil
	})
	if err == nil && problem == "" {
		return nil
	}
	cause := errs.Refusef(errs.Quorum, "%s", problem).Because("Replace one member at a time.")
	if err != nil {
		cause = errs.From(err)
	}
	if err := j.targets().StartEtcd(context.WithoutCancel(ctx)); err != nil {
		return cause.Because("etcd could not be started again: " + err.Error() + ". Start it by hand:").Try(j.targets().StartCommands()...)
	}
	return cause.Because("etcd has been started again, and nothing was changed.")
}

// begin stops the member and fences it. Up to here a failure leaves the cluster as it was.
func (j *replacement) begin(ctx context.Context) error {
	old := j.decision.Old.ID
	served := j.cluster.Serves(old)
	if err := j.stop(ctx); err != nil {
		return errs.From(err).Because("The cluster has not been changed. etcd may be left stopped on " + j.target.Name + ".")
	}
	if served && j.ManageServices {
		if err := j.requireQuorum(ctx); err != nil {
			return err
		}
	}
	job := apply.Job{Command: j.plan.Command, Request: j.plan.Command, KeepIn: j.KeepOriginalsIn, Owner: j.Owner, Session: j.session}
	return j.target.BeginJoin(ctx, job, old, jobfile.Join{Cluster: j.cluster.ID, Member: j.decision.New, Peers: j.cluster.Endpoints(old)})
}

// stopsAPIServer reports whether one may have served another history, and have a cache of it.
func (j *replacement) stopsAPIServer() bool {
	node := j.target.State.Node
	return len(j.decision.Losses) > 0 && node != nil && node.APIServer != distro.Service{}
}

func (j *replacement) stop(ctx context.Context) error {
	if j.ManageServices {
		if err := j.target.StopForJoin(ctx, j.Wait, j.stopsAPIServer()); err != nil {
			return err
		}
	}
	return j.targets().Refresh(ctx, j.KeepOriginalsIn, true)
}

func (j *replacement) carryOn(ctx context.Context) error {
	p, name := j.plan, j.target.Name
	if !j.installed() {
		if err := j.takeOut(ctx); err != nil {
			return err
		}
	}
	if j.RemoveOnly {
		p.Status, p.Summary = plan.Done, "Took the member in "+name+" out of its cluster. etcd cannot start there until it is replaced."
		p.Next = []shell.Command{j.again()}
		return nil
	}
	added, err := j.announce(ctx)
	if err != nil {
		return err
	}
	j.recordPlace(added)
	if !j.ManageServices && !j.installed() {
		p.Status = plan.Done
		p.Summary = fmt.Sprintf("%s is ready to join as member %s. Start etcd there, and run replace again to finish.", name, added.ID)
		p.Next = append(j.startCommands(), j.again())
		return nil
	}
	agreement, err := j.join(ctx, added)
	if err != nil {
		return err
	}
	p.Status, p.Started, p.Summary = plan.Done, true, fmt.Sprintf("Replaced %s: %s.", name, serves(added, agreement.Hash))
	if len(j.cluster.Alarms) > 0 {
		p.Notef("the %s alarm is still raised. diagnose, given every member, says how to clear it", j.cluster.Alarms[0].Type)
	}
	// The script runs `member update` on the ID that it finds, and on many releases of etcd that unmarks a learner.
	if !j.decision.New.Learner {
		if err := j.target.TellScript(ctx, bitnami.NewMember{ID: added.ID}); err != nil {
			return err
		}
	}
	return j.target.Joined(ctx)
}

// takeOut sets the old member's files aside, and removes it from the cluster.
func (j *replacement) takeOut(ctx context.Context) error {
	if j.begun != nil { // something may have started etcd since, if only to die on the fence
		if err := j.stop(ctx); err != nil {
			return err
		}
	}
	j.session.CloseSources()
	if err := j.target.SetAside(ctx); err != nil || j.decision.Old.ID == 0 {
		return err
	}
	progress.Note(ctx, "Removing member "+j.decision.Old.Label()+".")
	return j.cluster.Remove(ctx, j.decision.Old.ID, j.Wait)
}

// announce adds the new member to the cluster, and readies the place for it to start.
func (j *replacement) announce(ctx context.Context) (etcd.Member, error) {
	if !j.installed() {
		progress.Note(ctx, "Adding "+j.decision.New.Name+".")
	}
	added, err := j.cluster.Add(ctx, j.decision.New, j.decision.AsVoter, j.Wait)
	added.Name = j.decision.New.Name
	if err == nil && j.hasSettings() && j.place.ID() != added.ID { // once it has a log, etcd ignores those settings
		err = j.target.SetToJoin(ctx, j.initialCluster())
	}
	if err == nil && j.target.Pod != nil {
		err = j.target.Seed(ctx, added.ID, j.cluster.ID)
	}
	if err == nil && j.place.ID() != added.ID {
		err = j.target.TellScript(ctx, bitnami.NewMember{InitialCluster: j.initialCluster()})
	}
	if err == nil && j.place.ID() != added.ID {
		err = j.target.LiftFence(ctx)
	}
	if err != nil {
		return added, err
	}
	return added, j.targets().Refresh(ctx, j.KeepOriginalsIn, false)
}

func (j *replacement) recordPlace(added etcd.Member) {
	job, _ := j.target.LastJoin()
	j.plan.Places = []plan.Place{{
		Place: j.target.Name, Name: added.Name, MemberID: added.ID, PeerURLs: added.PeerURLs, Free: j.target.State.Disk.Free, Kept: job.Kept,
	}}
	j.plan.ClusterID = j.cluster.ID
}

// join starts the new member if that is ours to do, promotes it once it has caught up, and holds its hash to the others'.
func (j *replacement) join(ctx context.Context, added etcd.Member) (agreement peers.Agreement, err error) {
	if j.ManageServices {
		if err := j.targets().StartEtcd(ctx); err != nil {
			return agreement, err
		}
	}
	progress.Note(ctx, "Waiting for "+added.Name+" to copy the data.")
	ask := j.restartingOnce(ctx, j.askPlace(ctx, added.ID))
	if err := j.await(ctx, func() (string, error) { status, err := ask(0); return status.Problem(), err }); err != nil {
		return agreement, err
	}
	if !j.decision.New.Learner {
		if err := j.cluster.Promote(ctx, added.ID, j.Wait); err != nil {
			return agreement, err
		}
	}
	err = j.await(ctx, func() (_ string, err error) {
		agreement, err = j.cluster.Compare(ctx, added.ID, ask)
		return agreement.Problem, err
	})
	switch {
	case err != nil:
		return agreement, err
	case !agreement.Equal:
		return agreement, errs.New("%s has joined, and its hash differs from another member's", j.target.Name).
			Because("It has copied the leader's data, so the other members differ among themselves.").
			Try(j.diagnosis())
	case j.ManageServices:
		return agreement, j.target.ReviveAPIServer(ctx, j.Wait)
	}
	return agreement, nil
}

// question asks one member how it is, and for its hash at a revision unless that is 0.
type question = func(hashAt etcd.Revision) (health.Status, error)

// restartingOnce restarts a new member that answers that it needs it. The others have had their quorum without it.
func (j *replacement) restartingOnce(ctx context.Context, ask question) question {
	restarted := !j.ManageServices
	return func(hashAt etcd.Revision) (health.Status, error) {
		status, err := ask(hashAt)
		if err != nil || !status.RejectsTokens || restarted {
			return status, err
		}
		restarted = true
		if err := j.targets().StopEtcd(ctx, j.Wait); err != nil {
			return status, err
		}
		return status, j.targets().StartEtcd(ctx)
	}
}

func (j *replacement) await(ctx context.Context, check func() (string, error)) error {
	problem, err := service.Await(ctx, j.Wait, check)
	if err == nil && problem != "" {
		return errs.New("after %s, the new member in %s has not joined: %s", j.Wait, j.target.Name, problem).
			Because("etcd's own log on that host says more. A large db may need a longer --wait.")
	}
	return err
}

// serves says that a member is well. hash is nil if it gives none.
func serves(m etcd.Member, hash *health.Hash) string {
	text := fmt.Sprintf("%s serves as member %s", m.Name, m.ID)
	if hash == nil {
		return text + ", though it gives no hash to compare"
	}
	return fmt.Sprintf("%s, and has the same hash as the others, %d at revision %d", text, hash.Value, hash.Revision)
}
