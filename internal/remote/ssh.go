package remote

import (
	"context"
	"os/exec"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// SSH reaches other hosts through the system's client. Host keys, agents and jump hosts are left to its configuration.
type SSH struct {
	// Command is the client and its first arguments.
	Command []string
	Sudo    bool
}

// commandLine is the client and all its arguments.
func (s SSH) commandLine(a Address, script string) []string {
	args := slices.Clone(s.Command)
	if len(args) == 0 {
		args = []string{"ssh"}
	}
	// Keep-alives turn a dead link into an error in a minute, not a wait for ever.
	args = append(args, "-T", "-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=4")
	if a.Port != "" {
		args = append(args, "-p", a.Port)
	}
	command := "sh -c '" + script + "'"
	if s.Sudo {
		command = "sudo -n " + command
	}
	return append(args, a.Login, command)
}

// Start implements Transport.
func (s SSH) Start(_ context.Context, a Address, script string) (Stream, error) {
	args := s.commandLine(a, script)
	stream, err := startClient(exec.Command(args[0], args[1:]...), sshAdvice) //nolint:noctx // the connection outlives this call
	if err != nil {
		return nil, errs.New("cannot run the SSH client: %w", err).Because("Install OpenSSH's client, or name another with --ssh-command.")
	}
	return stream, nil
}

func sshAdvice(said string) string {
	if strings.Contains(said, "sudo") {
		return "--sudo needs sudo to work there without a password."
	}
	return ""
}
