package statefulset

import (
	"cmp"
	"path"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

const (
	helperContainer = "etcd-rescue"
	// Every helper pod has this label, with the value helperContainer.
	managedBy = "app.kubernetes.io/managed-by"
	// A helper pod's notes name the pod whose volume it mounts, and the process that has made it.
	forAnnotation     = "etcd-rescue/for"
	creatorAnnotation = "etcd-rescue/creator"
	// deadline ends a helper pod that nothing else has.
	deadline = 12 * time.Hour
)

// helperPod is the manifest of a pod that sees the member's files as etcd does. It has none of the template's labels or
// variables, and no token for the API server.
func (m *Member) helperPod(how manner) *core.Pod {
	name, like, etcd := m.helperName(), m.spec().DeepCopy(), m.running()
	pod := &core.Pod{
		TypeMeta: meta.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: meta.ObjectMeta{
			Name: name, Namespace: m.Set.address.Namespace, Labels: map[string]string{managedBy: helperContainer, "app.kubernetes.io/name": "etcd-rescue-helper"},
			Annotations: map[string]string{
				forAnnotation: m.podName(), creatorAnnotation: creator(), "sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled",
				"cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
			},
		},
		Spec: core.PodSpec{
			RestartPolicy: core.RestartPolicyNever, ActiveDeadlineSeconds: new(int64(deadline.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
			Tolerations:        like.Tolerations,
			ServiceAccountName: like.ServiceAccountName, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			ImagePullSecrets: like.ImagePullSecrets, RuntimeClassName: like.RuntimeClassName, HostUsers: like.HostUsers,
			HostNetwork: like.HostNetwork, DNSPolicy: like.DNSPolicy, DNSConfig: like.DNSConfig, HostAliases: like.HostAliases,
			Containers: []core.Container{{
				Name: helperContainer, Image: m.image(), ImagePullPolicy: core.PullIfNotPresent, Command: how.idle(m.mark(name)),
				Env: []core.EnvVar{{Name: "TMPDIR", Value: m.scratch()}},
			}},
		},
	}
	helper := &pod.Spec.Containers[0]
	if etcd.ImagePullPolicy == core.PullNever {
		helper.ImagePullPolicy = core.PullNever
	}
	pod.Spec.SecurityContext, helper.SecurityContext = m.security()
	pod.Spec.Volumes, helper.VolumeMounts = m.helperVolumes()
	return pod
}

// security is the member's own, and so passes wherever its pod does.
func (m *Member) security() (*core.PodSecurityContext, *core.SecurityContext) {
	pod := cmp.Or(m.spec().SecurityContext.DeepCopy(), &core.PodSecurityContext{})
	own := cmp.Or(m.running().SecurityContext.DeepCopy(), &core.SecurityContext{})
	// For an fsGroup the kubelet changes the group and mode of every file on the volume. The policy is for a cluster that adds one.
	if pod.FSGroup != nil {
		pod.SupplementalGroups = append(pod.SupplementalGroups, *pod.FSGroup)
	}
	pod.FSGroup, pod.FSGroupChangePolicy, pod.Sysctls = nil, new(core.FSGroupChangeOnRootMismatch), nil
	nonRoot := *cmp.Or(own.RunAsNonRoot, pod.RunAsNonRoot, new(false))
	switch user := m.View.Launch.User; {
	case m.Set.AsRoot:
		own.RunAsUser, own.RunAsNonRoot, own.Capabilities = new(int64), new(false), nil
	case m.Set.Image == "":
	case user != nil:
		own.RunAsUser, own.RunAsGroup = new(int64(user.UID)), new(int64(user.GID))
	case !nonRoot: // only etcd's own image knows its user, and root can read for any
		own.RunAsUser, own.Capabilities = new(int64), nil
	}
	return pod, own
}

// scratch is where a helper pod has a folder of its own, since its root may be read-only.
func (m *Member) scratch() string {
	if slices.ContainsFunc(m.carried(), func(v mount) bool { return v.MountPath == "/tmp" }) {
		return "/var/tmp"
	}
	return "/tmp"
}

func (m *Member) mark(helper string) string { return path.Join(m.scratch(), helper) }

func (m *Member) helperVolumes() (volumes []core.Volume, mounts []core.VolumeMount) {
	const scratch = "etcd-rescue-scratch"
	for _, v := range m.carried() {
		v.ReadOnly = v.ReadOnly || !m.writes()
		mounts = append(mounts, v.VolumeMount)
		if !slices.ContainsFunc(volumes, func(other core.Volume) bool { return other.Name == v.Name }) {
			volumes = append(volumes, core.Volume{Name: v.Name, VolumeSource: forHelper(v.source)})
		}
	}
	volumes = append(volumes, core.Volume{Name: scratch, VolumeSource: core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{}}})
	return volumes, append(mounts, core.VolumeMount{Name: scratch, MountPath: m.scratch()})
}

// forHelper makes the files of a Secret or a ConfigMap readable without an fsGroup, and lets the pod start if it is gone.
func forHelper(own core.VolumeSource) core.VolumeSource {
	source, readable := own.DeepCopy(), new(int32(0o444))
	relax := func(optional **bool, items []core.KeyToPath) {
		*optional = new(true)
		for i := range items {
			items[i].Mode = nil
		}
	}
	switch {
	case source.Secret != nil:
		source.Secret.DefaultMode = readable
		relax(&source.Secret.Optional, source.Secret.Items)
	case source.ConfigMap != nil:
		source.ConfigMap.DefaultMode = readable
		relax(&source.ConfigMap.Optional, source.ConfigMap.Items)
	case source.Projected != nil:
		source.Projected.DefaultMode = readable
		source.Projected.Sources = slices.DeleteFunc(source.Projected.Sources, func(p core.VolumeProjection) bool { return p.Secret == nil && p.ConfigMap == nil })
		for _, p := range source.Projected.Sources {
			if p.Secret != nil {
				relax(&p.Secret.Optional, p.Secret.Items)
			} else {
				relax(&p.ConfigMap.Optional, p.ConfigMap.Items)
			}
		}
	}
	return *source
}

// checkUnselected fails if the StatefulSet's own selector, which its services usually share, would take in a helper pod.
func (s *Set) checkUnselected(helper *core.Pod) error {
	selector, err := meta.LabelSelectorAsSelector(s.object.Spec.Selector)
	if err == nil && !selector.Empty() && selector.Matches(labels.Set(helper.Labels)) {
		return errs.New("the selector of %s, %s, would take a helper pod for one of its own", s, selector)
	}
	return nil
}
