package repair

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/peers"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
)

// makePlan finds every obstacle that can be foreseen, and changes nothing.
func (j *replacement) makePlan(ctx context.Context) (err error) {
	p := j.plan
	p.Summary = "Replace the member in " + j.target.Name + "."
	if j.joinsByItself() {
		return j.leaveToDistro(ctx)
	}
	if j.ManageServices {
		if err := j.targets().Manageable(); err != nil {
			return err
		}
	}
	if err := j.findCluster(ctx); err != nil {
		return err
	}
	if j.cluster.ID == 0 {
		j.blockOnQuorum("no other member is shown to serve")
		return nil
	}
	if done, err := j.recogniseEarlierRun(ctx); done || err != nil {
		return err
	}
	if err := j.holdToPeers(ctx); err != nil {
		return err
	}
	differs, err := j.placeDiffers(ctx)
	if err != nil {
		return err
	}
	in := replace.Input{Place: j.place, Differs: differs, Cluster: j.cluster.Cluster, Peers: j.peerFacts, RemoveOnly: j.RemoveOnly}
	in.Asked = etcd.Member{Name: j.Name, PeerURLs: j.PeerURLs}
	if in.Local, err = j.membersOfHost(ctx); err != nil {
		return err
	}
	if j.begun != nil {
		j.decision, err = replace.Resume(in, j.begun.Member, j.begun.Join.Member)
	} else {
		j.decision, err = replace.Decide(in)
	}
	if err != nil {
		return err
	}
	d := j.decision
	if !d.KeepsQuorum {
		j.blockOnQuorum("the other members would have no quorum without this one")
		return nil
	}
	if differ, err := j.peersDiffer(ctx); differ || err != nil {
		return err
	}
	if len(d.InTheWay) > 0 {
		p.Obstacles = append(p.Obstacles, plan.VotersDown{Members: xslices.Map(d.InTheWay, etcd.Member.Label), Diagnose: j.diagnosis()})
	}
	p.Losses = d.Losses
	p.RequireConsent(j.AcceptDataLoss)
	if err := j.checkPlace(ctx); err != nil {
		return err
	}
	return j.listSteps(ctx)
}

// peersDiffer blocks the plan if the new member might copy wrong data. A learner gives no hash, so that would otherwise show
// only once it had a vote.
func (j *replacement) peersDiffer(ctx context.Context) (bool, error) {
	if j.RemoveOnly || j.installed() {
		return false, nil
	}
	var agreement peers.Agreement
	problem, err := service.Await(ctx, settleTime, func() (_ string, err error) {
		if agreement, err = j.cluster.CompareLeader(ctx, j.decision.Old.ID); err == nil && agreement.Problem != "" {
			err = j.cluster.Look(ctx) // a compaction may have passed that revision
		}
		return agreement.Problem, err
	})
	if err != nil || agreement.Equal {
		return false, err
	}
	j.plan.Obstacles = append(j.plan.Obstacles, plan.PeersDiffer{Unknown: problem, Diagnose: j.diagnosis()})
	return true, nil
}

// recogniseEarlierRun takes up a job that is under way, and reports whether the last one has left nothing to do.
func (j *replacement) recogniseEarlierRun(ctx context.Context) (done bool, err error) {
	job, isJoin := j.target.LastJoin()
	if !isJoin {
		return false, nil
	}
	added, listed := j.cluster.At(job.Join.Member.PeerURLs)
	// An etcd that was started with the wrong flags, or removed since, has made files that are of no use.
	ownFiles := j.place.ID() == 0 || j.place.ID() == added.ID && j.place.WAL.Cluster == j.cluster.ID
	switch {
	case job.Unfinished() && job.Join.Cluster != j.cluster.ID:
		return false, errs.Refusef(errs.OtherJob, "a replace of %s stopped half-way in cluster %s, and the running one is %s",
			j.target.Name, job.Join.Cluster, j.cluster.ID).Because("Reverse that first:").Try(apply.UndoCommand(j.targets().Names()))
	case job.Unfinished(), job.Joining() && listed && ownFiles && job.Join.Cluster == j.cluster.ID:
		j.begun = &job.Record
	case job.Join.Complete && !j.RemoveOnly && listed && j.place.ID() == added.ID && j.place.Live.Serves():
		agreement, err := j.cluster.Compare(ctx, added.ID, j.askPlace(ctx, added.ID))
		if done = agreement.Equal; done {
			j.plan.Status = plan.Unchanged
			j.plan.Summary = fmt.Sprintf("%s has already been replaced, and %s. Nothing was changed.", j.target.Name, serves(added, agreement.Hash))
		}
		return done, err
	}
	return false, nil
}

