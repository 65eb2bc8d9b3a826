package statefulset

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Attach starts an agent beside each member's files, all at once. Each member then has its Host or its Err.
func (s *Set) Attach(ctx context.Context, members []*Member) {
	members = slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return m.Err != nil || m.Host != nil && !m.released })
	if len(members) == 0 {
		return
	}
	others, err := s.prepare(ctx, members)
	for _, m := range members {
		if m.Err = err; err == nil {
			m.Err = m.checkVolumes()
		}
	}
	// A command that writes needs all its places, so it starts no pod in vain.
	if at := slices.IndexFunc(members, func(m *Member) bool { return m.isPlace && m.Err != nil }); at >= 0 {
		for _, m := range members {
			m.Err = members[at].Err
		}
	}
	members = slices.DeleteFunc(members, func(m *Member) bool { return m.Err != nil })
	var names []string
	for _, m := range members {
		if !m.onlyFromWithin() {
			names = append(names, m.helperName())
		}
	}
	if names != nil {
		progress.Announce(ctx, fmt.Sprintf("Starting %s in the namespace %s, to be removed at the end: %s.",
			prose.Count(len(names), "helper pod"), s.address.Namespace, prose.List(names, 9)))
	}
	var wait sync.WaitGroup
	for _, m := range members {
		wait.Go(func() { m.Err = m.attach(ctx, others) })
	}
	wait.Wait()
}

// schedulingTime is how long a pod that has just been asked for may take to get its node.
const schedulingTime = 5 * time.Second

// prepare checks the rights, and clears away what a killed command has left. It returns the helper pods of those that live.
func (s *Set) prepare(ctx context.Context, members []*Member) ([]core.Pod, error) {
	if !s.permitted {
		needs := []right{execInPods}
		if slices.ContainsFunc(members, func(m *Member) bool { return !m.onlyFromWithin() }) {
			needs = append(needs, helperRights...)
		}
		if lacking := s.lacking(ctx, needs...); lacking != "" {
			return nil, errs.New("cannot use %s: %s", s, lacking).Because("The volumes are read from helper pods. Nothing was changed.")
		}
		s.permitted = true
	}
	// A helper pod that came first could take the volume to another node than the one that its own pod is given.
	imminent := func(m *Member) bool {
		return m.state() == distro.PodWanted && m.node() == "" && unschedulable(m.pod()) == "" && m.status().State.Running == nil
	}
	_, err := service.Await(ctx, schedulingTime, func() (string, error) {
		if !slices.ContainsFunc(members, imminent) {
			return "", nil
		}
		return "a pod has no node yet", s.Refresh(ctx)
	})
	if err != nil {
		return nil, err
	}
	return s.sweep(ctx)
}

// checkVolumes fails for a member whose data cannot be reached, or must not be changed.
func (m *Member) checkVolumes() error {
	pod := m.View.Pod
	switch stopped := m.status().State.Running == nil; {
	case m.isPlace && pod.Fleeting:
		return errs.Refusef(errs.Supervisor, "%s cannot be stopped: %s", m, m.fleeting()).
			Because("Leave the pod as it is. Save a snapshot with etcdctl, or export its data, and restore that where it lasts.", "Nothing was changed.")
	case m.exclusive() && (stopped || m.isPlace && !m.released):
		pod.Together = true
		return errs.Refusef(errs.InUse, "the claim of %s is ReadWriteOncePod, so no helper pod can mount it while %s exists", m, m.podName()).
			Because("If the cluster is down anyway, scale it to zero and run this again.", "Nothing was changed.").
			Try(service.StopCommands(&distro.Node{Live: true, Pod: &pod})...)
	case m.onlyFromWithin() && stopped:
		return errs.New("%s can be read only from within, since %s, and its container is not running", m, m.fleeting()).
			Because("Do not delete the pod. What is left may still be on its node, under /var/lib/kubelet/pods; name that folder with ssh://.")
	}
	for _, v := range m.dataMounts() {
		switch claim := m.claim(v); {
		case v.source.HostPath != nil && m.node() == "":
			return errs.New("the data of %s is in %s on some node, and there is no pod to say which", m, v.source.HostPath.Path).
				Because("Name that folder with ssh://.")
		case v.source.PersistentVolumeClaim == nil:
		case claim == nil && !slices.Contains(m.Set.ordinals, m.ordinal):
			return errs.New("%s has neither a pod nor a claim of the ordinal %d", m.Set, m.ordinal).Try(shell.Rescue("diagnose", m.Set.String()))
		case claim == nil:
			return errs.New("the claim %s of %s does not exist", v.source.PersistentVolumeClaim.ClaimName, m).
				Because("The StatefulSet makes an empty one along with the pod, or you can create it from its volumeClaimTemplates.")
		case claim.Status.Phase == core.ClaimLost, claim.Status.Phase == core.ClaimPending && !m.writes(): // a pod would have it bound
			return errs.New("the claim %s of %s is %s, and has no volume", claim.Name, m, claim.Status.Phase)
		}
	}
	return nil
}

