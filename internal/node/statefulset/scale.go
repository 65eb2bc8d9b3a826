package statefulset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
)

// Stop stops some of the places, or all of them if they are the whole StatefulSet. It can be repeated, is seen through
// after Ctrl-C, and does not wait for etcd to end.
func (s *Set) Stop(ctx context.Context, members []*Member) error {
	ctx = context.WithoutCancel(ctx)
	if err := s.recheck(ctx); err != nil {
		return err
	}
	if s.together() {
		return s.scaleDown(ctx)
	}
	for _, m := range members {
		if m.pod() != nil && !m.isHeld() {
			progress.Note(ctx, "Stopping the pod "+m.podName()+".")
			if err := s.change(ctx, nil, m.View.Pod.Hold()...); err != nil {
				return err
			}
		}
	}
	return nil
}

// recheck looks once more for what would make a stop destroy the data, since a plan can take long.
func (s *Set) recheck(ctx context.Context) error {
	if err := s.readClaims(ctx); err != nil {
		return err
	}
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	for _, m := range s.places() {
		if pod := m.View.Pod; pod.Fleeting || pod.Together && pod.DeletesClaims {
			return errs.Refusef(errs.Supervisor, "%s cannot be stopped: %s", m, cmp.Or(m.fleeting(), "scaling down would delete its claim"))
		}
	}
	return nil
}

// stoppedBy is the command that scaled the StatefulSet down, and the run that has last taken that over.
func (s *Set) stoppedBy() (command, run string) {
	command, run, _ = strings.Cut(s.object.Annotations[distro.StoppedByAnnotation], " ")
	return command, run
}

// StoppedForJob reports whether the StatefulSet was running when a repair or a restore that is not over scaled it down.
func (s *Set) StoppedForJob() bool {
	command, _ := s.stoppedBy()
	return s.places()[0].View.Pod.Recorded && command != "" && command != "undo"
}

// takeOver records the replica count, and that this run is the one to bring it back.
func (s *Set) takeOver(ctx context.Context) error {
	command, _ := s.stoppedBy()
	if s.replicas() > 0 || command == "" {
		command = s.intent.Command
	}
	notes := []string{distro.StoppedByAnnotation + "=" + command + " " + s.run}
	if s.replicas() > 0 {
		notes = append(notes, distro.ReplicasAnnotation+"="+strconv.Itoa(s.replicas()))
	}
	if s.replicas() == 0 && s.usual() == 0 { // the operator has scaled it down, and there is nothing to bring back
		return nil
	}
	return s.change(ctx, nil, s.places()[0].View.Pod.Annotate(notes...)...)
}

func (s *Set) scaleDown(ctx context.Context) error {
	if err := s.takeOver(ctx); err != nil {
		return err
	}
	if s.replicas() > 0 {
		progress.Note(ctx, fmt.Sprintf("Scaling %s from %d to 0.", s, s.replicas()))
		if err := s.change(ctx, nil, s.places()[0].View.Pod.Scale(0)...); err != nil {
			return err
		}
	}
	// In order, the controller removes no pod while one before it is not ready.
	there := slices.DeleteFunc(s.places(), func(m *Member) bool { return m.pod() == nil })
	if !s.inOrder() || len(there) == 0 {
		return nil
	}
	return s.deletePods(ctx, there)
}

func (s *Set) inOrder() bool { return s.object.Spec.PodManagementPolicy != apps.ParallelPodManagement }

func (s *Set) deletePods(ctx context.Context, members []*Member) error {
	return s.discard(ctx, xslices.Map(members, (*Member).podName))
}

// discard deletes pods, and does not wait for them.
func (s *Set) discard(ctx context.Context, pods []string) error {
	return s.change(ctx, nil, slices.Concat([]string{"delete", "pod"}, pods, []string{"--ignore-not-found", "--wait=false"})...)
}

// Start starts some of the places, or all of them if they are the whole StatefulSet. With asItWas it goes back to the count
// that there was, even if that leaves some out. It can be repeated, and is seen through after Ctrl-C. The members' hosts
// lead nowhere afterwards, until Reattach.
func (s *Set) Start(ctx context.Context, members []*Member, asItWas bool) error {
	ctx = context.WithoutCancel(ctx)
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	pod, count := members[0].View.Pod, s.resume()
	if pod.Together {
		members = s.places()
	}
	if asItWas {
		count = s.usual()
	}
	scales := s.replicas() < count
	if scales || slices.ContainsFunc(members, func(m *Member) bool { return m.isHeld() || m.node() == "" }) {
		if err := s.handBack(ctx, members, scales && pod.Recorded); err != nil {
			return err
		}
	}
	if held := slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return !m.isHeld() }); len(held) > 0 {
		progress.Note(ctx, "Starting the pod "+strings.Join(xslices.Map(held, (*Member).podName), ", ")+".")
		if err := s.deletePods(ctx, held); err != nil {
			return err
		}
	}
	if scales {
		progress.Note(ctx, fmt.Sprintf("Scaling %s to %d.", s, count))
		if err := s.change(ctx, nil, pod.Scale(count)...); err != nil {
			return err
		}
	}
	if !pod.Recorded {
		return nil
	}
	return s.change(ctx, nil, pod.Annotate(distro.ReplicasAnnotation+"-", distro.StoppedByAnnotation+"-")...)
}

