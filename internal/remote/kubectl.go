package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

// Kubectl reaches one namespace through the operator's own kubectl. Contexts and credentials are left to its configuration.
type Kubectl struct {
	// Command is the program and its first arguments.
	Command   []string
	Namespace string
	// Shielded keeps the terminal's Ctrl-C from it. It can then no longer ask for a password.
	Shielded bool
}

func (k Kubectl) command(ctx context.Context, args ...string) *exec.Cmd {
	line := k.Command
	if len(line) == 0 {
		line = []string{"kubectl"}
	}
	cmd := exec.CommandContext(ctx, line[0], slices.Concat(line[1:], args)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: k.Shielded}
	return cmd
}

func cannotRunKubectl(err error) error {
	return errs.New("cannot run kubectl: %w", err).Because("Install it, or name another with --kubectl-command.")
}

// requestLimit ends a call to an API server that has gone silent. kubectl's own flag for that would turn off its use of
// a pod's service account.
const requestLimit = 2 * time.Minute

// Run runs kubectl to its end, and returns its output. The error is what it said.
func (k Kubectl) Run(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	cmd, said := k.command(limited, slices.Concat(args, []string{"-n", k.Namespace})...), &tail{}
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), said, time.Second
	out, err := cmd.Output()
	switch _, ran := errors.AsType[*exec.ExitError](err); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return out, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case limited.Err() != nil:
		return nil, errs.New("kubectl %s has had no answer for %s", args[0], requestLimit)
	case !ran:
		return nil, cannotRunKubectl(err)
	}
	return out, errs.New("kubectl %s: %s", args[0], cmp.Or(said.String(), err.Error()))
}

// Exec is the Transport into one container.
type Exec struct {
	Kubectl
	Pod, Container string
	// Program gives the command that runs a script there.
	Program func(script string) []string
}

// Start implements Transport.
func (e Exec) Start(ctx context.Context, _ Address, script string) (Stream, error) {
	args := append([]string{"exec", "-i", "-n", e.Namespace, e.Pod, "-c", e.Container, "--"}, e.Program(script)...)
	stream, err := startClient(e.command(context.WithoutCancel(ctx), args...), func(said string) string {
		if strings.Contains(said, "150 MB") {
			return "--helper-image can name etcd-rescue's own image, into which nothing has to be copied."
		}
		return ""
	})
	if err != nil {
		return nil, cannotRunKubectl(err)
	}
	return stream, nil
}
