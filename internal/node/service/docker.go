package service

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/docker"
)

// container is a program that Docker runs. Its state is read from Docker's files, since a docker command would have
// systemd start a daemon that is down, and with it the container.
type container struct {
	name, folder string
	daemon       distro.Daemon
	node         *distro.Node
}

// own is nil for a container that is not the node's own, but a rival or its API server.
func (c container) own() *distro.Docker {
	if d := c.node.Docker; d != nil && d.Name == c.name {
		return d
	}
	return nil
}

func (c container) Stop() []Action {
	own, daemon := c.own(), c.daemon
	switch {
	case own.DiesWithData() || own != nil && own.SwarmService != "":
		return nil
	case daemon.Down():
		// Stopping the socket of a daemon that has come back since would stop every container.
		units := shell.Join(strings.Fields("systemctl stop " + daemon.Socket + " " + daemon.Unit)...)
		return []Action{typed(shell.Script(fmt.Sprintf("if %s; then %s; else %s; fi",
			shell.Join("systemctl", "is-active", "--quiet", daemon.Unit), shell.Join("docker", "stop", c.name), units)))}
	}
	return []Action{command("docker", "stop", c.name)}
}

func (c container) Start() (actions []Action) {
	if c.own().Disposable() {
		return nil
	}
	if daemon := c.daemon; daemon.Down() {
		actions = append(actions, command("systemctl", "start", daemon.Unit))
	}
	return append(actions, command("docker", "start", c.name))
}

func (c container) Started(ctx context.Context) bool { return !c.WouldStart(ctx).IsZero() }

// WouldStart believes the files, unless systemd says that nothing would start the daemon. Where the daemon is neither seen
// nor systemd's, nothing shows that it will stay away.
func (c container) WouldStart(ctx context.Context) Reason {
	now, err := docker.Read(c.folder)
	if err != nil { // it has been removed since discovery
		return Reason{}
	}
	reason := Reason{Kind: ByDocker, Container: c.name, Policy: now.Host.RestartPolicy.Name, State: containerRunning}
	if now.State.Restarting {
		reason.State = containerRestarting
	}
	daemon := c.daemon
	if !daemon.Down() && now.Active() {
		return reason
	}
	if !daemon.Running && !daemon.Down() && now.Revives() && !now.HasBeenManuallyStopped {
		reason.State = ""
		return reason
	}
	if daemon.Down() && (now.Active() || now.Revives()) {
		for _, unit := range []string{daemon.Unit, daemon.Socket} {
			if unit != "" && (systemdUnit{unit}).Started(ctx) {
				reason.Unit, reason.State = unit, ""
				return reason
			}
		}
	}
	return Reason{}
}

// The states of a container that Docker keeps going.
const (
	containerRunning    = "running"
	containerRestarting = "restarting"
)

func (r Reason) ofContainer() string {
	switch {
	case r.Unit != "":
		return fmt.Sprintf("%s can start Docker at any moment, which then starts container %s", r.Unit, r.Container)
	case r.State == "":
		return fmt.Sprintf("Docker starts container %s as soon as it runs itself, by the restart policy %s", r.Container, r.Policy)
	case r.State == containerRestarting:
		return fmt.Sprintf("Docker keeps restarting container %s, whose restart policy is %s", r.Container, r.Policy)
	}
	return "Docker is running container " + r.Container
}

func (c container) Unable(ctx context.Context, running bool) Inability {
	daemon := c.daemon
	if daemon.Down() && (systemdUnit{daemon.Unit}).WouldStart(ctx).State != "active" {
		return unable("Docker is not running, and starting it would start its other containers too")
	}
	if _, err := exec.LookPath(findProgram("docker")); err != nil {
		return unable("the docker command cannot be found")
	}
	if running && !c.Started(ctx) {
		return unable("container %s is stopped, so something else has started the process that is running", c.name)
	}
	for _, rival := range c.node.Rivals {
		if c.own() != nil && rival.Container != "" && supervisorOf(c.node, rival).Started(ctx) {
			return unable("both container %s and container %s run etcd on this data dir; stop the one that should not", c.name, rival.Container)
		}
	}
	if daemon.Running {
		return c.checkClient(ctx)
	}
	return Inability{}
}

var (
	containerID = regexp.MustCompile(`^[0-9a-f]{64}$`)
	// lastingComplaint is one that a stop would meet too. An authorization plugin may forbid only the question.
	lastingComplaint = regexp.MustCompile(`(?i)no such|connect|context`)
)

// checkClient makes sure that docker's DOCKER_HOST or context does not lead to a container of the same name elsewhere.
func (c container) checkClient(ctx context.Context) Inability {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	var complaint strings.Builder
	inspect := exec.CommandContext(ctx, findProgram("docker"), "inspect", "--type", "container", "--format", "{{.Id}}", c.name)
	inspect.Stderr, inspect.WaitDelay = &complaint, time.Second
	out, err := inspect.Output()
	switch id := strings.TrimSpace(string(out)); {
	case err != nil && (ctx.Err() != nil || lastingComplaint.MatchString(complaint.String())):
		return unable("docker does not answer for container %s (%v): %s", c.name, err, strings.TrimSpace(complaint.String()))
	case containerID.MatchString(id) && id != filepath.Base(c.folder):
		return unable("docker reaches another container named %s than this host's; check DOCKER_HOST and its context", c.name)
	}
	return Inability{}
}

// DockerDown reports whether a node's container cannot be started without starting the daemon. n may be nil.
func DockerDown(n *distro.Node) bool { return n.Container() != nil && n.Docker.DaemonDown }

// containerCollateral is Collateral for a container.
func containerCollateral(d *distro.Docker) string {
	var notes []string
	switch {
	case d.DiesWithData():
		return fmt.Sprintf("container %s was started with --rm, and stopping it DELETES its data. Do not stop it until you have a snapshot", d.Name)
	case d.AutoRemove:
		notes = append(notes, fmt.Sprintf("container %s was started with --rm, so once it has stopped it must be made anew", d.Name))
	case d.SwarmService != "":
		notes = append(notes, fmt.Sprintf("Swarm replaces container %s when it stops. Scale the service %s to 0 first, and back afterwards", d.Name, d.SwarmService))
	}
	if d.Embedder != "" {
		notes = append(notes, fmt.Sprintf("all of %s is stopped with container %s", d.Embedder, d.Name))
	}
	if d.Clients != nil {
		notes = append(notes, ClientsNote(d.Clients))
	}
	return strings.Join(notes, "; ")
}

// ClientsNote says what to do about the containers that use an etcd. Milvus, for one, keeps what it has read, and exits
// when it loses its lease.
func ClientsNote(clients []string) string {
	return fmt.Sprintf("this etcd is used by %s, which the tool leaves alone. Run `docker stop %s` before etcd's files change, "+
		"and `docker start %[2]s` once it serves", prose.List(clients, 5), shell.Join(clients...))
}
