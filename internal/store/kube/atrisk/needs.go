package atrisk

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	k8s "k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// need is a reference to a built-in object, other than an owner reference. With a uid, no other of that name will do.
type need struct {
	use                   Use
	kind, namespace, name string
	uid                   k8s.UID
}

func (o *reading) need(use Use, kind, namespace, name string) {
	n := need{use: use, kind: kind, namespace: namespace, name: name}
	if name != "" && !n.stock() && !slices.Contains(o.needs, n) {
		o.needs = append(o.needs, n)
	}
}

// stock reports whether Kubernetes creates the object by itself whenever it is missing.
func (n need) stock() bool {
	switch n.kind {
	case "Namespace":
		return slices.Contains([]string{"default", "kube-system", "kube-public", "kube-node-lease"}, n.name)
	case "ConfigMap":
		return n.name == "kube-root-ca.crt" || n.name == "openshift-service-ca.crt"
	case "ServiceAccount":
		return n.name == "default"
	case "Service":
		return n.namespace == "default" && n.name == "kubernetes"
	case "PriorityClass":
		return strings.HasPrefix(n.name, "system-")
	case "ClusterRole":
		return slices.Contains([]string{"cluster-admin", "admin", "edit", "view"}, n.name) || strings.HasPrefix(n.name, "system:")
	case "Role":
		return n.name == "extension-apiserver-authentication-reader" || strings.HasPrefix(n.name, "system:")
	}
	return false
}

// with decodes an object as its type, and hands it on.
func with[T any, P interface {
	*T
	kube.Message
}](from *kube.Object, use func(P)) error {
	typed := P(new(T))
	err := from.Into(typed)
	if err == nil {
		use(typed)
	}
	return err
}

// readNeeds takes the references out of the kinds that are known to hold some. An object that is on its way out needs
// nothing, apart from a volume, whose data is still at stake.
func (o *reading) readNeeds(from *kube.Object) error {
	switch {
	case o.path.IsDefinition():
		definition, err := from.Definition()
		o.definition = &definition
		return err
	case from.Is("APIService"):
		return o.readAPIService(from)
	case from.Is("PersistentVolume"):
		return with(from, o.readVolume)
	case from.Terminating(), o.path.Group != "":
		return nil
	}
	namespace := o.path.Namespace
	switch from.Kind {
	case "PersistentVolumeClaim":
		return with(from, func(c *corev1.PersistentVolumeClaim) { o.need(AsVolume, "PersistentVolume", "", c.Spec.VolumeName) })
	case "Secret":
		return with(from, o.readSecret)
	case "ServiceAccount":
		return with(from, func(a *corev1.ServiceAccount) { o.readPullSecrets(a.ImagePullSecrets) })
	case "Endpoints":
		// The endpoints controller starts by deleting those that have no Service, unless they record a leader election.
		if _, election := from.Annotations["control-plane.alpha.kubernetes.io/leader"]; !election {
			o.need(AsService, "Service", namespace, from.Name)
		}
	case "RoleBinding":
		return with(from, func(b *rbacv1.RoleBinding) { o.need(AsRole, b.RoleRef.Kind, namespace, b.RoleRef.Name) })
	case "ClusterRoleBinding":
		return with(from, func(b *rbacv1.ClusterRoleBinding) { o.need(AsRole, b.RoleRef.Kind, "", b.RoleRef.Name) })
	case "Ingress":
		if from.APIVersion == networkingv1.SchemeGroupVersion.String() { // the betas name a backend in another way
			return with(from, o.readIngress)
		}
	case "ValidatingWebhookConfiguration":
		return with(from, func(c *admissionv1.ValidatingWebhookConfiguration) {
			for _, hook := range c.Webhooks {
				o.readWebhook(hook.ClientConfig.Service, hook.FailurePolicy)
			}
		})
	case "MutatingWebhookConfiguration":
		return with(from, func(c *admissionv1.MutatingWebhookConfiguration) {
			for _, hook := range c.Webhooks {
				o.readWebhook(hook.ClientConfig.Service, hook.FailurePolicy)
			}
		})
	}
	return o.readWorkload(from)
}

func (o *reading) readAPIService(from *kube.Object) error {
	o.aggregates = !from.AutoRegistered()
	fields, err := from.Fields()
	service := fields.Map("spec", "service")
	o.need(AsAPI, "Service", service.Text("namespace"), service.Text("name"))
	return err
}

// readVolume follows syncVolume in Kubernetes' pkg/controller/volume/persistentvolume. A claimRef without a UID only
// reserves the volume, and one that is Released or Failed had lost its claim before.
func (o *reading) readVolume(v *corev1.PersistentVolume) {
	released := v.Status.Phase == corev1.VolumeReleased || v.Status.Phase == corev1.VolumeFailed
	if claim := v.Spec.ClaimRef; claim != nil && claim.UID != "" && !released {
		o.needs = append(o.needs, need{AsClaim, "PersistentVolumeClaim", claim.Namespace, claim.Name, claim.UID})
	}
	policy := v.Spec.PersistentVolumeReclaimPolicy
	o.reclaimed = policy == corev1.PersistentVolumeReclaimDelete || policy == corev1.PersistentVolumeReclaimRecycle
	if csi := v.Spec.CSI; csi != nil && !released {
		for _, secret := range []*corev1.SecretReference{csi.ControllerPublishSecretRef, csi.NodeStageSecretRef, csi.NodePublishSecretRef} {
			if secret != nil {
				o.need(AsPodInput, "Secret", secret.Namespace, secret.Name)
			}
		}
	}
}

// readSecret ties a token to its service account, without which the tokens controller deletes it.
func (o *reading) readSecret(s *corev1.Secret) {
	if name := s.Annotations[corev1.ServiceAccountNameKey]; s.Type == corev1.SecretTypeServiceAccountToken && name != "" {
		o.needs = append(o.needs, need{AsAccount, "ServiceAccount", s.Namespace, name, k8s.UID(s.Annotations[corev1.ServiceAccountUIDKey])})
	}
}

func (o *reading) readPullSecrets(secrets []corev1.LocalObjectReference) {
	for _, secret := range secrets {
		o.need(AsPullSecret, "Secret", o.path.Namespace, secret.Name)
	}
}

func (o *reading) readWebhook(service *admissionv1.ServiceReference, policy *admissionv1.FailurePolicyType) {
	if service != nil && (policy == nil || *policy == admissionv1.Fail) {
		o.need(AsWebhook, "Service", service.Namespace, service.Name)
	}
}

func (o *reading) readIngress(in *networkingv1.Ingress) {
	backend := func(b *networkingv1.IngressBackend) {
		if b != nil && b.Service != nil {
			o.need(AsRoute, "Service", in.Namespace, b.Service.Name)
		}
	}
	backend(in.Spec.DefaultBackend)
	for _, rule := range in.Spec.Rules {
		if rule.HTTP == nil {
			continue
		}
		for _, path := range rule.HTTP.Paths {
			backend(&path.Backend)
		}
	}
	for _, tls := range in.Spec.TLS {
		o.need(AsRoute, "Secret", in.Namespace, tls.SecretName)
	}
}
