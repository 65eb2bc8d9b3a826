package statefulset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/bitnami"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// Member is one ordinal of a Set.
type Member struct {
	Set  *Set
	View *View
	// Host is nil until Attach has succeeded, and Err says why that has failed.
	Host *remote.Host
	Err  error

	ordinal int
	// container is the template's, and flags and mounts are its own. flags is nil if they cannot be told.
	container core.Container
	flags     distro.Flags
	mounts    []mount

	isPlace, spared, locked bool
	// helpers are its helper pods that may exist, and started counts all that it has had.
	helpers []string
	started int
	// released is set while Host leads nowhere, since the pod needs its volume.
	released bool
}

// Member returns the member of an ordinal, which need have neither a pod nor a claim.
func (s *Set) Member(ctx context.Context, ordinal int) (*Member, error) {
	if m := s.members[ordinal]; m != nil {
		return m, nil
	}
	m := &Member{Set: s, ordinal: ordinal, container: s.etcdContainer()}
	env, unresolved, err := m.environment(ctx)
	if err != nil {
		return nil, s.unreadable(err)
	}
	c := m.container
	m.View = &View{Launch: distro.Container{
		Origin: "the StatefulSet " + s.address.Namespace + "/" + s.address.Set, Image: c.Image, Env: env, WorkDir: c.WorkingDir, User: m.user(),
		Command: xslices.Map(slices.Concat(c.Command, c.Args), func(word string) string { return expand(word, env) }),
	}}
	m.flags, _ = m.View.Launch.Settings() // the data dir is then looked for on the volume
	m.mounts, s.members[ordinal] = m.findMounts(env), m
	script := bitnami.Container{
		Image: c.Image, Command: m.View.Launch.Command, Env: env, Unresolved: unresolved, Namespace: s.address.Namespace, StatefulSet: s.address.Set,
		Partial: slices.ContainsFunc(c.EnvFrom, func(from core.EnvFromSource) bool { return from.SecretRef != nil }),
	}
	if slices.ContainsFunc(m.carried(), func(v mount) bool { return v.MountPath == bitnami.SnapshotsDir }) {
		script.Snapshots = bitnami.SnapshotsDir
	}
	m.View.Bitnami = bitnami.SettingsOf(script)
	m.describe()
	return m, nil
}

func (m *Member) address() remote.Address { return m.Set.address.Member(m.ordinal) }

func (m *Member) String() string { return m.address().On("") }

func (m *Member) podName() string { return m.address().Pod() }

func (m *Member) stops() bool { return m.isPlace && !m.spared }

// pod is nil if there is none.
func (m *Member) pod() *core.Pod { return m.Set.pods[m.podName()] }

// node is "" unless the pod is on one.
func (m *Member) node() string { return cmp.Or(m.pod(), &core.Pod{}).Spec.NodeName }

// spec is the pod's, which has what admission has added, or else the template's.
func (m *Member) spec() *core.PodSpec {
	if pod := m.pod(); pod != nil && len(pod.Spec.Containers) > 0 {
		return &pod.Spec
	}
	return &m.Set.object.Spec.Template.Spec
}

// running is etcd's container in spec.
func (m *Member) running() core.Container {
	containers := m.spec().Containers
	if at := slices.IndexFunc(containers, func(c core.Container) bool { return c.Name == m.container.Name }); at >= 0 {
		return containers[at]
	}
	return m.container
}

// statusOf is zero if the pod is nil, or has none for that container.
func statusOf(pod *core.Pod, container string) core.ContainerStatus {
	for _, status := range cmp.Or(pod, &core.Pod{}).Status.ContainerStatuses {
		if status.Name == container {
			return status
		}
	}
	return core.ContainerStatus{}
}

func (m *Member) status() core.ContainerStatus { return statusOf(m.pod(), m.container.Name) }

func (m *Member) isHeld() bool { return m.running().Image == distro.HeldImage }

