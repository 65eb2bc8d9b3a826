package remote

import (
	"bufio"
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
)

// Dialer starts an agent, which is a copy of etcd-rescue, on other hosts.
type Dialer struct {
	Transport Transport
	// Binaries are builds of etcd-rescue for the hosts to run. If the running program is etcd-rescue, it is tried last.
	Binaries []string
	// Installed names the copy of etcd-rescue that the Transport starts by itself, if it does. Nothing is sent then.
	Installed string

	// caller stands in for the running program in tests.
	caller *program
}

// AgentCommand is the hidden command that serves a connection.
const AgentCommand = "agent"

// systemPrefix begins the line in which bootstrap names the host's system.
const systemPrefix = "etcd-rescue host "

// bootstrap finds a folder from which programs can run, takes the binary from its input and runs it. It is one line
// with no single quote or backslash, so that any login shell passes it on.
const bootstrap = `umask 077; for base in "$TMPDIR" /tmp /var/tmp /run /dev/shm "$HOME" /usr/local/bin /opt; do ` +
	`d=$(test -n "$base" && mktemp -d "$base/etcd-rescue-agent.XXXXXX" 2>/dev/null) || continue; ` +
	`echo exit > "$d/probe" && chmod 700 "$d/probe" && "$d/probe" 2>/dev/null && ` +
	`test "$(df -Pk "$d" | { read -r x; read -r a b c free x; echo "${free:-999999}"; })" -gt 150000 && break; rm -rf "$d"; d=; done; ` +
	`if test -z "$d"; then echo no folder has 150 MB free and allows programs to run >&2; exit 1; fi; ` +
	`clean() { rm -rf "$d"; }; trap clean EXIT; trap exit HUP INT TERM PIPE; rm "$d/probe"; ` +
	`echo; echo ` + systemPrefix + `$(uname -sm); read -r size && head -c "$size" > "$d/etcd-rescue" && ` +
	`test $(wc -c < "$d/etcd-rescue") = "$size" && chmod 700 "$d/etcd-rescue" && "$d/etcd-rescue" ` + AgentCommand

// Dial connects to the host of an address and starts an agent there. A local path needs none.
func (d Dialer) Dial(ctx context.Context, a Address) (*Host, error) {
	if !a.IsRemote() {
		return Local(), nil
	}
	d.caller = cmp.Or(d.caller, &running)
	name := a.host()
	binaries, err := d.candidates()
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", name, err)
	}
	stream, err := d.Transport.Start(ctx, a, bootstrap)
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, func() { stream.Hangup() })
	defer stopWatching()
	r := bufio.NewReader(stream)
	if err := d.startAgent(ctx, name, binaries, r, stream); err != nil {
		return nil, explain(name, stream, err)
	}
	c := &connection{name: name, link: newLink(r, stream), hangUp: stream.Hangup, answers: map[string]func([]byte) ([]byte, error){}}
	go c.link.keepAlive(aliveEvery)
	return &Host{remote: c}, nil
}

// candidates lists the files that may be sent to a host. A program that only imports this module is never among them:
// it would be run there, perhaps as root, with an argument that it knows nothing of.
func (d Dialer) candidates() ([]string, error) {
	if d.Installed != "" {
		return nil, nil
	}
	if d.caller.isCommand {
		self, err := os.Executable()
		return append(slices.Clone(d.Binaries), self), err
	}
	if len(d.Binaries) == 0 {
		return nil, errs.New("no build of etcd-rescue was given to run there; set Access.RemoteBinaries").
			Because("A program that imports etcd-rescue is never itself copied to a host.")
	}
	return d.Binaries, nil
}

// explain hangs up, and adds what the transport said to an error that has no advice of its own.
func explain(name string, stream Stream, err error) error {
	said := stream.Hangup()
	if said == "" || errs.From(err).Details != nil {
		return fmt.Errorf("cannot use %s: %w", name, err)
	}
	if !errors.Is(err, io.EOF) { // it got further than logging in
		said = err.Error() + ": " + said
	}
	failure := errs.New("cannot use %s: %s", name, said)
	if advice := stream.Advice(said); advice != "" {
		failure.Because(advice)
	}
	return failure
}

// startAgent is the caller's side of bootstrap.
func (d Dialer) startAgent(ctx context.Context, name string, binaries []string, r *bufio.Reader, w io.Writer) error {
	if d.Installed != "" {
		line, err := awaitLine(r, greetingPrefix)
		if err != nil {
			return err
		}
		return d.checkAgent(d.Installed, line)
	}
	system, err := awaitLine(r, systemPrefix)
	if err != nil {
		return err
	}
	binary, err := d.binaryFor(system, binaries)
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
	line, err := awaitLine(r, greetingPrefix)
	if err != nil {
		return fmt.Errorf("%s did not start there as etcd-rescue", binary.Name())
	}
	return d.checkAgent(binary.Name(), line)
}

// checkAgent refuses an agent that is not shown to be of the caller's build. Operations cross the wire with no schema,
// so another build could take one for something else, on the only copy of the data.
func (d Dialer) checkAgent(binary, greetingLine string) error {
	caller := d.caller.identify()
	agent, sameProtocol := parseGreeting(greetingLine)
	switch {
	case sameProtocol && caller.accepts(agent):
		return nil
	case sameProtocol && !caller.Recorded():
		return errs.New("%s may be another build of etcd-rescue: it is from %s, and this program does not record its own commit",
			binary, prose.Safe(agent.String())).
			Because("Build both from one release or git checkout, or give both the same name with:",
				"go build -ldflags '-X "+stampSymbol+"=NAME'")
	}
	return errs.New("%s is another build of etcd-rescue: it is from %s, and this one from %s",
		binary, prose.Safe(agent.String()), caller.Build).
		Because(d.binariesOption() + " must be built from the same commit as this program. `etcd-rescue version` names it.")
}

// binariesOption is what the caller's user knows Binaries as.
func (d Dialer) binariesOption() string {
	if d.Installed != "" {
		return "--helper-image"
	}
	if d.caller.isCommand {
		return "--remote-binary"
	}
	return "Access.RemoteBinaries"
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

// machines goes by what `uname -sm` prints.
var machines = map[string]elf.Machine{
	"Linux x86_64": elf.EM_X86_64, "Linux aarch64": elf.EM_AARCH64, "Linux arm64": elf.EM_AARCH64,
	"Linux ppc64le": elf.EM_PPC64, "Linux riscv64": elf.EM_RISCV,
}

// binaryFor opens the first of the files that a system can run.
func (d Dialer) binaryFor(system string, paths []string) (*os.File, error) {
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return nil, errs.New("%w", err).Because(d.binariesOption() + " must name a build of etcd-rescue on this machine.")
		}
		if binary, err := elf.NewFile(f); err == nil && binary.Machine == machines[system] {
			return f, nil
		}
		f.Close()
	}
	return nil, errs.New("it runs %s, and no build of etcd-rescue at hand does", prose.Safe(system)).
		Because("Name a build for that system with " + d.binariesOption() + ".")
}