// handBack removes the helper pods, since a pod may start on another node. Their locks go with them, so with guarded it
// fails if another command has taken over meanwhile.
func (s *Set) handBack(ctx context.Context, members []*Member, guarded bool) error {
	if _, run := s.stoppedBy(); guarded && run != s.run {
		if err := s.takeOver(ctx); err != nil {
			return err
		}
	}
	if err := s.release(ctx, members); err != nil || !guarded {
		return err
	}
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	if _, run := s.stoppedBy(); run != s.run && s.replicas() == 0 {
		return errs.New("another run of etcd-rescue has taken over %s, so it is left to that one to scale it up", s)
	}
	return nil
}

// Reattach waits until the places' pods have started, and leads their hosts to them.
func (s *Set) Reattach(ctx context.Context) error {
	places := slices.DeleteFunc(s.places(), func(m *Member) bool { return !m.released })
	if len(places) == 0 {
		return nil
	}
	since := time.Now()
	problem, err := service.Await(ctx, s.patience(), func() (problem string, _ error) {
		if err := s.Refresh(ctx); err != nil {
			return "", err
		}
		for _, m := range slices.Backward(places) {
			if m.pod() == nil && s.wants(m.ordinal) && s.inOrder() && time.Since(since) > orderPatience {
				if err := s.create(ctx, m.ownPod()); err != nil && !says(err, "already exists") {
					return "", err
				}
			}
			problem = cmp.Or(m.notStarted(), problem)
		}
		return problem, nil
	})
	if err == nil && problem != "" {
		err = errs.New("the files are in place, but after %s %s", s.patience(), problem)
	}
	if err != nil {
		return err
	}
	s.Attach(ctx, places)
	return cmp.Or(xslices.Map(places, func(m *Member) error { return m.Err })...)
}

// notStarted says why a pod that is wanted has yet to run etcd, or returns "".
func (m *Member) notStarted() string {
	pod, status := m.pod(), m.status()
	switch {
	case !m.Set.wants(m.ordinal):
		return ""
	case pod == nil || pod.DeletionTimestamp != nil || m.isHeld():
		return "the StatefulSet has not made the pod " + m.podName()
	case unschedulable(pod) != "":
		return "the pod " + m.podName() + " cannot be scheduled: " + unschedulable(pod)
	case m.exclusive() && status.State.Running == nil:
	case status.State.Running != nil, status.State.Terminated != nil, status.RestartCount > 0, pod.Status.Phase == core.PodRunning:
		return ""
	}
	waiting := cmp.Or(status.State.Waiting, &core.ContainerStateWaiting{Reason: "it is pending"})
	return strings.TrimSpace("the pod " + m.podName() + " has not started: " + waiting.Reason + " " + waiting.Message)
}

// orderPatience is how long a StatefulSet that goes in order is given to make its pods.
const orderPatience = 10 * time.Second

// ownPod is the pod as the controller would make it, and so takes for its own. In order, it makes none until the one before
// is ready, and a probe that needs a quorum never lets the first be.
func (m *Member) ownPod() *core.Pod {
	set := &m.Set.object
	pod := &core.Pod{TypeMeta: meta.TypeMeta{APIVersion: "v1", Kind: "Pod"}, Spec: *set.Spec.Template.Spec.DeepCopy()}
	pod.ObjectMeta = meta.ObjectMeta{
		Name: m.podName(), Namespace: set.Namespace, Labels: m.labels(), Annotations: set.Spec.Template.Annotations,
		OwnerReferences: []meta.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: set.Name, UID: set.UID, Controller: new(true)}},
	}
	pod.Labels[apps.StatefulSetRevisionLabel] = set.Status.UpdateRevision
	pod.Spec.Hostname, pod.Spec.Subdomain, pod.Spec.Volumes = pod.Name, set.Spec.ServiceName, m.volumes()
	return pod
}
