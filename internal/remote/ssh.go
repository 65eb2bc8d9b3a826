package remote

import (
	"bytes"
	"context"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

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
	cmd := exec.Command(args[0], args[1:]...) //nolint:noctx // the connection outlives this call
	said := &tail{}
	cmd.Stderr, cmd.WaitDelay = said, time.Second
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, errs.New("cannot run the SSH client: %w", err).Because("Install OpenSSH's client, or name another with --ssh-command.")
	}
	hangup := sync.OnceValue(func() string {
		stdin.Close()
		timer := time.AfterFunc(3*time.Second, func() { _ = cmd.Process.Kill() }) // it may have just exited
		defer timer.Stop()
		_ = cmd.Wait() // what it said tells more than its exit code
		return said.String()
	})
	return sshStream{stdout, stdin, hangup}, nil
}

type sshStream struct {
	io.Reader
	io.Writer
	hangup func() string
}

func (s sshStream) Hangup() string { return s.hangup() }

func (sshStream) Advice(said string) string {
	if strings.Contains(said, "sudo") {
		return "--sudo needs sudo to work there without a password."
	}
	return ""
}

// tail keeps the end of what ssh says.
type tail struct {
	mu  sync.Mutex
	buf []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf = append(t.buf, p...)
	t.buf = t.buf[max(0, len(t.buf)-2000):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(bytes.Join(bytes.Fields(t.buf), []byte(" ")))
}