func (m *Member) state() distro.PodState {
	switch wanted := m.Set.wants(m.ordinal); {
	case !wanted && m.pod() == nil:
		return distro.PodAbsent
	case !wanted, m.isHeld() && m.status().State.Running != nil:
		return distro.PodLeaving
	case m.isHeld() && m.pod().DeletionTimestamp == nil:
		return distro.PodHeld
	}
	return distro.PodWanted
}

func (m *Member) waiting() string {
	switch waiting := m.status().State.Waiting; {
	case m.pod() == nil:
		return "yet to be made"
	case unschedulable(m.pod()) != "":
		return "unschedulable"
	case waiting != nil && waiting.Reason != "":
		return "in " + waiting.Reason
	}
	return ""
}

// user is who etcd runs as, or nil if only its image says.
func (m *Member) user() *distro.User {
	pod, own := cmp.Or(m.spec().SecurityContext, &core.PodSecurityContext{}), cmp.Or(m.running().SecurityContext, &core.SecurityContext{})
	uid, gid := cmp.Or(own.RunAsUser, pod.RunAsUser), cmp.Or(own.RunAsGroup, pod.RunAsGroup)
	if seen := m.status().User; seen != nil && seen.Linux != nil {
		uid, gid = cmp.Or(uid, &seen.Linux.UID), cmp.Or(gid, &seen.Linux.GID)
	}
	if uid == nil {
		return nil
	}
	u := &distro.User{Owner: fileio.Owner{UID: int(*uid), GID: int(*cmp.Or(gid, new(int64)))}}
	u.Groups = xslices.Map(pod.SupplementalGroups, func(group int64) int { return int(group) })
	if pod.FSGroup != nil {
		u.Groups = append(u.Groups, int(*pod.FSGroup))
	}
	// An init container that runs as root is there to give the volume to etcd's user.
	u.Adopts = slices.ContainsFunc(m.spec().InitContainers, func(c core.Container) bool {
		return mentions(fmt.Sprint(c.Command, c.Args), "chown")
	})
	return u
}

// describe brings the View up to date.
func (m *Member) describe() {
	s, pod, probe := m.Set, cmp.Or(m.pod(), &core.Pod{}), m.running().ReadinessProbe
	policy := cmp.Or(s.object.Spec.PersistentVolumeClaimRetentionPolicy, &apps.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	m.View.Pod = distro.Pod{
		Namespace: s.address.Namespace, Set: s.address.Set, Container: m.container.Name, Ordinal: m.ordinal,
		Ordinals: s.ordinals, First: s.first(), Replicas: s.replicas(), State: m.state(), Waiting: m.waiting(),
		Resume: s.resume(), Recorded: s.object.Annotations[distro.ReplicasAnnotation] != "",
		DeletesClaims: policy.WhenScaled == apps.DeletePersistentVolumeClaimRetentionPolicyType,
		StopHook:      m.hasStopHook(), Fleeting: m.fleeting() != "", Together: m.stops() && s.together(),
		IP: pod.Status.PodIP, SameNetwork: m.spec().HostNetwork || m.onlyFromWithin(),
		Probed: probe != nil && probe.TCPSocket == nil && m.status().Ready, PeerURL: m.servicePeerURL(),
	}
}

// Log is the end of what etcd has printed. It has the last run's too, whose death a crash loop is waiting to repeat.
func (m *Member) Log(ctx context.Context, lines int) string {
	if m.pod() == nil {
		return ""
	}
	args := []string{"logs", m.podName(), "-c", m.container.Name, "--tail=" + strconv.Itoa(lines)}
	var before []byte
	if status := m.status(); status.RestartCount > 0 && status.State.Running != nil {
		before, _ = m.Set.kubectl.Run(ctx, nil, append(args, "--previous")...) // a log that cannot be had says nothing
	}
	now, _ := m.Set.kubectl.Run(ctx, nil, args...) // as above
	return string(before) + string(now)
}
