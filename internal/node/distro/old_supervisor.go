package distro

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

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
	kubelet := slices.ContainsFunc(running, func(p process) bool { return filepath.Base(p.args[0]) == "kubelet" })
	for _, s := range append([]Service{n.Etcd}, n.Rivals...) {
		if kubelet && present(s.Manifest) {
			return "the kubelet is running and will start " + s.Manifest
		}
		if state := unitState(ctx, s.Unit); state != "" {
			return fmt.Sprintf("the systemd unit %s is %s", s.Unit, state)
		}
	}
	return ""
}

// unitState is "" for a unit that will not run its program.
func unitState(ctx context.Context, unit string) string {
	if unit == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "systemctl", "is-active", unit).Output() // it fails for every state but one
	if ctx.Err() != nil {
		return "in a state that systemctl does not tell"
	}
	if state := strings.TrimSpace(string(out)); slices.Contains([]string{"active", "activating", "reloading", "deactivating"}, state) {
		return state
	}
	return ""
}

// Started reports whether a part is set to run, whether or not it manages to.
func (n *Node) Started(ctx context.Context, part Part) bool {
	s := n.Service(part)
	return s.Unit == "" && present(s.Manifest) || unitState(ctx, s.Unit) != ""
}

// APIServerProcess is the ID of the node's API server, which outlives its manifest for a while, or 0.
func (n *Node) APIServerProcess() int {
	for _, p := range processes() {
		if want := n.APIServer.EtcdServers; want != "" && filepath.Base(p.args[0]) == "kube-apiserver" && ParseFlags(p.args)["etcd-servers"] == want {
			return p.pid
		}
	}
	return 0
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

// shellCommand is a part of a script, up to an operator that is not quoted.
var shellCommand = regexp.MustCompile(`(?s)(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^;&|()<>\n])+`)

// startsEtcdOn recognises etcd itself and any loop or wrapper that carries its command line.
func (p process) startsEtcdOn(dataDir string) bool {
	// Splitting at every quote sees into scripts within scripts, but breaks a name that holds a space.
	commands := [][]string{p.args, strings.FieldsFunc(strings.Join(p.args, " "), func(r rune) bool { return strings.ContainsRune(" \n\t;'\"", r) })}
	for _, arg := range p.args {
		if !strings.Contains(arg, "data-dir") {
			continue
		}
		for _, line := range shellCommand.FindAllString(arg, -1) {
			words, _ := shell.Split(line) // it may be no script at all
			commands = append(commands, words)
		}
	}
	return slices.ContainsFunc(commands, func(words []string) bool { return p.isEtcdOn(words, dataDir) })
}

func (p process) isEtcdOn(words []string, dataDir string) bool {
	program := slices.IndexFunc(words, func(word string) bool {
		name := filepath.Base(word)
		return name == "etcd" || strings.HasPrefix(name, "etcd-3") || strings.HasPrefix(name, "etcd-v3")
	})
	if program < 0 || slices.ContainsFunc(words[:program], func(word string) bool { return strings.HasPrefix(filepath.Base(word), "etcd") }) {
		return false
	}
	dir := ParseFlags(words[program:])["data-dir"]
	base := fmt.Sprintf("/proc/%d/cwd/", p.pid)
	if filepath.IsAbs(dir) {
		base = fmt.Sprintf("/proc/%d/root/", p.pid) // it may be in a container
	}
	theirs, err := os.Stat(base + dir)
	ours, err2 := os.Stat(dataDir)
	return dir != "" && err == nil && err2 == nil && os.SameFile(theirs, ours)
}
