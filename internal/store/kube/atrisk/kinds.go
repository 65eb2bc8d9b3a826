package atrisk

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// shelf is where the objects of a kind are stored. group is empty unless their keys have it.
type shelf struct {
	group, resource string
	namespaced      bool
}

func (s shelf) path(namespace, name string) kube.Path {
	if !s.namespaced {
		namespace = ""
	}
	return kube.Path{Group: s.group, Resource: s.resource, Namespace: namespace, Name: name}
}

var clusterScoped = []string{
	"APIService", "CSIDriver", "CSINode", "CertificateSigningRequest", "ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition",
	"DeviceClass", "FlowSchema", "IPAddress", "IngressClass", "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding",
	"MutatingWebhookConfiguration", "Namespace", "Node", "PersistentVolume", "PriorityClass", "PriorityLevelConfiguration",
	"ResourceSlice", "RuntimeClass", "ServiceCIDR", "StorageClass", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding",
	"ValidatingWebhookConfiguration", "VolumeAttachment", "VolumeAttributesClass",
}

// extensionGroups holds the two built-in kinds whose keys have their group, as those of custom resources do.
var extensionGroups = map[string]string{"CustomResourceDefinition": "apiextensions.k8s.io", "APIService": "apiregistration.k8s.io"}

// plural is right for the built-in kinds, and a guess for others.
func plural(kind string) string {
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
	return resource.Resource
}

func builtInShelf(kind string) shelf {
	return shelf{extensionGroups[kind], plural(kind), !slices.Contains(clusterScoped, kind)}
}

// service is whether the API server answers for the type that an owner reference names.
type service int

const (
	served service = iota
	// undefined is a kind with no definition, and dropped a version that its definition does not serve.
	undefined
	dropped
	unknown
)

// catalog is what a store says of the kinds that are not built in.
type catalog struct {
	definitions map[schema.GroupKind]*kube.Definition
	stored      map[schema.GroupKind]shelf
	// aggregated holds the groups that another API server answers for, and unread those of definitions that are locked.
	aggregated, unread map[string]bool
}

// kindOf ignores case, since the API server answers to a kind in lower case too.
func kindOf(group, kind string) schema.GroupKind {
	return schema.GroupKind{Group: group, Kind: strings.ToLower(kind)}
}

func newCatalog(s *stock) catalog {
	c := catalog{map[schema.GroupKind]*kube.Definition{}, map[schema.GroupKind]shelf{}, map[string]bool{}, map[string]bool{}}
	for i := range s.objects {
		o := &s.objects[i]
		path := s.pathOf(o)
		_, group, _ := strings.Cut(path.Name, ".") // a definition is RESOURCE.GROUP, and an APIService VERSION.GROUP
		switch definition := s.definitions[o.key]; {
		case definition != nil:
			c.definitions[kindOf(definition.Group, definition.Kind)] = definition
		case path.IsDefinition():
			c.unread[group] = true
		case o.aggregates:
			c.aggregated[group] = true
		case !o.unread:
			c.stored[kindOf(kube.GroupOf(s.common(o.apiVersion)), s.common(o.kind))] = shelf{path.Group, path.Resource, path.Namespace != ""}
		}
	}
	return c
}

// find does what the garbage collector's REST mapper does.
func (c catalog) find(ref kube.Reference) (shelf, service) {
	group := kube.GroupOf(ref.APIVersion)
	if kube.IsBuiltInType(ref.APIVersion, ref.Kind) || group != "" && extensionGroups[ref.Kind] == group {
		if version := kube.VersionOf(ref.APIVersion); strings.Contains(version, "alpha") || strings.Contains(version, "beta") {
			return builtInShelf(ref.Kind), unknown
		}
		return builtInShelf(ref.Kind), served
	}
	if d := c.definitions[kindOf(group, ref.Kind)]; d != nil {
		if !d.Serves(ref.APIVersion) {
			return shelf{d.Group, d.Plural, d.Namespaced}, dropped
		}
		return shelf{d.Group, d.Plural, d.Namespaced}, served
	}
	at, stored := c.stored[kindOf(group, ref.Kind)]
	if !stored {
		at = shelf{group, plural(ref.Kind), true}
	}
	switch {
	case c.aggregated[group] && stored: // that server shares this etcd, as OpenShift's does
		return at, served
	case c.aggregated[group], c.unread[group], !strings.Contains(group, "."):
		return at, unknown
	}
	return at, undefined
}

// definitionOf returns the need of a custom resource for its definition. ok is false for any other object.
func (c catalog) definitionOf(p kube.Path) (n need, ok bool) {
	builtIn := p.Group == "" || p.IsDefinition() || p.IsAPIService()
	return need{use: AsDefinition, kind: "CustomResourceDefinition", name: p.Type()}, !builtIn && !c.aggregated[p.Group]
}
