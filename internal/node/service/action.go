package service

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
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
func command(args ...string) Action { return commandWith(nil, args...) }

// commandWith also sets variables. It is typed with env, which works after sudo too.
func commandWith(settings []string, args ...string) Action {
	typed := args
	if settings != nil {
		typed = slices.Concat([]string{"env"}, settings, args)
	}
	return Action{shell.Run(typed...), func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, findProgram(args[0]), args[1:]...)
		cmd.Env = append(cmd.Environ(), settings...)
		if out, err := cmd.CombinedOutput(); err != nil {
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
