// Package docker reads the files in which Docker keeps its containers. The daemon writes them at each change of state, and
// need not be running.
package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// ConfigFile is in each container's folder.
const ConfigFile = "config.v2.json"

// Container is config.v2.json with hostconfig.json. Its command and variables hold passwords, so it must stay on its host.
type Container struct {
	ID, Name string
	Created  time.Time
	State    struct {
		// Running stays set between the attempts of a crash loop.
		Running, Restarting     bool
		Dead, RemovalInProgress bool
		ExitCode                int
		StartedAt, FinishedAt   time.Time
	}
	HasBeenStartedBefore, HasBeenManuallyStopped bool
	RestartCount                                 int

	Path   string
	Args   []string
	Config struct {
		Image, User, Hostname, WorkingDir string
		Env                               []string
		Labels                            map[string]string
	}
	// MountPoints go by the path in the container.
	MountPoints map[string]MountPoint
	// Driver is the storage driver.
	Driver string

	Host HostConfig `json:"-"`
}

// HostConfig is hostconfig.json.
type HostConfig struct {
	RestartPolicy struct {
		Name              Policy
		MaximumRetryCount int
	}
	AutoRemove  bool
	NetworkMode string
	UsernsMode  string
	GroupAdd    []string
	Tmpfs       map[string]string
	LogConfig   struct{ Type string }
}

// Policy says when Docker starts a container again.
type Policy string

// The policies that ever do.
const (
	Always        Policy = "always"
	UnlessStopped Policy = "unless-stopped"
	OnFailure     Policy = "on-failure"
)

// Read reads a container's folder. Its errors quote nothing from the files.
func Read(folder string) (*Container, error) {
	c := &Container{HasBeenStartedBefore: true} // unless the file says otherwise
	if err := readJSON(filepath.Join(folder, ConfigFile), c); err != nil {
		return nil, err
	}
	if err := readJSON(filepath.Join(folder, "hostconfig.json"), &c.Host); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c.ID, c.Name = filepath.Base(folder), strings.TrimPrefix(c.Name, "/")
	if c.Name == "" || strings.HasPrefix(c.Name, "-") { // Docker allows neither, and takes the ID too
		c.Name = c.ID
	}
	return c, nil
}

func readJSON[T any](file string, into *T) error {
	content, err := textfile.Read(file)
	if err == nil && json.Unmarshal([]byte(content), into) != nil {
		err = fmt.Errorf("%s is empty, cut short or not Docker's", filepath.Base(file))
	}
	return err
}

// Command is the entry point with its arguments.
func (c *Container) Command() []string {
	if c.Path == "" {
		return c.Args
	}
	return append([]string{c.Path}, c.Args...)
}

// Env is the environment of its first process.
func (c *Container) Env() map[string]string {
	env := map[string]string{}
	if c.Config.Hostname != "" {
		env["HOSTNAME"] = c.Config.Hostname
	}
	for _, variable := range c.Config.Env {
		if name, value, isSet := strings.Cut(variable, "="); isSet {
			env[name] = value
		}
	}
	return env
}

// Active reports whether the container ran, or was about to run again, when the daemon last wrote its files.
func (c *Container) Active() bool { return c.State.Running || c.State.Restarting }

// Removed reports whether Docker has begun to delete the container, and so will never start it.
func (c *Container) Removed() bool { return c.State.Dead || c.State.RemovalInProgress }

// Revives reports whether the daemon starts the container when it starts itself. With Always, that holds even after
// `docker stop` (ShouldRestart in moby's restartmanager).
func (c *Container) Revives() bool {
	policy := c.Host.RestartPolicy
	switch {
	case c.Removed() || !c.HasBeenStartedBefore && !c.Active():
		return false
	case policy.Name == OnFailure: // one that a power cut has ended counts as failed
		return (c.State.ExitCode != 0 || c.Active()) && (policy.MaximumRetryCount == 0 || c.RestartCount < policy.MaximumRetryCount || c.Active())
	}
	return policy.Name == Always || policy.Name == UnlessStopped && !c.HasBeenManuallyStopped
}

// LastUsed is when the container last started or ended. It is zero for one that has only been created.
func (c *Container) LastUsed() time.Time {
	if c.State.FinishedAt.After(c.State.StartedAt) {
		return c.State.FinishedAt
	}
	return c.State.StartedAt
}
