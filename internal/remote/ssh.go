package remote

import (
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// SSH says how to reach other hosts. Host keys, agents and jump hosts are left to the client's own configuration.
type SSH struct {
	// Command is the client and its first arguments.
	Command []string
	Sudo    bool
	// Binaries are builds of this program for the hosts to run. This one is tried last.
	Binaries []string
}

// AgentCommand is the hidden command that serves a connection.
const AgentCommand = "agent"

// bootstrap finds a folder from which programs can run, takes the binary from its input and runs it. It is one line
// with no single quote or backslash, so that any login shell passes it on.
const bootstrap = `umask 077; for base in "$TMPDIR" /tmp /var/tmp /run /dev/shm "$HOME" /usr/local/bin /opt; do ` +
	`d=$(test -n "$base" && mktemp -d "$base/etcd-rescue-agent.XXXXXX" 2>/dev/null) || continue; ` +
	`echo exit > "$d/probe" && chmod 700 "$d/probe" && "$d/probe" 2>/dev/null && ` +
	`test "$(df -Pk "$d" | { read -r x; read -r a b c free x; echo "${free:-999999}"; })" -gt 150000 && break; rm -rf "$d"; d=; done; ` +
	`if test -z "$d"; then echo no folder has 150 MB free and allows programs to run >&2; exit 1; fi; ` +
	`clean() { rm -rf "$d"; }; trap clean EXIT; trap exit HUP INT TERM PIPE; rm "$d/probe"; ` +
	`echo; echo etcd-rescue host $(uname -sm); read -r size && head -c "$size" > "$d/etcd-rescue" && ` +
	`test $(wc -c < "$d/etcd-rescue") = "$size" && chmod 700 "$d/etcd-rescue" && "$d/etcd-rescue" ` + AgentCommand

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

// Dial connects to the host of an address and starts a copy of this program there.
func (s SSH) Dial(ctx context.Context, a Address) (*Host, error) {
	if a.Login == "" {
		return Local(), nil
	}
	args := slices.Clone(s.Command)
	if len(args) == 0 {
		args = []string{"ssh"}
	}
	// Keep-alives turn a dead link into an error in a minute, not a wait for ever.
	args = append(args, "-T", "-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=4")
	if a.Port != "" {
		args = append(args, "-p", a.Port)
	}
	remote := "sh -c '" + bootstrap + "'"
	if s.Sudo {
		remote = "sudo -n " + remote
	}
	cmd := exec.Command(args[0], append(args[1:], a.Login, remote)...) //nolint:noctx // the connection outlives this call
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
	c := &connection{name: strings.TrimPrefix(a.On(""), Scheme)}
	if err := cmd.Start(); err != nil {
		return nil, errs.New("cannot run the SSH client: %w", err).Because("Install OpenSSH's client, or name another with --ssh-command.")
	}
	c.hangUp = sync.OnceValue(func() string {
		stdin.Close()
		timer := time.AfterFunc(3*time.Second, func() { _ = cmd.Process.Kill() }) // it may have just exited
		defer timer.Stop()
		_ = cmd.Wait() // what it said tells more than its exit code
		return said.String()
	})
	defer context.AfterFunc(ctx, func() { c.hangUp() })()
	r := bufio.NewReader(stdout)
	if err := s.start(ctx, c.name, r, stdin); err != nil {
		return nil, explain(c.name, c.hangUp(), err)
	}
	c.link = newLink(r, stdin)
	go c.link.keepAlive(aliveEvery)
	return &Host{remote: c}, nil
}

func explain(name, said string, err error) error {
	if said == "" || errs.From(err).Details != nil {
		return fmt.Errorf("cannot use %s: %w", name, err)
	}
	if !errors.Is(err, io.EOF) { // it got further than logging in
		said = err.Error() + ": " + said
	}
	failure := errs.New("cannot use %s: %s", name, said)
	if strings.Contains(said, "sudo") {
		failure.Because("--sudo needs sudo to work there without a password.")
	}
	return failure
}

func (s SSH) start(ctx context.Context, name string, r *bufio.Reader, w io.Writer) error {
	system, err := awaitLine(r, "etcd-rescue host ")
	if err != nil {
		return err
	}
	binary, err := s.binaryFor(system)
	if err != nil {
		return err
	}
	defer binary.Close()
	info, err := binary.Stat()
	if err != nil {
		return err
	}
	add, done := progress.Start(ctx, "copying etcd-rescue to "+name, info.Size())
	defer done()
	if _, err := fmt.Fprintln(w, info.Size()); err != nil {
		return err
	}
	if _, err := io.Copy(w, progress.Reader(binary, add)); err != nil {
		return fmt.Errorf("copy %s there: %w", binary.Name(), err)
	}
	greeting, err := awaitLine(r, greetingPrefix)
	if err != nil {
		return fmt.Errorf("%s did not start there as etcd-rescue", binary.Name())
	}
	if agent, sameProtocol := parseGreeting(greeting); !sameProtocol || !program.accepts(agent) {
		return errs.New("%s is another build of etcd-rescue: it is from %s, and this one from %s", binary.Name(), prose.Safe(agent.String()), program.Build).
			Because("--remote-binary must be built from the same commit as this program. `etcd-rescue version` names it.")
	}
	return nil
}

// awaitLine skips whatever login scripts print.
func awaitLine(r *bufio.Reader, prefix string) (string, error) {
	for {
		line, err := r.ReadString('\n')
		if err != nil {
			return "", fmt.Errorf("the connection closed before etcd-rescue started there: %w", err)
		}
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), prefix); ok {
			return rest, nil
		}
	}
}

var machines = map[string]elf.Machine{
	"Linux x86_64": elf.EM_X86_64, "Linux aarch64": elf.EM_AARCH64, "Linux arm64": elf.EM_AARCH64,
	"Linux ppc64le": elf.EM_PPC64, "Linux riscv64": elf.EM_RISCV,
}

func (s SSH) binaryFor(system string) (*os.File, error) {
	paths := slices.Clone(s.Binaries)
	if program.isCommand {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		paths = append(paths, self)
	}
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return nil, errs.New("%w", err).Because("--remote-binary must name a build of etcd-rescue on this machine.")
		}
		if binary, err := elf.NewFile(f); err == nil && binary.Machine == machines[system] {
			return f, nil
		}
		f.Close()
	}
	return nil, errs.New("it runs %s, and no build of etcd-rescue at hand does", prose.Safe(system)).
		Because("Name a build for that system with --remote-binary FILE.")
}