// installed reports whether an earlier run has come as far as lifting the fence.
func (j *replacement) installed() bool { return j.begun != nil && !j.begun.Unfinished() }

// checkPlace adds what stands in the way on the place's own host.
func (j *replacement) checkPlace(ctx context.Context) error {
	p := j.plan
	switch {
	case j.ManageServices:
		obstacles, err := j.targets().Unmanageable(ctx, distro.EtcdPart)
		if err != nil {
			return err
		}
		p.Obstacles = append(p.Obstacles, obstacles...)
	case !j.installed():
		if running := j.targets().Running(); running != nil {
			running[0].Stop = advice.Stop{Members: []*facts.Source{j.place}}.Spell().Commands
			running[0].Manageable = advice.Manageable(j.place)
			p.Obstacles = slices.Insert(p.Obstacles, 0, plan.Obstacle(running[0]))
		}
	case j.targets().Running() == nil:
		p.Obstacles = append(p.Obstacles, plan.NotStarted{Target: j.target.Name, Start: j.startCommands()})
	}
	if j.begun != nil {
		return nil
	}
	j.target.Member = j.decision.Old.ID
	j.targets().Check(p, apply.Room{DB: j.cluster.DBSize + 2*wal.SegmentSize, KeepIn: j.KeepOriginalsIn, Scratch: j.session.Scratch()})
	j.target.CheckRejoin(p, j.KeepOriginalsIn)
	return j.targets().PlanOwners(ctx, p, j.Owner)
}

func (j *replacement) initialCluster() string {
	return replace.InitialCluster(j.cluster.Cluster, j.decision.Old.ID, j.decision.New)
}

// hasSettings reports whether the place's node is set up to start etcd from files that can be edited. Bitnami's
// script is told through its own file.
func (j *replacement) hasSettings() bool {
	node := j.target.State.Node
	return node != nil && node.Live && len(node.Flags) > 0 && node.Pod == nil && !j.target.State.Custody.Volume.ShowsSettings()
}

func (j *replacement) listSteps(ctx context.Context) error {
	p, d := j.plan, j.decision
	add := func(s step.Step, needed bool) {
		if needed {
			p.Steps = append(p.Steps, s)
		}
	}
	_, added := j.cluster.At(d.New.PeerURLs)
	add(step.StopMember{Place: j.target.Name, APIServer: j.stopsAPIServer()}, j.ManageServices && !j.installed())
	add(step.SetAside{HasFiles: j.target.State.HasMember}, j.begun == nil)
	add(step.RemoveMember{Member: d.Old, Cluster: j.cluster.ID}, d.Old.ID != 0)
	switch {
	case j.RemoveOnly:
		p.Summary = "Take the member in " + j.target.Name + " out of its cluster."
		return nil
	case j.begun != nil:
		p.Summary = "Finish replacing the member in " + j.target.Name + "."
	case d.Old.ID == 0:
		p.Summary = fmt.Sprintf("Add a member to cluster %s, in %s.", j.cluster.ID, j.target.Name)
	}
	add(step.AddMember{Member: d.New, AsVoter: d.AsVoter}, d.Old.ID != 0 || !added)
	if j.hasSettings() && !j.installed() {
		files, err := j.target.FilesToJoin(ctx, j.initialCluster())
		if err != nil {
			p.Obstacles = append(p.Obstacles, plan.OtherWay{
				Code: errs.Supervisor, Reason: "etcd cannot be set to join: " + err.Error(),
				Instead: advice.On(j.target.Name, j.target.State.Node.Recreate()...),
			})
		}
		add(step.SetToJoin{Files: files, InitialCluster: j.initialCluster()}, len(files) > 0)
	}
	add(step.Seed{}, j.target.Pod != nil && !j.installed())
	add(step.SideFiles{}, j.target.HasScript() && !j.installed())
	add(step.Join{ByHand: !j.ManageServices && !j.installed(), Promote: !d.New.Learner && !d.AsVoter}, true)
	if j.begun == nil && j.cluster.Serves(d.Old.ID) {
		p.Notef("%s is serving. Until the new member votes, the cluster has one voter fewer to spare", d.Old.Label())
	}
	if note := service.StandIn(j.target.State.Node); note != "" && j.ManageServices && !j.Apply {
		p.Notef("%s", note)
	}
	if d.New.Learner {
		p.Notef("%s was a learner, and stays one", d.New.Name)
	}
	return nil
}

