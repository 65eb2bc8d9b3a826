package service

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

type process struct {
	pid  int
	args []string
}

func (p process) program() string { return filepath.Base(p.args[0]) }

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
	endsWord := func(r rune) bool { return strings.ContainsRune(" \n\t;'\"", r) }
	commands := [][]string{p.args, strings.FieldsFunc(strings.Join(p.args, " "), endsWord)}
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
	// After etcdutl or etcdctl, a word "etcd" is one of its arguments.
	isEtcdTool := func(word string) bool { return strings.HasPrefix(filepath.Base(word), "etcd") }
	if program < 0 || slices.ContainsFunc(words[:program], isEtcdTool) {
		return false
	}
	dir := distro.ParseFlags(words[program:])["data-dir"]
	base := fmt.Sprintf("/proc/%d/cwd/", p.pid)
	if filepath.IsAbs(dir) {
		base = fmt.Sprintf("/proc/%d/root/", p.pid) // it may be in a container
	}
	return dir != "" && fileio.SameFile(base+dir, dataDir)
}
