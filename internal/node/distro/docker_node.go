package distro

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/node/docker"
)

// Docker is the container in which a node's etcd runs.
type Docker struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// DataDir and TLS are in the container's terms.
	DataDir string `json:"data_dir"`
	TLS     TLS    `json:"tls"`
	// Embedder is empty if etcd is a process of its own.
	Embedder Embedder `json:"embedded_in,omitempty"`

	Policy docker.Policy `json:"restart_policy,omitempty"`
	// Revives is set if the daemon starts the container when it starts itself.
	Revives bool `json:"revives,omitempty"`
	// Idle is set if only a person would start it.
	Idle       bool `json:"idle,omitempty"`
	DaemonDown bool `json:"daemon_down,omitempty"`
	// AutoRemove is set if Docker removes the container as soon as it stops. Loses is what goes with it, whenever it is removed.
	AutoRemove bool    `json:"auto_remove,omitempty"`
	Loses      Storage `json:"loses,omitempty"`

	Compose      docker.Compose `json:"compose,omitzero"`
	SwarmService string         `json:"swarm_service,omitempty"`
	// Clients are the containers that use this etcd, and Fellows the other members of its cluster on this host.
	Clients []string `json:"clients,omitempty"`
	Fellows []Fellow `json:"fellows,omitempty"`

	HostNetwork bool `json:"host_network,omitempty"`
	// Etcdctl is set if the container has that program. EtcdctlVariables are those of its settings that the container presets.
	Etcdctl          bool     `json:"etcdctl,omitempty"`
	EtcdctlVariables []string `json:"etcdctl_variables,omitempty"`

	// Log is the file of the json-file driver, which need not exist.
	Log      string `json:"log,omitempty"`
	Journald bool   `json:"journald,omitempty"`
}

// Fellow is another member, by its name.
type Fellow struct {
	Name    string `json:"name"`
	DataDir string `json:"data_dir"`
}

// Storage is a place for a data dir that does not outlive its container.
type Storage string

// The places.
const (
	Nothing         Storage = ""
	OwnFiles        Storage = "the container's own files"
	AnonymousVolume Storage = "an anonymous volume"
)

// etcdctlVariables are those that stand for the flags in printed commands.
var etcdctlVariables = []string{"ETCDCTL_ENDPOINTS", "ETCDCTL_CACERT", "ETCDCTL_CERT", "ETCDCTL_KEY", "ETCDCTL_COMMAND_TIMEOUT"}

// Container is nil unless the node is one of Docker's. n may be nil.
func (n *Node) Container() *Docker {
	if n == nil {
		return nil
	}
	return n.Docker
}

// Clients names the containers that use the node's etcd. n may be nil.
func (n *Node) Clients() []string {
	if n.Container() == nil {
		return nil
	}
	return n.Docker.Clients
}

// WithFellows lists, in order, the data dirs on this host of the node's cluster, as far as its containers show that.
func (n *Node) WithFellows() []string {
	dirs := []string{n.DataDir}
	if n.Docker != nil {
		dirs = append(dirs, xslices.Map(n.Docker.Fellows, func(f Fellow) string { return f.DataDir })...)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// HasOwnNetwork reports whether the container's addresses, such as its loopback, are not the host's. d may be nil.
func (d *Docker) HasOwnNetwork() bool { return d != nil && !d.HostNetwork }

// Disposable reports whether a container that is stopped cannot be started again. d may be nil.
func (d *Docker) Disposable() bool { return d != nil && (d.AutoRemove || d.SwarmService != "") }

// DiesWithData reports whether stopping the container deletes etcd's data. d may be nil.
func (d *Docker) DiesWithData() bool { return d != nil && d.AutoRemove && d.Loses != Nothing }

// Definition is where a person has written the container's settings.
func (d *Docker) Definition() string {
	if files := d.Compose.Files; files != nil {
		return "the service " + d.Compose.Service + " of " + strings.Join(files, " and ")
	}
	return "the command that made container " + d.Name
}

// Recreate is what gives the container new settings without starting it, if one command does. n may be nil.
func (n *Node) Recreate() []shell.Command {
	d := n.Container()
	if d == nil || d.Compose.Files == nil || n.Bitnami != nil || d.Embedder != "" || d.Loses == OwnFiles {
		return nil
	}
	return []shell.Command{d.Compose.Recreate()}
}

// describe adds the container's lines to Node.Describe.
func (d *Docker) describe(add func(label, value string)) {
	add("container", d.Name+", which has it as "+d.DataDir)
	add("embedded in", string(d.Embedder))
	if d.Compose.Service != "" {
		add("Compose", "service "+d.Compose.Service+" of project "+d.Compose.Project)
	}
	if policy := string(d.Policy); d.Revives && d.DaemonDown {
		add("restart policy", policy+"; Docker is down, and will start the container when it comes back")
	} else if policy != "no" {
		add("restart policy", policy)
	}
	add("used by", prose.List(d.Clients, 5))
}

// FoundsOnEmpty reports whether the node is a container that must be made anew before it can join a cluster. n may be nil.
func (n *Node) FoundsOnEmpty() bool {
	return n.Container() != nil && (n.Bitnami != nil || n.ConfigFile == "" && n.Flags["initial-cluster-state"] != "existing")
}

// joinByHand says how a container comes to join a cluster with some settings, where no edit of a file does that. It is nil
// if the container has them, or reads them from a file.
func (n *Node) joinByHand(wanted Flags) error {
	d := n.Docker
	if d == nil {
		return nil
	}
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if text, _ := n.Spell(Setting{name, wanted[name]}); !sameList(n.Flags[name], wanted[name]) {
			texts = append(texts, text)
		}
	}
	switch {
	case d.Embedder != "":
		return fmt.Errorf("%s runs it as a cluster of one", d.Embedder)
	case n.Bitnami != nil:
		return fmt.Errorf("the start script of Bitnami's image adds its member itself. Stop container %s, remove its member with etcdctl, "+
			"move its data dir aside, and make the container anew with ETCD_INITIAL_CLUSTER_STATE=existing", d.Name)
	case texts == nil || n.ConfigFile != "":
		return nil
	case d.Loses == OwnFiles:
		return fmt.Errorf("container %s must be made anew with %s, which deletes its data dir, since that is in no volume. "+
			"Copy the data dir out, and give the new container a volume", d.Name, shell.Join(texts...))
	case n.Distro == RKE1:
		return errors.New("this container is RKE's. Take the node's etcd role out of cluster.yml and run `rke up`, then put it back and run that again")
	case n.Recreate() != nil:
		return fmt.Errorf("a container's settings are fixed when it is made. In %s, set %s. Have Compose make the container anew "+
			"without starting it, and run replace again", d.Definition(), shell.Join(texts...))
	}
	return fmt.Errorf("a container's settings are fixed when it is made. Stop container %s and rename it. Make it anew with `docker create`, "+
		"on the same volumes and with %s, and do not start it. Remove the old one with `docker rm`, without -v, and run replace again", d.Name, shell.Join(texts...))
}