// startCommands start the new member. Where nothing says how, they give all that the cluster knows of its flags.
func (j *replacement) startCommands() []shell.Command {
	st, m := j.target.State, j.decision.New
	if commands := service.Revive(st.Node, st.Supervisor); len(commands) > 0 && (j.hasSettings() || j.target.Pod != nil) {
		return advice.On(j.target.Name, commands...)
	}
	if j.target.HasScript() && !j.hasSettings() {
		if commands := service.Revive(st.Node, st.Supervisor); len(commands) > 0 && st.Custody.Volume.ShowsSettings() {
			return advice.On(j.target.Name, commands...)
		}
		j.plan.Notef("if etcd is started without Bitnami's script, it needs --initial-cluster=%s and --initial-cluster-state=existing", j.initialCluster())
		return []shell.Command{shell.Comment("Start the container or pod of " + m.Name + " as usual. Its start script is set to join.")}
	}
	words := []string{"etcd", "--name=" + m.Name, "--data-dir=" + st.Dir}
	if st.WALDir != "" {
		words = append(words, "--wal-dir="+st.WALDir)
	}
	listen := func(urls []string) string { return strings.Join(xslices.Map(urls, cluster.ListenURL), ",") }
	words = append(words, "--initial-advertise-peer-urls="+strings.Join(m.PeerURLs, ","), "--listen-peer-urls="+listen(m.PeerURLs))
	if len(m.ClientURLs) > 0 {
		words = append(words, "--advertise-client-urls="+strings.Join(m.ClientURLs, ","), "--listen-client-urls="+listen(m.ClientURLs))
	}
	j.plan.Notef("nothing that starts this etcd was found. Start it as you usually do, with its TLS and other flags, but with the " +
		"--initial-cluster and --initial-cluster-state below. Its old ones may found an empty cluster")
	words = append(words, "--initial-cluster="+j.initialCluster(), "--initial-cluster-state=existing")
	return advice.On(j.target.Name, shell.Run(words...))
}

// blockOnQuorum ends the plan with what to do when the cluster cannot take the change.
func (j *replacement) blockOnQuorum(reason string) {
	if details := slices.Concat(j.unreached, j.cluster.Problems()); len(details) > 0 {
		reason += " (" + prose.List(details, 5) + ")"
	}
	obstacle := plan.OtherWay{Code: errs.Quorum, Reason: reason + ". Start the other members, or name one that runs with --peer"}
	if noneAnswers := j.cluster.ID == 0 && j.unreached == nil && len(j.peers) == 0; noneAnswers && j.place.Unread == nil && !j.place.Live.Serves() {
		restore := advice.NewCluster{Sources: []*facts.Source{j.place}, Cluster: j.place.Membership, OthersGone: true}
		obstacle.Reason += ". If they are gone for good, restore from this one"
		obstacle.Instead = restore.Spell().Commands
	}
	j.plan.Obstacles = append(j.plan.Obstacles, obstacle)
}

func (j *replacement) joinsByItself() bool {
	if j.place.Node != nil {
		return j.place.Node.JoinsByItself()
	}
	return slices.ContainsFunc(j.peerFacts, func(m *facts.Source) bool { return m.Node.JoinsByItself() })
}

// leaveToDistro gives the steps of a distribution that adds members itself. They stop the member, so the others must
// be shown to do without one that may be serving.
func (j *replacement) leaveToDistro(ctx context.Context) error {
	if j.place.Holder != nil && !j.place.Live.Stuck() {
		if err := j.findCluster(ctx); err != nil {
			return err
		}
		if !j.cluster.KeepsQuorumWithout(j.place.ID()) {
			j.blockOnQuorum("the other members are not shown to have a quorum without this one")
			return nil
		}
	}
	way, node, members := advice.DistroReplacement{Member: j.place}, j.place.Node, j.place.Membership
	if len(j.peerFacts) > 0 {
		way.Peer = j.peerFacts[0]
		node, members = cmp.Or(node, way.Peer.Node), way.Peer.Membership
	}
	way.Self, _ = replace.Seat(j.place, members, etcd.Member{Name: j.Name, PeerURLs: j.PeerURLs})
	way.Peers = members.OtherVoters(way.Self.ID)
	steps := advice.Sequence{way}.Spell()
	reason := fmt.Sprintf("%s adds and removes members itself. %s", node.Distro, strings.TrimSuffix(steps.Text, "."))
	j.plan.Obstacles = append(j.plan.Obstacles, plan.OtherWay{Code: errs.Supervisor, Reason: reason, Instead: steps.Commands})
	return nil
}
