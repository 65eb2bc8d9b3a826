package statefulset

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// mount is one of the etcd container's mounts, with its volume.
type mount struct {
	core.VolumeMount
	source core.VolumeSource
}

// lasts reports whether the volume outlives its pod.
func (m mount) lasts() bool {
	return m.source.PersistentVolumeClaim != nil || m.source.HostPath != nil || m.source.NFS != nil
}

func (s *Set) hasClaimTemplate(name string) bool {
	return slices.ContainsFunc(s.object.Spec.VolumeClaimTemplates, func(t core.PersistentVolumeClaim) bool { return t.Name == name })
}

// volumes are those of the member's pod: the template's, and its own claims.
func (m *Member) volumes() (volumes []core.Volume) {
	for _, template := range m.Set.object.Spec.VolumeClaimTemplates {
		claim := &core.PersistentVolumeClaimVolumeSource{ClaimName: template.Name + "-" + m.podName()}
		volumes = append(volumes, core.Volume{Name: template.Name, VolumeSource: core.VolumeSource{PersistentVolumeClaim: claim}})
	}
	for _, v := range m.Set.object.Spec.Template.Spec.Volumes {
		if !m.Set.hasClaimTemplate(v.Name) {
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// findMounts fills in each subPathExpr, since a helper pod has another name.
func (m *Member) findMounts(env map[string]string) (mounts []mount) {
	volumes := m.volumes()
	for _, vm := range m.container.VolumeMounts {
		if at := slices.IndexFunc(volumes, func(v core.Volume) bool { return v.Name == vm.Name }); at >= 0 {
			own := core.VolumeMount{Name: vm.Name, MountPath: path.Join("/", vm.MountPath), SubPath: cmp.Or(vm.SubPath, expand(vm.SubPathExpr, env))}
			own.ReadOnly = vm.ReadOnly
			mounts = append(mounts, mount{own, volumes[at].VolumeSource})
		}
	}
	return mounts
}

// mountOf returns the innermost mount that holds a path, or the zero mount.
func (m *Member) mountOf(dir string) (found mount) {
	for _, candidate := range m.mounts {
		if strings.HasPrefix(path.Join("/", dir)+"/", candidate.MountPath+"/") && len(candidate.MountPath) > len(found.MountPath) {
			found = candidate
		}
	}
	return found
}

// statesDataDir reports whether the template says where the data dir is. A script or a config file may hide that.
func (m *Member) statesDataDir() bool {
	dir, launch := m.flags["data-dir"], m.View.Launch
	if dir == "" || m.flags["config-file"] != "" || strings.ContainsAny(dir, "$`") {
		return false
	}
	return m.mountOf(dir).Name != "" || launch.Env["ETCD_DATA_DIR"] != "" || strings.Contains(strings.Join(launch.Command, " "), "data-dir")
}

// dataMounts hold the data dir and the WAL, or may. A folder that is on no volume has the zero mount.
func (m *Member) dataMounts() []mount {
	if m.statesDataDir() {
		return []mount{m.mountOf(m.flags["data-dir"]), m.mountOf(cmp.Or(m.flags["wal-dir"], m.flags["data-dir"]))}
	}
	for _, may := range []func(mount) bool{func(v mount) bool { return m.Set.hasClaimTemplate(v.Name) }, mount.lasts} {
		if slices.ContainsFunc(m.mounts, may) {
			return slices.DeleteFunc(slices.Clone(m.mounts), func(v mount) bool { return !may(v) })
		}
	}
	return []mount{{}}
}

// claim is nil if the mount is of none, or of one that does not exist.
func (m *Member) claim(v mount) *core.PersistentVolumeClaim {
	if v.source.PersistentVolumeClaim == nil {
		return nil
	}
	return m.Set.claims[v.source.PersistentVolumeClaim.ClaimName]
}

// fleeting says why the member's data would go with its pod, or returns "".
func (m *Member) fleeting() string {
	for _, v := range m.dataMounts() {
		claim := cmp.Or(m.claim(v), &core.PersistentVolumeClaim{})
		switch {
		case !v.lasts():
			return "its data is on no volume that outlasts the pod"
		case v.source.HostPath != nil:
			return "its data is in a folder of its node, and the pod may start again on another"
		case claim.DeletionTimestamp != nil:
			return fmt.Sprintf("its claim %s has been deleted, and is kept only while the pod uses it", claim.Name)
		case slices.ContainsFunc(claim.OwnerReferences, func(owner meta.OwnerReference) bool { return owner.Kind == "Pod" }):
			return fmt.Sprintf("its claim %s belongs to the pod, and would be deleted with it", claim.Name)
		}
	}
	return ""
}

func forOnePod(claim *core.PersistentVolumeClaim) bool {
	return claim != nil && slices.Contains(claim.Spec.AccessModes, core.ReadWriteOncePod)
}

// exclusive reports whether the member's pod holds a claim that no other pod can mount.
func (m *Member) exclusive() bool {
	return m.node() != "" && slices.ContainsFunc(m.dataMounts(), func(v mount) bool { return forOnePod(m.claim(v)) })
}

// onlyFromWithin reports whether no helper pod can mount the member's data.
func (m *Member) onlyFromWithin() bool {
	return m.exclusive() || slices.ContainsFunc(m.dataMounts(), func(v mount) bool {
		return !v.lasts() || m.claim(v) != nil && m.claim(v).DeletionTimestamp != nil
	})
}

// carried are the mounts that a helper pod has too: the data, certificates, config files and backups. A claim that it
// can do without is left out where it might keep the pod from starting.
func (m *Member) carried() []mount {
	return slices.DeleteFunc(slices.Clone(m.mounts), func(v mount) bool {
		switch claim := m.claim(v); {
		case slices.ContainsFunc(m.dataMounts(), func(data mount) bool { return data.Name == v.Name }):
			return false
		case v.source.PersistentVolumeClaim != nil:
			return claim == nil || claim.DeletionTimestamp != nil || claim.Status.Phase == core.ClaimPending || forOnePod(claim)
		}
		return !v.lasts() && v.source.Secret == nil && v.source.ConfigMap == nil && v.source.Projected == nil
	})
}

// Keeps reports whether what is written to a folder stays with this member, and outlasts the helper pod.
func (m *Member) Keeps(dir string) bool {
	v := m.mountOf(dir)
	return m.Set.hasClaimTemplate(v.Name) || v.lasts() && slices.ContainsFunc(m.dataMounts(), func(data mount) bool { return data.Name == v.Name })
}
