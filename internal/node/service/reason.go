package service

import (
	"encoding/json"
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/node/docker"
)

// ReasonKind is what would start etcd.
type ReasonKind int

// The kinds of reason.
const (
	// ByProcess is etcd itself, or a loop or wrapper that carries its command line. PID and Program are set.
	ByProcess ReasonKind = iota + 1
	// ByKubelet is a running kubelet. Manifest is set.
	ByKubelet
	// BySystemd is a unit that is not stopped. Unit and State are set.
	BySystemd
	// ByStatefulSet is a pod that is there or is wanted. Pod is set, and State may be.
	ByStatefulSet
	// ByDocker is a container that runs or is restarted. Container and Policy are set, and State if it is going.
	// Unit is what would start a daemon that is down.
	ByDocker
)

// Reason says why etcd may start at any moment. The zero value says that nothing would start it.
type Reason struct {
	Kind ReasonKind
	PID  int
	// Program is the last part of the process's own name.
	Program   string
	Manifest  string
	Unit      string
	Pod       string
	Container string
	Policy    docker.Policy
	// State is a container's, or one of activeStates. It is empty if systemctl did not answer.
	State string
	// Told is the sentence that was read from JSON. No other field is set then.
	Told string
}

// IsZero reports whether nothing would start etcd.
func (r Reason) IsZero() bool { return r == Reason{} }

func (r Reason) String() string {
	switch {
	case r.Kind == ByProcess:
		return fmt.Sprintf("process %d (%s) runs etcd on it", r.PID, r.Program)
	case r.Kind == ByStatefulSet && r.State != "":
		return fmt.Sprintf("its StatefulSet wants the pod %s, which is %s", r.Pod, r.State)
	case r.Kind == ByStatefulSet:
		return "its StatefulSet runs the pod " + r.Pod
	case r.Kind == ByKubelet:
		return "the kubelet is running and will start " + r.Manifest
	case r.Kind == ByDocker:
		return r.ofContainer()
	case r.Kind == BySystemd && r.State == "":
		return fmt.Sprintf("the systemd unit %s is in a state that systemctl does not tell", r.Unit)
	case r.Kind == BySystemd:
		return fmt.Sprintf("the systemd unit %s is %s", r.Unit, r.State)
	}
	return r.Told
}

// MarshalJSON writes the sentence, which is what reports and bundles hold.
func (r Reason) MarshalJSON() ([]byte, error) { return json.Marshal(r.String()) }

// UnmarshalJSON keeps the sentence in Told.
func (r *Reason) UnmarshalJSON(data []byte) error {
	*r = Reason{}
	return json.Unmarshal(data, &r.Told)
}
