package distro

import "cmp"

// Service is what starts a program: a static pod, a systemd unit, or for rke2 both. Package service acts on it.
type Service struct {
	// Manifest is where the kubelet reads the pod. Aside is where the file is instead, if it has been moved out.
	Manifest string `json:"manifest,omitempty"`
	Aside    string `json:"moved_to,omitempty"`
	Unit     string `json:"unit,omitempty"`
	// EtcdServers is that flag of an API server, by which its process is known.
	EtcdServers string `json:"-"`
}

func (s Service) String() string { return cmp.Or(s.Manifest, s.Unit) }

// Part is one of the two programs that must be stopped for a restore.
type Part string

// The parts, in the order in which they are stopped.
const (
	APIServerPart Part = "the API servers"
	EtcdPart      Part = "etcd"
)

// Service says what starts a part.
func (n *Node) Service(part Part) Service {
	if part == APIServerPart {
		return n.APIServer
	}
	return n.Etcd
}
