package distro

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// OwnRestore returns how to restore a snapshot where an operator owns the membership, or nil.
func (n *Node) OwnRestore(snapshot string) []string {
	if n == nil {
		return nil
	}
	switch n.Distro {
	case OpenShift:
		return []string{"sudo -E /usr/local/bin/cluster-restore.sh " + text.Quote(filepath.Dir(snapshot)), "oc adm wait-for-stable-cluster"}
	case Talos:
		return []string{"talosctl bootstrap --recover-from=" + text.Quote(snapshot)}
	case KOps:
		return []string{"etcd-manager-ctl --backup-store=STORE/backups/etcd/main restore-backup BACKUP_NAME"}
	default:
		return nil
	}
}

// Manageable reports whether Stop and Start know what to do.
func (n *Node) Manageable() bool {
	return n != nil && len(n.Manifests)+len(n.Units) > 0 && n.OwnRestore("") == nil
}

// action is one command, as it is shown and as it is carried out.
type action struct {
	shown string
	run   func(context.Context) error
}

func command(args ...string) action {
	return action{text.Shell(args...), func(ctx context.Context) error {
		if out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", text.Shell(args...), err, strings.TrimSpace(string(out)))
		}
		return nil
	}}
}

// move is safe to repeat: a manifest that has already been moved is left where it is.
func move(from, to string) action {
	return action{text.Shell("mkdir", "-p", filepath.Dir(to)) + " && " + text.Shell("mv", from, to), func(context.Context) error {
		if _, err := os.Stat(from); errors.Is(err, fs.ErrNotExist) {
			if _, err := os.Stat(to); err == nil || !strings.HasSuffix(filepath.Dir(from), "-stopped") {
				return nil
			}
			return fmt.Errorf("%s is not there, and was not moved aside by this tool; put it back by hand", to)
		}
		if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
			return err
		}
		return os.Rename(from, to)
	}}
}

// actions lists what stops the API server and then etcd, or starts them in the other order.
func (n *Node) actions(stop bool) []action {
	var out []action
	switch {
	case n == nil:
	case n.Distro == OpenShift && stop:
		out = append(out, command("/usr/local/bin/disable-etcd.sh"))
	case n.Distro == OpenShift:
		out = append(out, command("mv", filepath.Join(openShiftStopped, "etcd-pod.yaml"), kubeletManifests))
	case n.Distro == RKE2 && stop: // its pods outlive the service
		out = append(out, command("systemctl", "stop", "rke2-server"), command("rke2-killall.sh"))
	default:
		for _, manifest := range n.Manifests {
			if stop {
				out = append(out, move(manifest, parked(manifest)))
			} else if n.Distro != RKE2 {
				back := move(parked(manifest), manifest)
				back.shown = text.Shell("mv", parked(manifest), manifest)
				out = append(out, back)
			}
		}
		for _, unit := range n.Units {
			if stop {
				out = append(out, command("systemctl", "stop", unit))
			} else { // etcd tells systemd that it is ready only once it has a quorum
				out = append(out, command("systemctl", "start", "--no-block", unit))
			}
		}
		if !stop {
			slices.Reverse(out)
		}
	}
	return out
}

// Commands lists what an operator types to stop, or to start, the API server and etcd.
func (n *Node) Commands(stop bool) []string {
	return text.Map(n.actions(stop), func(a action) string { return a.shown })
}

// Switch stops or starts the API server and etcd. It does not wait for them.
func (n *Node) Switch(ctx context.Context, stop bool) error {
	for _, a := range n.actions(stop) {
		if err := a.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Supervisor says what would start etcd on this data dir again, or returns "". A member in a crash loop holds no lock
// between attempts, so this is the only sign of one. n may be nil.
func Supervisor(ctx context.Context, n *Node, dataDir string) string {
	running := processes()
	if p := slices.IndexFunc(running, func(p process) bool { return p.startsEtcdOn(dataDir) }); p >= 0 {
		return fmt.Sprintf("process %d (%s) runs etcd on it", running[p].pid, filepath.Base(running[p].args[0]))
	}
	if n == nil || !n.Live {
		return ""
	}
	if last := len(n.Manifests) - 1; last >= 0 && n.Distro != Systemd {
		_, err := os.Stat(n.Manifests[last])
		if err == nil && slices.ContainsFunc(running, func(p process) bool { return filepath.Base(p.args[0]) == "kubelet" }) {
			return "the kubelet is running and will start " + n.Manifests[last]
		}
	}
	if last := len(n.Units) - 1; last >= 0 {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		out, _ := exec.CommandContext(ctx, "systemctl", "is-active", n.Units[last]).Output() // it fails for every state but one
		if state := strings.TrimSpace(string(out)); slices.Contains([]string{"active", "activating", "reloading", "deactivating"}, state) {
			return fmt.Sprintf("the systemd unit %s is %s", n.Units[last], state)
		}
	}
	return ""
}

type process struct {
	pid  int
	args []string
}

// processes lists the others on this machine, leaving out this one's ancestors: a runbook's own shell may well mention etcd.
func processes() []process {
	ancestors := map[int]bool{}
	for pid := os.Getpid(); pid > 1 && !ancestors[pid]; {
		ancestors[pid] = true
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // without /proc there are no processes to see either
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		parent, _, _ := strings.Cut(rest, "\n")
		pid, _ = strconv.Atoi(parent)
	}
	var out []process
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && !ancestors[pid] {
			if line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); len(line) > 0 {
				out = append(out, process{pid, strings.Split(strings.TrimRight(string(line), "\x00"), "\x00")})
			}
		}
	}
	return out
}

// startsEtcdOn recognises etcd itself and any loop or wrapper that carries its command line.
func (p process) startsEtcdOn(dataDir string) bool {
	words := strings.FieldsFunc(strings.Join(p.args, " "), func(r rune) bool { return strings.ContainsRune(" \n\t;'\"", r) })
	program := slices.IndexFunc(words, func(word string) bool {
		name := filepath.Base(word)
		return name == "etcd" || strings.HasPrefix(name, "etcd-3") || strings.HasPrefix(name, "etcd-v3")
	})
	if program < 0 || slices.ContainsFunc(words[:program], func(word string) bool { return strings.HasPrefix(filepath.Base(word), "etcd") }) {
		return false
	}
	dir := parseFlags(words[program:])["data-dir"]
	base := fmt.Sprintf("/proc/%d/cwd/", p.pid)
	if filepath.IsAbs(dir) {
		base = fmt.Sprintf("/proc/%d/root/", p.pid) // it may be in a container
	}
	theirs, err := os.Stat(base + dir)
	ours, err2 := os.Stat(dataDir)
	return dir != "" && err == nil && err2 == nil && os.SameFile(theirs, ours)
}
