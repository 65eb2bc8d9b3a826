// Package kube reads what the Kubernetes API server stores in etcd: its keys, its three encodings and its encryption.
package kube

import (
	"slices"
	"strings"
	"unsafe"
)

// roots are the storage prefixes of Kubernetes and OpenShift.
var roots = []string{"/registry/", "/kubernetes.io/", "/openshift.io/"}

// IsKey reports whether a key lies where an API server keeps objects.
func IsKey[S string | []byte](key S) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return len(key) > len(root) && string(key[:len(root)]) == root })
}

// Path is a key taken apart: ROOT/[GROUP/]RESOURCE/[NAMESPACE/]NAME. Only custom resources have their group in the key.
type Path struct{ Group, Resource, Namespace, Name string }

// folders maps the storage folders that are not named after their resource.
var folders = map[string]string{
	"minions": "nodes", "controllers": "replicationcontrollers", "ingress": "ingresses", "podsecuritypolicy": "podsecuritypolicies",
	"services/specs": "services", "services/endpoints": "endpoints", "oauth/accesstokens": "oauthaccesstokens",
	"oauth/authorizetokens": "oauthauthorizetokens", "oauth/clients": "oauthclients",
	"oauth/clientauthorizations": "oauthclientauthorizations",
}

// ParseKey takes a key apart. It fails for one that is not an object's.
func ParseKey(key string) (p Path, ok bool) {
	if !IsKey(key) {
		return p, false
	}
	rest := key[1:]
	rest = rest[strings.IndexByte(rest, '/')+1:]
	parts := strings.Count(rest, "/") + 1
	first, below, _ := strings.Cut(rest, "/")
	second, further, _ := strings.Cut(below, "/")
	switch {
	case parts > 2 && strings.Contains(first, "."):
		p.Group, first, below, parts = first, second, further, parts-1
	case parts > 2 && folders[rest[:len(first)+1+len(second)]] != "":
		first, below, parts = rest[:len(first)+1+len(second)], further, parts-1
	}
	p.Resource = first
	if resource := folders[first]; p.Group == "" && resource != "" {
		p.Resource = resource
	}
	switch parts {
	case 2:
		p.Name = below
	case 3:
		p.Namespace, p.Name, _ = strings.Cut(below, "/")
	}
	return p, p.Name != ""
}

// classify is ParseKey and IsDefinition, without a copy of the key.
func classify(key []byte) (isObject, isDefinition bool) {
	p, ok := ParseKey(unsafe.String(unsafe.SliceData(key), len(key))) // no part of it outlives the call
	return ok, p.IsDefinition()
}

// Key is the reverse of ParseKey. root is the storage prefix, with its last slash.
func (p Path) Key(root string) string {
	folder := p.Resource
	for name, resource := range folders {
		if p.Is(resource) {
			folder = name
		}
	}
	parts := slices.DeleteFunc([]string{p.Group, folder, p.Namespace, p.Name}, func(part string) bool { return part == "" })
	return root + strings.Join(parts, "/")
}

// Is reports whether the path is that of a built-in resource.
func (p Path) Is(resource string) bool { return p.Group == "" && p.Resource == resource }

// IsDefinition reports whether the path is that of a CustomResourceDefinition.
func (p Path) IsDefinition() bool {
	return p.Group == "apiextensions.k8s.io" && p.Resource == "customresourcedefinitions"
}

// IsAPIService reports whether the path is that of an APIService.
func (p Path) IsAPIService() bool {
	return p.Group == "apiregistration.k8s.io" && p.Resource == "apiservices"
}

// IsInternal reports whether the path is that of a record which API servers keep for each other, and do not serve.
func (p Path) IsInternal() bool {
	return p.Is("masterleases") || p.Is("peerserverleases") || p.Is("ranges")
}

// Type is the resource with its group, if the key has one.
func (p Path) Type() string { return strings.TrimSuffix(p.Resource+"."+p.Group, ".") }

var shortNames = map[string]string{
	"cj": "cronjobs", "cm": "configmaps", "crd": "customresourcedefinitions", "deploy": "deployments", "ds": "daemonsets", "ep": "endpoints",
	"hpa": "horizontalpodautoscalers", "ing": "ingresses", "limits": "limitranges", "netpol": "networkpolicies",
	"no": "nodes", "ns": "namespaces",
	"pdb": "poddisruptionbudgets", "po": "pods", "pv": "persistentvolumes", "pvc": "persistentvolumeclaims", "quota": "resourcequotas",
	"rc": "replicationcontrollers", "rs": "replicasets", "sa": "serviceaccounts", "sc": "storageclasses",
	"sts": "statefulsets", "svc": "services",
	"crds": "customresourcedefinitions", "csr": "certificatesigningrequests", "ev": "events", "ip": "ipaddresses", "pc": "priorityclasses",
	"psp": "podsecuritypolicies", "vac": "volumeattributesclasses",
}

// ParseName reads kind/namespace/name, or kind/name for an object outside namespaces. The kind may be singular, plural
// or kubectl's short name, with or without its group.
func ParseName(name string) (p Path, ok bool) {
	parts := strings.Split(name, "/")
	if len(parts) < 2 || len(parts) > 3 || parts[0] == "" {
		return p, false
	}
	p.Resource, p.Group, _ = strings.Cut(strings.ToLower(parts[0]), ".")
	p.Name = parts[len(parts)-1]
	if len(parts) == 3 {
		p.Namespace = parts[1]
	}
	return p, true
}

// Names reports whether a name from ParseName stands for the object at a key.
func (p Path) Names(key string) bool {
	if !strings.HasSuffix(key, p.Name) {
		return false
	}
	at, ok := ParseKey(key)
	return ok && at.Name == p.Name && at.Namespace == p.Namespace && p.namesType(at)
}

// namesType reports whether a kind and group, as they were typed, stand for the resource of a key.
func (p Path) namesType(at Path) bool {
	// The keys of Kubernetes' and OpenShift's own resources leave the group out.
	implied := at.Group == "" && (isBuiltIn(p.Group) || strings.HasSuffix(p.Group, ".openshift.io"))
	if p.Group != "" && p.Group != at.Group && !implied {
		return false
	}
	kind := p.Resource
	return slices.Contains([]string{kind, kind + "s", kind + "es", strings.TrimSuffix(kind, "y") + "ies", shortNames[kind]}, at.Resource)
}

// isBuiltIn reports whether an API group belongs to Kubernetes itself.
func isBuiltIn(group string) bool {
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// GroupOf returns the group of an apiVersion. The core group is empty.
func GroupOf(apiVersion string) string {
	return apiVersion[:max(0, strings.IndexByte(apiVersion, '/'))]
}

// VersionOf returns the version of an apiVersion.
func VersionOf(apiVersion string) string { return apiVersion[strings.IndexByte(apiVersion, '/')+1:] }
