package repair

import (
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube/atrisk"
)

// Risk is a Kubernetes object that others refer to, and that the result lacks or is about to lose. Its fields are:
//
//	Key           where the object belongs
//	Why           sentences for people
//	ReferredToBy  the keys of the objects that refer to it
//	Effect        the gravest thing that comes of it
//	WillDelete    the keys that the cluster deletes because of it, at any remove
//	WillDestroy   the keys of the volumes whose data is then destroyed
type Risk = plan.Risk

// Effect sorts risks. It is a string. Later releases may add effects.
type Effect = atrisk.Effect

// The effects, with the gravest first.
const (
	// EffectVolumeDestroyed means that a volume loses its claim, and that its reclaim policy is Delete or Recycle.
	EffectVolumeDestroyed = atrisk.VolumeDestroyed
	// EffectObjectsDeleted means that the controllers delete objects which nothing will create again.
	EffectObjectsDeleted = atrisk.ObjectsDeleted
	// EffectDeletedOnceDefined means that an owner is missing along with its definition. The garbage collector waits for that.
	EffectDeletedOnceDefined = atrisk.DeletedOnceDefined
	// EffectRequestsFail means that the API server refuses some requests, or does not serve some objects.
	EffectRequestsFail = atrisk.RequestsFail
	// EffectPodsCannotStart means that pods need the object.
	EffectPodsCannotStart = atrisk.PodsCannotStart
	// EffectDegraded means that something else does not work as it did.
	EffectDegraded = atrisk.Degraded
	// EffectDeletionResumes means that the object is terminating, and takes others with it.
	EffectDeletionResumes = atrisk.DeletionResumes
	// EffectRemade means that a controller replaces the object and its pods.
	EffectRemade = atrisk.Remade
)

// Unchecked is the objects whose references could not be followed, for one reason. Its fields are:
//
//	Reason  "encrypted", "undecodable" or "owner-elsewhere"
//	Text    sentences for people
//	Keys    the objects' keys
type Unchecked = plan.Unchecked

// Precaution is one step that keeps the cluster from deleting what is at risk. Its fields are:
//
//	BeforeStart  set if it comes before etcd is started; the others need the API server
//	Text         what to do
//	Commands     shell commands that do it, if there are any
type Precaution = plan.Precaution
