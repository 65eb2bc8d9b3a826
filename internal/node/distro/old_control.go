package distro

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// This file and old_supervisor.go are the earlier form of package service. They go once their callers have switched.

// Manageable reports whether Switch knows what to do.
func (n *Node) Manageable() bool {
	return n != nil && n.Live && n.Etcd != (Service{}) && n.OwnRestore("") == nil
}

// action is one command, as it is shown and as it is carried out.
type action struct {
	shown shell.Command
	run   func(context.Context) error
}

func command(args ...string) action {
	return action{shell.Run(args...), func(ctx context.Context) error {
		// sudo and sshd often leave rke2's folders out of PATH.
		program := args[0]
		for _, dir := range []string{"", "/usr/local/bin/", "/opt/rke2/bin/"} {
			if path, err := exec.LookPath(dir + args[0]); err == nil {
				program = path
				break
			}
		}
		if out, err := exec.CommandContext(ctx, program, args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", shell.Join(args...), err, strings.TrimSpace(string(out)))
		}
		return nil
	}}
}

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// park moves a manifest out of the kubelet's sight. It is safe to repeat, and never overwrites a file that differs.
func park(manifest string) action {
	to := Parked(manifest)
	return action{shell.Run("mkdir", "-p", filepath.Dir(to)).And("mv", manifest, to), func(context.Context) error {
		live, err := os.ReadFile(manifest)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if old, err := os.ReadFile(to); err == nil && !bytes.Equal(old, live) {
			return fmt.Errorf("%s is in the way of %s, and differs from it; move it elsewhere", to, manifest)
		}
		if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
			return err
		}
		return os.Rename(manifest, to)
	}}
}

// unpark leaves a manifest that is already in place as it is.
func unpark(s Service) action {
	from := cmp.Or(s.Aside, Parked(s.Manifest))
	return action{shell.Run("mv", from, s.Manifest), func(context.Context) error {
		if present(s.Manifest) {
			return nil
		}
		err := os.Rename(from, s.Manifest)
		if from == Parked(s.Manifest) {
			_ = os.Remove(filepath.Dir(from)) // it stays while it holds anything
		}
		return err
	}}
}

func (n *Node) actions(part Part, stop bool) []action {
	switch s := n.Service(part); {
	case !n.Live, n.Distro == OpenShift && part == APIServerPart: // commands for a mounted disk would hit the wrong system
	case n.Distro == OpenShift && stop:
		return []action{command("/usr/local/bin/disable-etcd.sh")}
	case n.Distro == OpenShift:
		return []action{command("mv", cmp.Or(s.Aside, filepath.Join(OpenShiftParked, "etcd-pod.yaml")), s.Manifest)}
	case s.Unit != "" && stop && n.Distro == RKE2: // its pods outlive the service
		return []action{command("systemctl", "stop", s.Unit), command("rke2-killall.sh")}
	case s.Unit != "" && stop:
		return []action{command("systemctl", "stop", s.Unit)}
	case s.Unit != "": // etcd tells systemd that it is ready only once it has a quorum
		return []action{command("systemctl", "start", "--no-block", s.Unit)}
	case s.Manifest != "" && !stop:
		return []action{unpark(s)}
	case s.Manifest != "" && s.Aside == "":
		return []action{park(s.Manifest)}
	}
	return nil
}

// Commands lists what an operator types to stop the API server and then etcd, or to start them in the other order.
func (n *Node) Commands(stop bool) []shell.Command {
	if n == nil {
		return nil
	}
	all := slices.Concat(n.actions(EtcdPart, stop), n.actions(APIServerPart, stop))
	if stop {
		all = slices.Concat(n.actions(APIServerPart, stop), n.actions(EtcdPart, stop))
	}
	return xslices.Map(all, func(a action) shell.Command { return a.shown })
}

// Switch stops or starts one part. It does not wait for it.
func (n *Node) Switch(ctx context.Context, part Part, stop bool) error {
	for _, a := range n.actions(part, stop) {
		if err := a.run(ctx); err != nil {
			return err
		}
	}
	return nil
}
