// Package atrisk finds what the objects of a Kubernetes store refer to and the store lacks, and works out what the
// cluster does about that once it starts. It cannot tell whether an object was lost, or was missing all along.
package atrisk

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Outlook is what a cluster will meet in a store.
type Outlook struct {
	// Checked counts the objects that were read. Events are left out.
	Checked   int
	Unchecked []Unchecked
	// Risks has the gravest first.
	Risks []Risk
}

// Risk is an object that others depend on, and that is not there for them.
type Risk struct {
	// Key is where the object belongs.
	Key string
	// Name is its kind, namespace and name.
	Name  string
	State State
	// Effect is the gravest thing that comes of it, and Uses says in which ways it is referred to.
	Effect Effect
	Uses   []Use

	// The rest are keys, in order.

	ReferredToBy []string
	// Deletes is all that the cluster deletes because of it, at any remove.
	Deletes []string
	// Strands is the objects that it owned and that have no owner left. Without their references, the collector spares them.
	Strands []string
	// Destroys is the volumes whose data goes with their claim, and Releases those that keep it.
	Destroys, Releases []string
}

// State is why an object is not there for those that refer to it.
type State int

// The states.
const (
	Missing State = iota
	// Replaced means that the object at the key has another UID than the one referred to.
	Replaced
	Terminating
	// Outlived is Terminating, for a namespace or definition that holds objects from after its deletion.
	Outlived
)

// Effect sorts risks.
type Effect string

// The effects. Package repair documents them.
const (
	VolumeDestroyed    Effect = "volume-destroyed"
	ObjectsDeleted     Effect = "objects-deleted"
	DeletedOnceDefined Effect = "deleted-once-defined"
	RequestsFail       Effect = "requests-fail"
	PodsCannotStart    Effect = "pods-cannot-start"
	Degraded           Effect = "degraded"
	DeletionResumes    Effect = "deletion-resumes"
	Remade             Effect = "remade"
)

var gravestFirst = []Effect{
	VolumeDestroyed, ObjectsDeleted, DeletedOnceDefined, RequestsFail, PodsCannotStart, Degraded, DeletionResumes, Remade,
}

func (e Effect) rank() int { return slices.Index(gravestFirst, e) }

// Irreversible reports whether the controllers must not run until the risk has been seen to.
func (e Effect) Irreversible() bool { return e == VolumeDestroyed || e == ObjectsDeleted }

// Use is a way in which one object refers to another.
type Use int

// The uses. Each says what the object that is referred to is to the other.
const (
	AsOwner Use = iota
	// AsUndefinedOwner is an owner of a kind that the API server does not serve.
	AsUndefinedOwner
	// AsClaim is the claim that a volume is bound to, and AsVolume the reverse.
	AsClaim
	AsVolume
	AsNode
	// AsAccount is the service account of a token, and AsService the Service of some Endpoints.
	AsAccount
	AsService
	AsNamespace
	AsDefinition
	// AsWebhook is the Service of a webhook that fails closed, and AsAPI that of an aggregated API.
	AsWebhook
	AsAPI
	// AsPodInput is anything without which a pod is not created, or its containers do not start.
	AsPodInput
	AsPullSecret
	// AsRoute is an Ingress's Service or certificate.
	AsRoute
	AsRole
)

// effect is what comes of a use, apart from deletions.
func (u Use) effect() Effect {
	switch u {
	case AsUndefinedOwner:
		return DeletedOnceDefined
	case AsNamespace, AsDefinition, AsWebhook, AsAPI:
		return RequestsFail
	case AsPodInput, AsVolume:
		return PodsCannotStart
	default:
		return Degraded
	}
}

// Unchecked counts the objects whose references could not be followed, for one reason.
type Unchecked struct {
	Reason Reason
	// Lock is why encrypted ones stay closed.
	Lock kube.Lock
	Keys []string
}

// Reason is why an object was not checked.
type Reason string

// The reasons.
const (
	Encrypted   Reason = "encrypted"
	Undecodable Reason = "undecodable"
	// OwnerElsewhere is an owner that the store cannot speak for: one of an aggregated API, or of a version that may
	// no longer be served.
	OwnerElsewhere Reason = "owner-elsewhere"
)

// Irreversible reports whether the controllers must not run until the risks have been seen to. o may be nil.
func (o *Outlook) Irreversible() bool {
	return o != nil && slices.ContainsFunc(o.Risks, func(r Risk) bool { return r.Effect.Irreversible() })
}

// Gather lists, in order and once each, the keys that pick takes from the risks.
func (o *Outlook) Gather(pick func(Risk) []string) (keys []string) {
	for _, r := range o.Risks {
		keys = append(keys, pick(r)...)
	}
	return sorted(keys)
}

func sorted(keys []string) []string {
	slices.Sort(keys)
	return slices.Compact(keys)
}
