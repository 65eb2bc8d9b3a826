package kube

import (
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
	if p := owner.mismatch(ref, namespace); p != nil {
		return p.ofReference()
	}
	return ""
}

func (owner Identity) mismatch(ref Reference, namespace string) *Problem {
	switch {
	case !owner.IsType(ref):
		return referenceProblem(OwnerOfOtherType, ref, owner)
	case owner.Namespace != "" && owner.Namespace != namespace:
		return referenceProblem(OwnerInOtherNamespace, ref, owner)
	case owner.Name != ref.Name:
		return referenceProblem(OwnerOfOtherName, ref, owner)
	}
	return nil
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
