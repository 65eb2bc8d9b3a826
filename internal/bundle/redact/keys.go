package redact

import (
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// builtIn lists the storage folders of Kubernetes and OpenShift. Other programs use /registry/ too, with names of their own.
var builtIn = strings.Fields(`
	apiextensions.k8s.io/customresourcedefinitions apiregistration.k8s.io/apiservices apiserverleases certificatesigningrequests
	clusterrolebindings clusterroles clustertrustbundles configmaps controllerrevisions controllers cronjobs csidrivers csinodes
	csistoragecapacities daemonsets deployments deviceclasses devicetaintrules endpointslices events flowschemas
	horizontalpodautoscalers ingress ingressclasses ipaddresses jobs leasecandidates leases limitranges masterleases minions
	mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations namespaces networkpolicies
	peerserverleases persistentvolumeclaims persistentvolumes podcertificaterequests poddisruptionbudgets pods podsecuritypolicy
	podtemplates priorityclasses prioritylevelconfigurations ranges replicasets resourceclaims resourceclaimtemplates resourcequotas
	resourceslices rolebindings roles runtimeclasses secrets serviceaccounts servicecidrs services/endpoints services/specs
	statefulsets storageclasses storageversionmigrations storageversions validatingadmissionpolicies
	validatingadmissionpolicybindings validatingwebhookconfigurations volumeattachments volumeattributesclasses
	brokertemplateinstances buildconfigs builds deploymentconfigs groups images imagestreams oauth/accesstokens
	oauth/authorizetokens oauth/clientauthorizations oauth/clients rangeallocations routes templateinstances templates
	useridentities users`)

// typeOf returns the start of a key that names its resource, with the last slash, or "" if it names no known one.
func (r *Redactor) typeOf(key string) string {
	parts := strings.SplitN(key, "/", 5) // "", root, resource or group, ...
	switch {
	case !kube.IsKey(key) || len(parts) < 4:
	case len(parts) == 5 && (slices.Contains(builtIn, parts[2]+"/"+parts[3]) || r.customTypes[parts[3]+"."+parts[2]]):
		return strings.Join(parts[:4], "/") + "/"
	case slices.Contains(builtIn, parts[2]):
		return strings.Join(parts[:3], "/") + "/"
	}
	return ""
}

// keyName keeps a key's resource. Any other key gets the hash of its folder, by which keys can still be grouped.
func (r *Redactor) keyName(key string) string {
	if strings.HasPrefix(key, k3s.Prefix) { // the rest is a plain hash of the server's token
		return k3s.Prefix + r.hash(key)
	}
	if r.scope.KeyNames {
		return prose.Safe(key)
	}
	if resource := r.typeOf(key); resource != "" {
		return resource + r.hash(key)
	}
	return r.folder(string(facts.Prefix([]byte(key), 0))) + r.hash(key)
}

// Learn hashes a key as a bundle would, so that Originals has it.
func (r *Redactor) Learn(key string) { r.keyName(key) }

func (r *Redactor) folder(prefix string) string {
	if r.scope.KeyNames || r.typeOf(prefix) == prefix || slices.Contains([]string{"/", "/registry/", k3s.Prefix, "(all others)"}, prefix) {
		return prose.Safe(prefix)
	}
	return r.hash(prefix) + "/"
}

// objectName is for the name, namespace or UID of a Kubernetes object.
func (r *Redactor) objectName(name string) string {
	if r.scope.KeyNames {
		return prose.Safe(name)
	}
	return r.hash(name)
}

// kind keeps a Kind that a known resource is the plural of. An owner reference may hold any text in its place.
func (r *Redactor) kind(kind string) string {
	lower := strings.ToLower(kind)
	plurals := []string{lower + "s", lower + "es", strings.TrimSuffix(lower, "y") + "ies"}
	notInTheirKeys := []string{"Node", "Service", "Endpoints", "Ingress", "ReplicationController", "CustomResourceDefinition", "APIService"}
	known := slices.Contains(notInTheirKeys, kind) ||
		slices.ContainsFunc(plurals, func(plural string) bool { return slices.Contains(builtIn, plural) })
	for name := range r.customTypes {
		plural, _, _ := strings.Cut(name, ".")
		known = known || slices.Contains(plurals, plural)
	}
	if known {
		return kind
	}
	return r.objectName(kind)
}

var (
	apiVersionShape = regexp.MustCompile(`^v\d{1,2}((alpha|beta)\d{1,2})?$`)
	builtInGroups   = strings.Fields(`admissionregistration.k8s.io apiextensions.k8s.io apiregistration.k8s.io apps autoscaling batch
		certificates.k8s.io coordination.k8s.io discovery.k8s.io events.k8s.io extensions flowcontrol.apiserver.k8s.io networking.k8s.io
		node.k8s.io policy rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io`)
)

func (r *Redactor) apiVersion(s string) string {
	group := kube.GroupOf(s)
	known := group == "" || slices.Contains(builtInGroups, group)
	for name := range r.customTypes {
		_, own, _ := strings.Cut(name, ".")
		known = known || own == group
	}
	if known && apiVersionShape.MatchString(kube.VersionOf(s)) {
		return s
	}
	return r.objectName(s)
}

func (r *Redactor) customType(name string) string {
	if r.customTypes[name] {
		return name
	}
	return r.objectName(name)
}
