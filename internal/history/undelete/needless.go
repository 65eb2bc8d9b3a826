package undelete

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

const remade = "Kubernetes creates it again by itself"

var remadeResources = []string{
	"leases", "ipaddresses", "volumeattachments", "csinodes", "csistoragecapacities",
}

// transient says why no object of a resource is worth bringing back, or is empty.
func transient(p kube.Path) string {
	switch {
	case p.Is("events"):
		return "events are a record of the past"
	case p.IsInternal(), slices.ContainsFunc(remadeResources, p.Is),
		p.Is("configmaps") && (p.Name == "kube-root-ca.crt" || p.Name == "openshift-service-ca.crt"):
		return remade
	}
	return ""
}

// generated are the kinds that hold nothing but what their controller put there. A controller's other dependents, such
// as Secrets and volume claims, may hold the only copy of something.
var generated = []string{"Pod", "ReplicaSet", "ControllerRevision", "EndpointSlice", "Job"}

// needless says why a key is better left deleted, or is empty.
func (j *job) needless(c *candidate) string {
	if why := transient(c.path); why != "" {
		return why
	}
	if j.live && (kube.IsBookkeeping(c.Key) || c.fields != nil && isStock(c.object)) {
		return remade
	}
	if c.version.Lease != 0 && !j.t.HasLease(c.version.Lease) {
		return j.leaseFate()
	}
	if c.fields == nil {
		return ""
	}
	o, f := c.object, c.fields
	finished := func(condition kube.Fields) bool {
		return condition.Text("status") == "True" && (condition.Text("type") == "Complete" || condition.Text("type") == "Failed")
	}
	switch phase := f.Text("status", "phase"); {
	case o.Is("Job") && slices.ContainsFunc(f.Map("status").Items("conditions"), finished),
		o.Is("Pod") && (phase == "Succeeded" || phase == "Failed"):
		return "it had finished, and would run again"
	case j.needlessKind(c) != "":
		return j.needlessKind(c)
	case isStockAccount(o, f), o.AutoRegistered(), o.Is("Endpoints") && j.hasSelector(o):
		return remade
	}
	return ""
}

// needlessKind gives the reason that holds for most objects of a kind, and so gives way when that kind is asked for.
func (j *job) needlessKind(c *candidate) string {
	if why := transient(kube.Path{Group: c.path.Group, Resource: c.path.Resource}); why != "" || c.fields == nil {
		return why
	}
	o := c.object
	if ref := metav1.GetControllerOfNoCopy(o); ref != nil && slices.ContainsFunc(generated, o.Is) {
		if owner := j.liveOwner(*ref); owner == nil || owner.Identity().Mismatch(*ref, o.Namespace) == "" {
			return "its controller, a " + ref.Kind + ", creates what it needs"
		}
	}
	if j.live && (o.Is("Node") || o.Is("CertificateSigningRequest")) {
		return "the machine or the client that it stands for has to create it"
	}
	return ""
}

// stockObjects describe one API server, which makes its own.
var stockObjects = []string{
	"Service default/kubernetes", "Endpoints default/kubernetes", "EndpointSlice default/kubernetes", "ServiceCIDR kubernetes",
	"ConfigMap kube-system/extension-apiserver-authentication", "ConfigMap kube-system/kube-apiserver-legacy-service-account-token-tracking",
	"PriorityClass system-cluster-critical", "PriorityClass system-node-critical",
}

// isStock reports whether every API server creates the object, and nobody is known to have added to it.
func isStock(o *kube.Object) bool {
	if o.Labels["kubernetes.io/bootstrapping"] == "rbac-defaults" {
		authors := slices.DeleteFunc(slices.Clone(o.ManagedFields), func(m metav1.ManagedFieldsEntry) bool {
			return m.Manager == "clusterrole-aggregation-controller"
		})
		return len(authors) == 1 && o.Annotations["rbac.authorization.kubernetes.io/autoupdate"] == "true"
	}
	return o.Is(o.Kind) && (slices.Contains(stockObjects, o.String()) || o.Annotations["apf.kubernetes.io/autoupdate-spec"] == "true")
}

// isStockAccount reports whether an object is a namespace's default service account, as Kubernetes made it.
func isStockAccount(o *kube.Object, f kube.Fields) bool {
	edited := len(o.Labels)+len(o.Annotations) > 0 || f["imagePullSecrets"] != nil || f["automountServiceAccountToken"] != nil
	return o.Is("ServiceAccount") && o.Name == "default" && !edited
}

// leaseFate says what is known of a lease that the timeline does not have.
func (j *job) leaseFate() string {
	if j.t.Exact() {
		return "its lease has ended"
	}
	return "the sources do not show whether its lease still exists"
}

// hasSelector reports whether the Service of some Endpoints fills them in by itself.
func (j *job) hasSelector(endpoints *kube.Object) bool {
	for _, version := range slices.Backward(j.t.Changes(j.t.KeyOf("services", endpoints.Namespace, endpoints.Name))) {
		if o := j.t.Object(version); o != nil {
			f, _ := o.Fields() // one that does not decode has no selector
			return len(f.Map("spec", "selector")) > 0
		}
	}
	return false
}

// liveOwner returns the object that has a reference's UID, if it is there to stay.
func (j *job) liveOwner(ref kube.Reference) *kube.Object {
	for _, key := range j.t.Named("*", ref.Name) {
		if o := j.t.Object(j.t.Live(key)); o != nil && o.UID == ref.UID && !o.Terminating() {
			return o
		}
	}
	return nil
}
