package service

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

// systemdUnit is a program that systemd runs.
type systemdUnit struct{ name string }

func (u systemdUnit) Stop() []Action { return []Action{command("systemctl", "stop", u.name)} }

// Start does not block, since etcd tells systemd that it is ready only once it has a quorum (server/etcdmain/etcd.go).
func (u systemdUnit) Start() []Action {
	return []Action{command("systemctl", "start", "--no-block", u.name)}
}

func (u systemdUnit) Started(ctx context.Context) bool { return !u.WouldStart(ctx).IsZero() }

// activeStates are those in which a unit's program is running, or will run again.
var activeStates = []string{"active", "activating", "reloading", "deactivating"}

// WouldStart takes a unit for active if systemctl hangs, since nothing then shows that it is stopped.
func (u systemdUnit) WouldStart(ctx context.Context) Reason {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "systemctl", "is-active", u.name).Output() // it fails for every state but one
	if ctx.Err() != nil {
		return Reason{Kind: BySystemd, Unit: u.name}
	}
	if state := strings.TrimSpace(string(out)); slices.Contains(activeStates, state) {
		return Reason{Kind: BySystemd, Unit: u.name, State: state}
	}
	return Reason{}
}

// rke2Server is a unit that runs a kubelet, which runs etcd as a static pod. The pods outlive the unit.
type rke2Server struct {
	systemdUnit
	pod staticPod
	// dataDir is rke2's own, or empty for the default.
	dataDir string
}

const rke2KillAll = "rke2-killall.sh"

// rke2DataDir goes up from the data dir of etcd or the database of kine, both of which are in server/db.
func rke2DataDir(n *distro.Node) string {
	dir := filepath.Dir(filepath.Dir(filepath.Dir(n.DataDir)))
	if filepath.Dir(n.DataDir) != filepath.Join(dir, "server", "db") || strings.HasSuffix(dir, "/var/lib/rancher/rke2") {
		return ""
	}
	return dir
}

// Stop names the data dir, since the script finds the containers by it. It would otherwise spare them, and still take
// their network down.
func (s rke2Server) Stop() []Action {
	var settings []string
	if s.dataDir != "" {
		settings = []string{"RKE2_DATA_DIR=" + s.dataDir}
	}
	return append(s.systemdUnit.Stop(), commandWith(settings, rke2KillAll))
}

func (s rke2Server) WouldStart(ctx context.Context) Reason {
	if reason := s.pod.WouldStart(ctx); !reason.IsZero() {
		return reason
	}
	return s.systemdUnit.WouldStart(ctx)
}
