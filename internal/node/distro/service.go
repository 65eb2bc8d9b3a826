package distro

import "cmp"

// Service is what starts a program: a static pod, a systemd unit, for rke2 both, or a container. Package service acts on it.
type Service struct {
	// Manifest is where the kubelet reads the pod. Aside is where the file is instead, if it has been moved out.
	Manifest string `json:"manifest,omitempty"`
	Aside    string `json:"moved_to,omitempty"`
	Unit     string `json:"unit,omitempty"`
	// Container is the name of one of Docker's, ContainerDir the folder of its files, and Daemon the Docker that runs it.
	Container    string `json:"container,omitempty"`
	ContainerDir string `json:"container_dir,omitempty"`
	Daemon       Daemon `json:"daemon,omitzero"`
	// EtcdServers is that flag of an API server, by which its process is known.
	EtcdServers string `json:"-"`
}

func (s Service) String() string {
	if s.Container != "" {
		return "container " + s.Container
	}
	return cmp.Or(s.Manifest, s.Unit)
}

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
