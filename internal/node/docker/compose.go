package docker

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Compose is the service that a container was made for. It is zero for a container that Compose has not made.
type Compose struct {
	Project string `json:"project"`
	Service string `json:"service"`
	// The paths are those of the machine on which Compose was run.
	Dir      string   `json:"dir,omitempty"`
	Files    []string `json:"files,omitempty"`
	EnvFiles []string `json:"env_files,omitempty"`
}

func (c *Container) composeLabel(name string) string {
	return c.Config.Labels["com.docker.compose."+name]
}

func (c *Container) composeList(name string) []string {
	if c.composeLabel(name) == "" {
		return nil
	}
	return strings.Split(c.composeLabel(name), ",")
}

// Compose reads the container's labels.
func (c *Container) Compose() Compose {
	return Compose{
		Project: c.composeLabel("project"), Service: c.composeLabel("service"), Dir: c.composeLabel("project.working_dir"),
		Files: c.composeList("project.config_files"), EnvFiles: c.composeList("project.environment_file"),
	}
}

// Recreate makes the service's container anew if its definition has changed, with the same volumes, and does not start it.
func (c Compose) Recreate() shell.Command {
	words := []string{"docker", "compose", "--project-name", c.Project}
	if c.Dir != "" {
		words = append(words, "--project-directory", c.Dir)
	}
	for _, file := range c.Files {
		words = append(words, "--file", file)
	}
	for _, file := range c.EnvFiles {
		words = append(words, "--env-file", file)
	}
	return shell.Run(append(words, "up", "--no-start", "--no-deps", c.Service)...)
}

// Uses reports whether the container is a client of another's etcd: it depends on that service, or one of its variables
// about etcd names it. A job that has done its work is none.
func (c *Container) Uses(server *Container) bool {
	if c == server || !c.Active() && c.State.ExitCode == 0 && !c.HasBeenManuallyStopped && !c.Revives() {
		return false
	}
	names, service := []string{server.Name}, server.composeLabel("service")
	if service != "" && c.composeLabel("project") == server.composeLabel("project") {
		names = append(names, service)
		if slices.ContainsFunc(c.composeList("depends_on"), func(need string) bool { return strings.HasPrefix(need+":", service+":") }) {
			return true
		}
	}
	for name, value := range c.Env() {
		addresses := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(`,/ ["']`, r) })
		leadsThere := func(address string) bool {
			host, _, hasPort := strings.Cut(address, ":")
			return hasPort && slices.Contains(names, host)
		}
		if strings.Contains(name, "ETCD") && slices.ContainsFunc(addresses, leadsThere) {
			return true
		}
	}
	return false
}
