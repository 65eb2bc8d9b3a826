package service

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// Action is one step, as the operator would type it and as the tool carries it out.
type Action struct {
	Command shell.Command
	Run     func(context.Context) error
}

func runAll(ctx context.Context, actions []Action) error {
	for _, a := range actions {
		if err := a.Run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// command is the action of running a program.
func command(args ...string) Action {
	return Action{shell.Run(args...), func(ctx context.Context) error {
		if out, err := exec.CommandContext(ctx, findProgram(args[0]), args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", shell.Join(args...), err, strings.TrimSpace(string(out)))
		}
		return nil
	}}
}

// findProgram also tries rke2's folders, which sudo and sshd often leave out of PATH.
func findProgram(name string) string {
	for _, dir := range []string{"", "/usr/local/bin/", "/opt/rke2/bin/"} {
		if path, err := exec.LookPath(dir + name); err == nil {
			return path
		}
	}
	return name
}