func (m *Member) writes() bool { return m.isPlace && m.Set.intent.Apply }

func (m *Member) attach(ctx context.Context, others []core.Pod) (err error) {
	var host *remote.Host
	if m.View.Launch.Mounts, m.View.Launch.Layers = nil, nil; m.onlyFromWithin() {
		m.View.Launch.Layers = []string{"/"}
		host, err = m.enter(ctx)
	} else {
		m.View.Launch.Mounts = xslices.Map(m.carried(), func(v mount) distro.Mount { return distro.Mount{Inside: v.MountPath, OnHost: v.MountPath} })
		m.View.ReadOnly = !m.writes()
		host, err = m.startHelper(ctx, others)
	}
	if err != nil {
		return err
	}
	if m.released {
		m.released = false
		m.Host.Reconnect(host)
		return nil
	}
	m.Host = host
	return m.findDataDir(ctx)
}

// enter runs the agent in etcd's own container.
func (m *Member) enter(ctx context.Context) (*remote.Host, error) {
	progress.Announce(ctx, "Reading "+m.String()+" from within "+m.podName()+", since no helper pod can mount its data.")
	transport := remote.Exec{Kubectl: m.Set.kubectl, Pod: m.podName(), Container: m.container.Name, Program: inShell}
	host, err := remote.Dialer{Transport: transport, Binaries: m.Set.Binaries}.Dial(ctx, m.address())
	if err != nil && lacksProgram(err.Error()) {
		return nil, errs.New("%s can be read only from within, and its image has no shell", m).
			Because("Save a snapshot with etcdctl, or name the folder on its node with ssh://.")
	}
	return host, err
}

func inShell(script string) []string { return []string{"sh", "-c", script} }

// findDataDir looks on the volume for a data dir that the settings do not give. It takes only one that has no rival.
func (m *Member) findDataDir(ctx context.Context) error {
	if m.statesDataDir() && !strings.ContainsAny(m.flags["wal-dir"], "$`") {
		return nil
	}
	mounts := m.dataMounts()
	if mounts[0].Name == "" {
		mounts = m.mounts
	}
	dirs, err := findOp.Call(ctx, m.Host, findRequest{m.View, xslices.Map(mounts, func(v mount) string { return v.MountPath })})
	if own := slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return !strings.HasSuffix(dir, "/"+m.podName()) }); len(own) == 1 {
		dirs = own
	}
	if len(dirs) == 1 {
		m.View.DataDir = dirs[0]
	}
	return err
}

// TakeAsDataDir has a place that the operator has named by its path stand for the member, whose settings give none.
func (m *Member) TakeAsDataDir(dir string) {
	if m.isPlace && !m.statesDataDir() && m.flags["config-file"] == "" {
		m.View.DataDir = dir
	}
}

// Close ends the connections and removes the helper pods, even if the command has been interrupted.
func (s *Set) Close(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	var members []*Member
	for _, m := range s.members {
		members = append(members, m)
	}
	if err := s.release(ctx, members); err != nil {
		progress.Note(ctx, "The helper pods could not be removed: "+err.Error()+". They end by themselves, and the next run removes them.")
	}
}

// release gives up some members' volumes.
func (s *Set) release(ctx context.Context, members []*Member) error {
	doomed := s.intruders(ctx, members)
	var wait sync.WaitGroup
	for _, m := range members {
		if m.Host != nil {
			m.released, m.locked = true, false
			wait.Go(m.Host.Close)
		}
		doomed = append(doomed, m.helpers...)
	}
	wait.Wait()
	if err := s.remove(ctx, doomed...); err != nil {
		return err
	}
	for _, m := range members {
		m.helpers = nil
	}
	return nil
}

// Locked records that the command holds the lock on the member's data dir.
func (m *Member) Locked() { m.locked = true }
