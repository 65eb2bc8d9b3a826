package distro

import (
	"slices"
	"strconv"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// StatefulSet is the distribution of an etcd that is reached through kubectl.
const StatefulSet Name = "StatefulSet"

// Pod is a member's place in its StatefulSet, as the API server last showed it.
type Pod struct {
	Namespace string `json:"namespace"`
	Set       string `json:"statefulset"`
	Container string `json:"container"`
	Ordinal   int    `json:"ordinal"`
	// Ordinals are those of all the members. First is the lowest that the StatefulSet runs.
	Ordinals []int    `json:"ordinals"`
	First    int      `json:"first_ordinal,omitempty"`
	Replicas int      `json:"replicas"`
	State    PodState `json:"state"`
	// Resume is the replica count with which it runs again, and Recorded is set if the StatefulSet has a note of that.
	Resume   int  `json:"resume_with"`
	Recorded bool `json:"recorded,omitempty"`
	// DeletesClaims is set if scaling down would, and StopHook if a pod that is stopped takes its member out of the cluster.
	DeletesClaims bool `json:"deletes_claims,omitempty"`
	StopHook      bool `json:"stop_hook,omitempty"`
	// Fleeting is set if the data would go with the pod, which must then never be stopped.
	Fleeting bool `json:"fleeting,omitempty"`

	// Together is set if the command at hand stops the whole StatefulSet, and not this pod alone.
	Together bool `json:"-"`
	// Waiting says in a few words why etcd's container does not run, if the API server does.
	Waiting string `json:"-"`
	// IP is the pod's. SameNetwork is set if its loopback is that of whoever reads its files.
	IP          string `json:"-"`
	SameNetwork bool   `json:"-"`
	// Probed is set if it has a readiness probe that asks etcd, and passes it.
	Probed bool `json:"-"`
	// PeerURL is the one that the pod's name and the StatefulSet's service make.
	PeerURL string `json:"-"`
}

// PodState says whether etcd may run in a pod.
type PodState string

// The states.
const (
	// PodWanted is set to run, whether or not it manages to.
	PodWanted PodState = "wanted"
	// PodLeaving has been told to stop, and may still run.
	PodLeaving PodState = "leaving"
	// PodHeld is there, with an image that cannot start.
	PodHeld PodState = "held"
	// PodAbsent is beyond the replica count.
	PodAbsent PodState = "absent"
)

// InPod returns the node's place in a StatefulSet, or nil. n may be nil.
func (n *Node) InPod() *Pod {
	if n == nil {
		return nil
	}
	return n.Pod
}

// Address is the member's.
func (p *Pod) Address() remote.Address {
	return remote.Address{Namespace: p.Namespace, Set: p.Set, Ordinal: p.Ordinal}
}

// Name is the pod's own.
func (p *Pod) Name() string { return p.Address().Pod() }

// Whole is the name that stands for every member.
func (p *Pod) Whole() string { return p.Address().Member(remote.EveryOrdinal).On("") }

// The notes that a StatefulSet has for as long as it is scaled down for a job.
const (
	ReplicasAnnotation  = "etcd-rescue/replicas"
	StoppedByAnnotation = "etcd-rescue/stopped-by"
)

// HeldImage takes the place of a pod's image, to stop that pod alone. It is no valid name, so nothing is ever pulled.
const HeldImage = "etcd-rescue/STOPPED"

// Hold gives the arguments of kubectl that stop this pod alone. The StatefulSet does not look at a pod's image, and its
// template is not touched, so the pod is as before once it has been deleted.
func (p *Pod) Hold() []string {
	patch := `{"spec":{"containers":[{"name":` + strconv.Quote(p.Container) + `,"image":"` + HeldImage + `"}]}}`
	return []string{"patch", "pod", p.Name(), "-p", patch}
}

// Scale gives the arguments of kubectl that set the replica count.
func (p *Pod) Scale(replicas int) []string {
	return []string{"scale", "statefulset", p.Set, "--replicas=" + strconv.Itoa(replicas)}
}

// Annotate gives the arguments of kubectl that set or remove notes on the StatefulSet.
func (p *Pod) Annotate(notes ...string) []string {
	return slices.Concat([]string{"annotate", "statefulset", p.Set, "--overwrite"}, notes)
}

// KeepClaims gives the arguments of kubectl after which the claims outlast their pods.
func (p *Pod) KeepClaims() []string {
	return []string{"patch", "statefulset", p.Set, "--type=merge", "-p", `{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Retain"}}}`}
}

// WholeSet returns one of the pods if the nodes are those of every member of one StatefulSet, and of nothing else.
func WholeSet(nodes []*Node) *Pod {
	pods := xslices.Map(nodes, (*Node).InPod)
	if len(pods) == 0 || slices.ContainsFunc(pods, func(p *Pod) bool { return p == nil || p.Whole() != pods[0].Whole() }) {
		return nil
	}
	ordinals := xslices.Map(pods, func(p *Pod) int { return p.Ordinal })
	if slices.Sort(ordinals); !slices.Equal(ordinals, pods[0].Ordinals) {
		return nil
	}
	return pods[0]
}

// Abridge writes the names of every member of a StatefulSet as one. nodes has that of each name, or nil.
func Abridge(names []string, nodes []*Node) []string {
	pod := WholeSet(nodes)
	if pod == nil {
		return names
	}
	for i, name := range names {
		if name != nodes[i].Pod.Address().On("") {
			return names
		}
	}
	return []string{pod.Whole()}
}
