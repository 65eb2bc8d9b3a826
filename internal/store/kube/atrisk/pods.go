package atrisk

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// readWorkload takes the references out of a pod, or of the pods that an object will make. The betas of these kinds
// hold their template in the same place as v1 does.
func (o *reading) readWorkload(from *kube.Object) error {
	switch from.Kind {
	case "Pod":
		return with(from, o.readPod)
	case "Deployment":
		return with(from, func(d *appsv1.Deployment) { o.readPodSpec(&d.Spec.Template.Spec) })
	case "StatefulSet":
		return with(from, o.readStatefulSet)
	case "DaemonSet":
		return with(from, func(d *appsv1.DaemonSet) { o.readPodSpec(&d.Spec.Template.Spec) })
	case "CronJob":
		return with(from, func(c *batchv1.CronJob) { o.readPodSpec(&c.Spec.JobTemplate.Spec.Template.Spec) })
	case "Job":
		return with(from, o.readJob)
	case "ReplicaSet":
		return with(from, func(r *appsv1.ReplicaSet) { o.readReplicas(r.Spec.Replicas, &r.Spec.Template) })
	case "ReplicationController":
		return with(from, func(r *corev1.ReplicationController) { o.readReplicas(r.Spec.Replicas, r.Spec.Template) })
	}
	return nil
}

func (o *reading) readPod(p *corev1.Pod) {
	o.need(AsNode, "Node", "", p.Spec.NodeName)
	if p.Status.Phase != corev1.PodSucceeded && p.Status.Phase != corev1.PodFailed {
		o.readPodSpec(&p.Spec)
	}
}

// readStatefulSet leaves out the volumes that a claim template of the same name takes the place of.
func (o *reading) readStatefulSet(s *appsv1.StatefulSet) {
	spec := &s.Spec.Template.Spec
	for _, claim := range s.Spec.VolumeClaimTemplates {
		spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
	}
	o.readPodSpec(spec)
}

func (o *reading) readJob(j *batchv1.Job) {
	finished := func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	}
	if !slices.ContainsFunc(j.Status.Conditions, finished) {
		o.readPodSpec(&j.Spec.Template.Spec)
	}
}

// readReplicas leaves out the old revisions of a Deployment, which often name what has rightly been deleted since.
func (o *reading) readReplicas(replicas *int32, template *corev1.PodTemplateSpec) {
	if template != nil && (replicas == nil || *replicas > 0) {
		o.readPodSpec(&template.Spec)
	}
}

func (o *reading) input(kind, name string, optional *bool) {
	if optional == nil || !*optional {
		o.need(AsPodInput, kind, o.path.Namespace, name)
	}
}

func (o *reading) readPodSpec(spec *corev1.PodSpec) {
	o.input("ServiceAccount", spec.ServiceAccountName, nil)
	o.input("PriorityClass", spec.PriorityClassName, nil)
	if spec.RuntimeClassName != nil {
		o.input("RuntimeClass", *spec.RuntimeClassName, nil)
	}
	o.readPullSecrets(spec.ImagePullSecrets)
	for i := range spec.Volumes {
		o.readMount(&spec.Volumes[i].VolumeSource)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			o.readEnvironment(&containers[i])
		}
	}
}

func (o *reading) readMount(v *corev1.VolumeSource) {
	switch {
	case v.Secret != nil:
		o.input("Secret", v.Secret.SecretName, v.Secret.Optional)
	case v.ConfigMap != nil:
		o.input("ConfigMap", v.ConfigMap.Name, v.ConfigMap.Optional)
	case v.PersistentVolumeClaim != nil:
		o.input("PersistentVolumeClaim", v.PersistentVolumeClaim.ClaimName, nil)
	case v.CSI != nil && v.CSI.NodePublishSecretRef != nil:
		o.input("Secret", v.CSI.NodePublishSecretRef.Name, nil)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if s := source.Secret; s != nil {
				o.input("Secret", s.Name, s.Optional)
			}
			if c := source.ConfigMap; c != nil {
				o.input("ConfigMap", c.Name, c.Optional)
			}
		}
	}
}

func (o *reading) readEnvironment(c *corev1.Container) {
	for _, source := range c.EnvFrom {
		if s := source.SecretRef; s != nil {
			o.input("Secret", s.Name, s.Optional)
		}
		if c := source.ConfigMapRef; c != nil {
			o.input("ConfigMap", c.Name, c.Optional)
		}
	}
	for _, variable := range c.Env {
		if variable.ValueFrom == nil {
			continue
		}
		if s := variable.ValueFrom.SecretKeyRef; s != nil {
			o.input("Secret", s.Name, s.Optional)
		}
		if c := variable.ValueFrom.ConfigMapKeyRef; c != nil {
			o.input("ConfigMap", c.Name, c.Optional)
		}
	}
}
