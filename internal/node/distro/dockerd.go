package distro

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// Daemon is how Docker's daemon stood at discovery.
type Daemon struct {
	// Running is set if its process was seen.
	Running bool `json:"running"`
	// Unit runs it, and Socket starts it for any client. Either may be empty.
	Unit   string `json:"unit,omitempty"`
	Socket string `json:"socket,omitempty"`
}

// Down reports whether systemd runs the daemon, and its process was not there. With no unit to ask, a daemon that is not
// seen may still run.
func (d Daemon) Down() bool { return !d.Running && d.Unit != "" }

// dockerInstalls are Docker's own packages and Ubuntu's snap.
var dockerInstalls = []struct{ unit, config, dataRoot string }{
	{"docker", "/etc/docker/daemon.json", "/var/lib/docker"},
	{"snap.docker.dockerd", "/var/snap/docker/current/config/daemon.json", "/var/snap/docker/common/var-lib-docker"},
}

// dockerd finds the one data root that is in use, since a move leaves the old one behind. It is "" if that is not known.
func (f *finder) dockerd() (d Daemon, dataRoot string) {
	install, command := dockerInstalls[0], []string(nil)
	for _, candidate := range dockerInstalls {
		if u, ok := f.aside().unit(candidate.unit + ".service"); ok {
			install, command, d.Unit = candidate, u.command, candidate.unit
			break
		}
	}
	if socket, _ := f.unitFiles(d.Unit + ".socket"); d.Unit != "" && socket != "" {
		d.Socket = d.Unit + ".socket"
	}
	rootOf := func(command []string) string {
		flags := ParseFlags(command)
		if root := cmp.Or(flags["data-root"], flags["graph"], flags["g"]); root != "" {
			return root
		}
		var config struct {
			DataRoot string `json:"data-root"`
			Graph    string
		}
		file := cmp.Or(flags["config-file"], install.config)
		if content, _ := f.read(file); strings.TrimSpace(content) != "" {
			if err := json.Unmarshal([]byte(content), &config); err != nil {
				f.problem(file, fmt.Errorf("it is not JSON, and may name Docker's data-root: %w", err))
				return ""
			}
		}
		return cmp.Or(config.DataRoot, config.Graph, install.dataRoot)
	}
	pidFile, _ := os.ReadFile(f.path("/run/docker.pid")) // the daemon may have been given another
	for _, proc := range f.daemons() {
		line, _ := os.ReadFile(proc + "/cmdline") // it may have just ended
		root := rootOf(strings.Split(string(line), "\x00"))
		// A daemon in a container has a data root of the same name.
		if root != "" && (filepath.Base(proc) == strings.TrimSpace(string(pidFile)) || fileio.SameFile(proc+"/root"+root, f.path(root))) {
			d.Running = true
			return d, root
		}
	}
	return d, rootOf(command)
}

// aside is for reading other programs' units. What is wrong with them is not reported, and they are never edited.
func (f *finder) aside() *finder { return &finder{root: f.root, contents: map[string]string{}} }

// daemons lists the folders in /proc of root's Docker daemons. Another user's has containers that root's client cannot reach.
func (f *finder) daemons() []string {
	if !f.live {
		return nil
	}
	procs, _ := filepath.Glob("/proc/[0-9]*") // only a bad pattern fails
	return slices.DeleteFunc(procs, func(proc string) bool {
		if name, _ := os.ReadFile(proc + "/comm"); !strings.HasPrefix(string(name), "dockerd") {
			return true
		}
		info, err := os.Stat(proc)
		return err != nil || fileio.StatOf("", info).UID != 0
	})
}
