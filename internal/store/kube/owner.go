package kube

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Reference is an owner reference.
type Reference = metav1.OwnerReference

// Identity is what the garbage collector looks an object up by.
type Identity struct{ APIVersion, Kind, Namespace, Name string }

// Identity returns the object's.
func (o *Object) Identity() Identity { return Identity{o.APIVersion, o.Kind, o.Namespace, o.Name} }

// IsType reports whether a reference names the owner's group and kind. The version may differ from the stored one,
// and the API server also answers to the kind in lower case.
func (owner Identity) IsType(ref Reference) bool {
	group, stored := GroupOf(ref.APIVersion), GroupOf(owner.APIVersion)
	// Until 1.16 the workloads were served under both groups, whichever of them they were stored in.
	alias := stored == "extensions" && isBuiltIn(group) && group != ""
	return (group == stored || alias) && (ref.Kind == owner.Kind || ref.Kind == strings.ToLower(owner.Kind))
}

// Mismatch says how a reference, held by an object in a namespace, fails to lead to the owner whose UID it has. It is
// empty for a sound one.
func (owner Identity) Mismatch(ref Reference, namespace string) string {
	switch {
	case !owner.IsType(ref):
		return fmt.Sprintf("names %s %s, but its UID is that of the %s %s %s", ref.APIVersion, ref.Kind, owner.APIVersion, owner.Kind, owner.Name)
	case owner.Namespace != "" && owner.Namespace != namespace:
		return fmt.Sprintf("points to %s %s in namespace %s, where only objects of that namespace may", owner.Kind, owner.Name, owner.Namespace)
	case owner.Name != ref.Name:
		return fmt.Sprintf("names %s %s, but its UID is that of %s", ref.Kind, ref.Name, owner.Name)
	}
	return ""
}

// Orphan is an object, at Key, whose owner has neither a row nor a tombstone. The other fields describe the owner.
type Orphan struct {
	Key  string `json:"key"`
	Kind string `json:"kind"`
	// Namespace is the orphan's own. An owner outside all namespaces is not in it.
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

// Owner names the missing object.
func (o Orphan) Owner() string { return o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/") }
