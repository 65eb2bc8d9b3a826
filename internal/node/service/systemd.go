package service

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"time"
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
}

func (s rke2Server) Stop() []Action { return append(s.systemdUnit.Stop(), command("rke2-killall.sh")) }

func (s rke2Server) WouldStart(ctx context.Context) Reason {
	if reason := s.pod.WouldStart(ctx); !reason.IsZero() {
		return reason
	}
	return s.systemdUnit.WouldStart(ctx)
}
